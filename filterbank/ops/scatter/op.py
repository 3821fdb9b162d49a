"""The scatter as ``torch.library`` operations."""

from typing import Protocol

from torch import Tensor

from ...backends.choice import Dispatcher
from ...backends.operations import differentiable, gradient_like, operation
from ...core.events import Events
from . import reference


class Backend(Protocol):
    def supports(self, taps: Tensor) -> bool:
        """Can it take this call?"""

    def render(self, events: Events, taps: Tensor, length: int) -> Tensor:
        """As the reference."""

    def gradients(
        self, grad: Tensor, events: Events, taps: Tensor, *, for_amplitude: bool, for_taps: bool
    ) -> tuple[Tensor, Tensor]:
        """Those of the amplitudes and of the taps. One that is not asked for is empty."""


ENGINES = {"auto": ("cpu",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


@operation("scatter", lambda time, channel, amplitude, taps, length, _: taps.new_empty(time.size(0), length))
def scatter(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int, backend: str) -> Tensor:
    return DISPATCH.load(backend).render(Events(time, channel, amplitude), taps, length)


@operation("scatter_backward", lambda _, events, taps, *wanted: tuple(map(gradient_like, (events[2], taps), wanted)))
def scatter_backward(
    grad: Tensor, events: list[Tensor], taps: Tensor, for_amplitude: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, Events(*events), taps, for_amplitude=for_amplitude, for_taps=for_taps)


differentiable(
    scatter,
    (2, 3),
    lambda *call: reference.render(Events(*call[:3]), *call[3:5]),
    lambda grad, wanted, *call: scatter_backward(grad, list(call[:3]), call[3], *wanted, call[5]),
)
