"""Convolution as ``torch.library`` operations, so that ``torch.compile`` keeps the back ends."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from . import fft
from .span import Span


class Backend(Protocol):
    def supports(self, x: Tensor, taps: Tensor, span: Span) -> bool:
        """Can it take this call?"""

    def convolve(self, x: Tensor, taps: Tensor, span: Span) -> Tensor:
        """As the reference."""

    def gradients(
        self, grad: Tensor, x: Tensor, taps: Tensor, *, start: int, for_x: bool, for_taps: bool
    ) -> tuple[Tensor, Tensor]:
        """Those of the input and of the taps. One that is not asked for is empty."""


# docs/performance.md and docs/gpu.md have the measurements behind "auto".
ENGINES = {
    "auto": ("cpu_short", "triton", "cpu", "fft"),
    "masked": (),
    "grouped": (),
    "fft": ("cpu", "fft"),
    "triton": ("triton", "fft"),
}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


@modes.operation("convolve")
def convolve(x: Tensor, taps: Tensor, start: int, length: int, summed: bool, backend: str) -> Tensor:
    return DISPATCH.load(backend).convolve(x, taps, Span(start, length, summed))


@torch.library.register_fake(convolve)
def _(x: Tensor, taps: Tensor, start: int, length: int, summed: bool, backend: str) -> Tensor:
    return taps.new_empty(x.size(0), 1 if summed else taps.size(0), length)


@modes.operation("convolve_backward")
def convolve_backward(
    grad: Tensor, x: Tensor, taps: Tensor, start: int, for_x: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, x, taps, start=start, for_x=for_x, for_taps=for_taps)


@torch.library.register_fake(convolve_backward)
def _(
    grad: Tensor, x: Tensor, taps: Tensor, start: int, for_x: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if for_x else (0,)), taps.new_empty(taps.shape if for_taps else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, taps, *span, ctx.backend = inputs
    ctx.span = Span(*span)
    ctx.save_for_backward(x, taps)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda x, taps: fft.differentiable(x, taps, ctx.span), ctx.saved_tensors, wanted, grad
        )
    else:
        found = convolve_backward(grad, *ctx.saved_tensors, ctx.span.start, *wanted, ctx.backend)
        grads = modes.only_wanted(found, wanted)
    return *grads, None, None, None, None


torch.library.register_autograd(convolve, _backward, setup_context=_keep)
