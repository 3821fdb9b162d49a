"""Taps and norms as ``torch.library`` operations, on packed :class:`Filters`."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from ...core.filters import Recipe, unpack
from . import reference


class Backend(Protocol):
    def supports(self, x: Tensor, recipe: Recipe) -> bool:
        """Can it make these taps, on the device and in the dtype of ``x``?"""

    def log_norm(self, packed: Tensor, size: int, norm: str) -> tuple[Tensor, Tensor]:
        """``log Z``, and its slopes, packed like the filters. The norm may also be "even"."""

    def taps(self, packed: Tensor, size: int, analytic: bool, dtype: torch.dtype) -> Tensor:
        """As ``reference.parts``, with ``Z = 1``."""

    def gradients(self, grad: Tensor, packed: Tensor) -> Tensor:
        """The packed filters' gradient, from that of the taps."""


ENGINES = {"auto": ("triton", "cpu"), "fft": ("cpu",), "recursive": ("cpu",), "triton": ("triton",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


@modes.operation("log_norm")
def log_norm(packed: Tensor, size: int, found: Tensor | None, norm: str, backend: str) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).log_norm(packed, size if found is None else int(found), norm)


@torch.library.register_fake(log_norm)
def _(packed: Tensor, size: int, found: Tensor | None, norm: str, backend: str) -> tuple[Tensor, Tensor]:
    return packed.new_empty(packed.size(1)), packed.new_empty(packed.shape)


def _keep_slopes(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    packed, ctx.size, found, ctx.norm, _ = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(packed, output[1], found)


def _norm_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    packed, slopes, found = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return grad * slopes, None, None, None, None
    size = ctx.size if found is None else int(found)
    grads = modes.differentiable_grads(
        lambda rows: reference.log_norm(Recipe(unpack(rows), size, ctx.norm, [])), [packed], [True], grad
    )
    return *grads, None, None, None, None


torch.library.register_autograd(log_norm, _norm_backward, setup_context=_keep_slopes)


@modes.operation("taps")
def taps(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype, backend: str) -> Tensor:
    return DISPATCH.load(backend).taps(packed, size, analytic, dtype)


@torch.library.register_fake(taps)
def _(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype, backend: str) -> Tensor:
    return packed.new_empty(1 + analytic, packed.size(1), size, dtype=dtype)


@modes.operation("taps_backward")
def taps_backward(grad: Tensor, packed: Tensor, backend: str) -> Tensor:
    return DISPATCH.load(backend).gradients(grad, packed)


@torch.library.register_fake(taps_backward)
def _(grad: Tensor, packed: Tensor, backend: str) -> Tensor:
    return packed.new_empty(packed.shape)


def _keep_filters(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.backend = inputs[-1]
    ctx.save_for_backward(inputs[0])


def _taps_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return taps_backward(grad, *ctx.saved_tensors, ctx.backend), None, None, None, None

    def plain(packed: Tensor) -> Tensor:
        return reference.parts(Recipe(unpack(packed), grad.size(2), "none", []), len(grad) == 2).to(grad.dtype)

    grads = modes.differentiable_grads(plain, ctx.saved_tensors, [True], grad)
    return *grads, None, None, None, None


torch.library.register_autograd(taps, _taps_backward, setup_context=_keep_filters)


class Folded(torch.autograd.Function):
    """Analytic taps that the CPU's kernels fold as they make them."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor, size: int, period: int, dtype: torch.dtype) -> Tensor:
        ctx.size, ctx.kernels = size, DISPATCH.load("cpu")
        ctx.save_for_backward(packed)
        return ctx.kernels.taps(packed, size, True, dtype, period)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if not torch.is_grad_enabled():
            return ctx.kernels.gradients(grad, *ctx.saved_tensors, ctx.size), None, None, None

        def plain(packed: Tensor) -> Tensor:
            whole = reference.parts(Recipe(unpack(packed), ctx.size, "none", []), True)
            return reference.folded(whole, grad.size(2)).to(grad.dtype)

        return *modes.differentiable_grads(plain, ctx.saved_tensors, [True], grad), None, None, None
