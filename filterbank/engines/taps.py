"""Fused construction of taps and norms, with :mod:`filterbank.kernels` as the reference and the fallback.

A *table* has one column per filter, and rows of amplitude, order, decay, omega and phase. Its taps are
``amplitude * unit envelope * cos(omega n + phase)``.
"""

from typing import Any

import torch
from torch import Tensor

from .. import kernels
from . import modes


def table(
    gain: Tensor, order: Tensor, decay: Tensor, omega: Tensor, phase: Tensor, period: Tensor, size: int, norm: str,
    fused: str,
) -> Tensor:  # fmt: skip
    """The ``(5, C)`` table, with the norm folded into the amplitude."""
    shape = torch.stack([order, decay, omega, phase])
    if norm == "none":
        level = kernels.log_unnormalised(order, decay, period)
    elif fused and not modes.transformed():
        level = -log_norm_op(shape, size, norm, fused)[0]
    else:
        level = -kernels.log_norm(order, decay, omega, phase, size, norm)
    return torch.cat([(gain * level.exp())[None], shape])


def plain(table: Tensor, size: int) -> Tensor:
    """``(2, C, size)`` real and imaginary parts of a table's taps."""
    amplitude, order, decay, omega, phase = table.unbind()
    n = kernels.sample_numbers(size, table)
    envelope, peak = kernels.envelope(order, decay, n)
    angle = omega[:, None] * n + phase[:, None]
    return (amplitude * peak.exp())[:, None] * envelope * torch.stack([angle.cos(), angle.sin()])


@torch.library.custom_op("filterbank::log_norm", mutates_args=())
def log_norm_op(shape: Tensor, size: int, norm: str, fused: str) -> tuple[Tensor, Tensor]:
    """``log Z``, and its slopes in the four rows of ``shape``."""
    return modes.kernels(fused, "taps").log_norm(shape, size, norm == "energy")


@log_norm_op.register_fake
def _(shape: Tensor, size: int, norm: str, fused: str) -> tuple[Tensor, Tensor]:
    return shape.new_empty(shape.size(1)), shape.new_empty(shape.shape)


def _keep_slopes(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    shape, ctx.size, ctx.norm, _ = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(shape, output[1])


def _norm_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    shape, slopes = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return grad * slopes, None, None, None
    grads = modes.differentiable_grads(
        lambda rows: kernels.log_norm(rows[0], rows[1], rows[2], rows[3], ctx.size, ctx.norm), [shape], [True], grad
    )
    return *grads, None, None, None


log_norm_op.register_autograd(_norm_backward, setup_context=_keep_slopes)


@torch.library.custom_op("filterbank::taps", mutates_args=())
def taps_op(table: Tensor, size: int, analytic: bool, dtype: torch.dtype, fused: str) -> Tensor:
    return modes.kernels(fused, "taps").taps(table, size, analytic, dtype)


@taps_op.register_fake
def _(table: Tensor, size: int, analytic: bool, dtype: torch.dtype, fused: str) -> Tensor:
    return table.new_empty(1 + analytic, table.size(1), size, dtype=dtype)


@torch.library.custom_op("filterbank::taps_backward", mutates_args=())
def taps_backward_op(grad: Tensor, table: Tensor, fused: str) -> Tensor:
    return modes.kernels(fused, "taps").gradients(grad, table)


@taps_backward_op.register_fake
def _(grad: Tensor, table: Tensor, fused: str) -> Tensor:
    return table.new_empty(table.shape)


def _keep_table(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.fused = inputs[-1]
    ctx.save_for_backward(inputs[0])


def _taps_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return taps_backward_op(grad, *ctx.saved_tensors, ctx.fused), None, None, None, None
    grads = modes.differentiable_grads(
        lambda rows: plain(rows, grad.size(2))[: len(grad)].to(grad.dtype), ctx.saved_tensors, [True], grad
    )
    return *grads, None, None, None, None


taps_op.register_autograd(_taps_backward, setup_context=_keep_table)
