"""Convolution by any engine. The fast ones are ``torch.library`` operations, so ``torch.compile`` keeps them."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import choose, direct, fft, modes


def convolve(x: Tensor, taps: Tensor, mask: Tensor, start: int, length: int, summed: bool, engine: str) -> Tensor:
    """Samples ``start`` to ``start + length`` of ``x``, ``(B, 1 or C, T)``, convolved with ``(C, K)`` taps."""
    if engine == "auto":
        engine = choose.convolution(x, taps, start, length)
    with modes.full_precision(x):
        if x.size(0) == 0 or length == 0:
            nothing = taps.sum(1, keepdim=True) * x.sum(2, keepdim=True)  # Empty, but still part of the graph.
            return (nothing.sum(1, keepdim=True) if summed else nothing).expand(-1, -1, length)
        if engine in ("masked", "grouped"):
            padded = functional.pad(x, (taps.size(1) - 1 - start, start + length - x.size(2)))
            out = _conv1d(padded, taps.real, mask, engine)
            if taps.is_complex():
                out = torch.complex(out, _conv1d(padded, taps.imag, mask, engine))
            return out.sum(1, keepdim=True) if summed else out
        if modes.transformed():
            return fft.plain(x, taps, start, length, summed)
        return convolve_op(x, taps, start, length, summed, engine)


def _conv1d(padded: Tensor, taps: Tensor, mask: Tensor, engine: str) -> Tensor:
    if engine == "masked":
        return direct.masked(padded, taps, mask)
    return direct.grouped(padded, taps, padded.size(1) == 1)


def backend(engine: str, x: Tensor) -> ModuleType:
    """The module whose ``convolve`` and ``gradients`` serve this engine and input."""
    if x.dtype == torch.float32 and engine == "triton":
        return modes.kernels("triton", "convolution")
    if x.dtype == torch.float32 and x.is_cpu:
        return modes.kernels("numba", "short" if engine == "short" else "overlap_save")
    return fft


@torch.library.custom_op("filterbank::convolve", mutates_args=())
def convolve_op(x: Tensor, taps: Tensor, start: int, length: int, summed: bool, engine: str) -> Tensor:
    return backend(engine, x).convolve(x, taps, start, length, summed)


@convolve_op.register_fake
def _(x: Tensor, taps: Tensor, start: int, length: int, summed: bool, engine: str) -> Tensor:
    return taps.new_empty(x.size(0), 1 if summed else taps.size(0), length)


@torch.library.custom_op("filterbank::convolve_backward", mutates_args=())
def convolve_backward_op(
    grad: Tensor, x: Tensor, taps: Tensor, start: int, for_x: bool, for_taps: bool, engine: str
) -> tuple[Tensor, Tensor]:
    return backend(engine, x).gradients(grad, x, taps, start, for_x, for_taps)


@convolve_backward_op.register_fake
def _(
    grad: Tensor, x: Tensor, taps: Tensor, start: int, for_x: bool, for_taps: bool, engine: str
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if for_x else (0,)), taps.new_empty(taps.shape if for_taps else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, taps, ctx.start, ctx.length, ctx.summed, ctx.engine = inputs
    ctx.save_for_backward(x, taps)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda x, taps: fft.plain(x, taps, ctx.start, ctx.length, ctx.summed), ctx.saved_tensors, wanted, grad
        )
    else:
        found = convolve_backward_op(grad, *ctx.saved_tensors, ctx.start, *wanted, ctx.engine)
        grads = modes.only_wanted(found, wanted)
    return *grads, None, None, None, None


convolve_op.register_autograd(_backward, setup_context=_keep)
