"""The ear's stages as one pair of ``torch.library`` operations, which name the stage.

Each stage takes a signal, a second tensor, and then constants and whole numbers. It is differentiable in the signal,
and the two stages that filter are also differentiable in their radii.
"""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from ...backends.precision import widest
from . import model, reference


class Backend(Protocol):
    def supports(self, signal: Tensor) -> bool:
        """Can it take this call, which has a single item?"""

    def forward(self, name: str, signal: Tensor, other: Tensor, rest: list[Any]) -> Tensor:
        """As the reference's function of that name."""

    def gradients(
        self, name: str, grad: Tensor, out: Tensor, signal: Tensor, other: Tensor, rest: list[Any]
    ) -> tuple[Tensor, Tensor]:
        """Those of the signal and of the radii. The second is empty for the other stages."""


ENGINES = {"auto": ("cpu",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)
_FILTERING = ("power", "compress")


def run(name: str, engine: str, signal: Tensor, other: Tensor, *rest: Any) -> Tensor:
    """A stage for one item, by the back end that suits it. The reference works in float64 where the device has that."""
    backend = "reference" if modes.portable() else DISPATCH.choose(engine, signal)
    constants, numbers = [r for r in rest if isinstance(r, Tensor)], [r for r in rest if not isinstance(r, Tensor)]
    if backend in ("reference", "transformed"):
        return _plain(name, signal, other, [*constants, *numbers])
    return stage(signal, other, constants, numbers, name, backend)


def _plain(name: str, signal: Tensor, other: Tensor, rest: list[Any]) -> Tensor:
    given = (
        value.to(widest(signal.device)) if isinstance(value, Tensor) and value.is_floating_point() else value
        for value in (signal, other, *rest)
    )
    return getattr(reference, name)(*given).to(signal.dtype)


@modes.operation("ear")
def stage(
    signal: Tensor, other: Tensor, constants: list[Tensor], numbers: list[int], name: str, backend: str
) -> Tensor:
    return DISPATCH.load(backend).forward(name, signal, other, [*constants, *numbers])


@torch.library.register_fake(stage)
def _(signal: Tensor, other: Tensor, constants: list[Tensor], numbers: list[int], name: str, backend: str) -> Tensor:
    shapes = {
        "power": [model.BANDS],
        "compress": [*numbers, model.BANDS, signal.size(-1)],
        "transduce": signal.shape[1:],
        "correlate": [signal.size(1), 2 * sum(numbers)],
        "cohere": [3, signal.size(1), signal.size(-1) // (model.TILE // 2)],
    }
    return signal.new_empty(1, *shapes[name])  # type: ignore[call-overload, misc]


@modes.operation("ear_backward")
def stage_backward(
    grad: Tensor, out: Tensor, signal: Tensor, other: Tensor, constants: list[Tensor], name: str, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(name, grad, out, signal, other, constants)


@torch.library.register_fake(stage_backward)
def _(
    grad: Tensor, out: Tensor, signal: Tensor, other: Tensor, constants: list[Tensor], name: str, backend: str
) -> tuple[Tensor, Tensor]:
    return signal.new_empty(signal.shape), other.new_empty(other.shape if name in _FILTERING else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    signal, other, constants, ctx.numbers, ctx.stage, ctx.backend = inputs
    ctx.save_for_backward(output, signal, other, *constants)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    out, signal, other, *constants = ctx.saved_tensors
    wanted = [ctx.needs_input_grad[0], ctx.needs_input_grad[1] and ctx.stage in _FILTERING]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda a, b: _plain(ctx.stage, a, b, [*constants, *ctx.numbers]), (signal, other), wanted, grad
        )
    else:
        grads = modes.only_wanted(stage_backward(grad, out, signal, other, constants, ctx.stage, ctx.backend), wanted)
    return *grads, [None] * len(constants), None if ctx.numbers else [], None, None


torch.library.register_autograd(stage, _backward, setup_context=_keep)
