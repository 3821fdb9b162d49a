"""Convolution as ``torch.library`` operations, so that ``torch.compile`` keeps the back ends."""

from typing import Protocol

from torch import Tensor

from ...backends.choice import Dispatcher
from ...backends.operations import differentiable, gradient_like, operation
from . import fft
from .reference import Span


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


@operation(
    "convolve", lambda x, taps, _, length, summed, __: taps.new_empty(x.size(0), 1 if summed else taps.size(0), length)
)
def convolve(x: Tensor, taps: Tensor, start: int, length: int, summed: bool, backend: str) -> Tensor:
    return DISPATCH.load(backend).convolve(x, taps, Span(start, length, summed))


@operation("convolve_backward", lambda _, x, taps, start, *wanted: tuple(map(gradient_like, (x, taps), wanted)))
def convolve_backward(
    grad: Tensor, x: Tensor, taps: Tensor, start: int, for_x: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, x, taps, start=start, for_x=for_x, for_taps=for_taps)


differentiable(
    convolve,
    (0, 1),
    lambda x, taps, *span: fft.differentiable(x, taps, Span(*span[:3])),
    lambda grad, wanted, x, taps, start, *rest: convolve_backward(grad, x, taps, start, *wanted, rest[-1]),
)
