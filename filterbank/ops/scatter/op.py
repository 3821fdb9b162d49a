"""The scatter as ``torch.library`` operations."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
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


@modes.operation("scatter")
def scatter(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int, backend: str) -> Tensor:
    return DISPATCH.load(backend).render(Events(time, channel, amplitude), taps, length)


@torch.library.register_fake(scatter)
def _(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int, backend: str) -> Tensor:
    return taps.new_empty(time.size(0), length)


@modes.operation("scatter_backward")
def scatter_backward(
    grad: Tensor, events: list[Tensor], taps: Tensor, for_amplitude: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, Events(*events), taps, for_amplitude=for_amplitude, for_taps=for_taps)


@torch.library.register_fake(scatter_backward)
def _(
    grad: Tensor, events: list[Tensor], taps: Tensor, for_amplitude: bool, for_taps: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return taps.new_empty(events[0].shape if for_amplitude else (0,)), taps.new_empty(taps.shape if for_taps else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    time, channel, amplitude, taps = ctx.saved_tensors
    wanted = ctx.needs_input_grad[2:4]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda a, h: reference.render(Events(time, channel, a), h, grad.size(1)), (amplitude, taps), wanted, grad
        )
    else:
        found = scatter_backward(grad, [time, channel, amplitude], taps, *wanted, ctx.backend)
        grads = modes.only_wanted(found, wanted)
    return None, None, *grads, None, None


torch.library.register_autograd(scatter, _backward, setup_context=_keep)
