"""The ear's stages as one pair of ``torch.library`` operations, which name the stage.

Each stage takes a signal, a second tensor, and then constants and whole numbers. It is differentiable in the signal,
and the two stages that filter are also differentiable in their radii.
"""

from typing import Any, Protocol

from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from ...backends.operations import differentiable, gradient_like, operation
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
    return stage(signal, other if name in _FILTERING else other.detach(), constants, numbers, name, backend)


def _plain(name: str, signal: Tensor, other: Tensor, rest: list[Any]) -> Tensor:
    given = (
        value.to(widest(signal.device)) if isinstance(value, Tensor) and value.is_floating_point() else value
        for value in (signal, other, *rest)
    )
    return getattr(reference, name)(*given).to(signal.dtype)


def _blank(signal: Tensor, other: Tensor, constants: Any, numbers: list[int], name: str, backend: str) -> Tensor:
    shapes: dict[str, Any] = {
        "power": [model.BANDS],
        "compress": [*numbers, model.BANDS, signal.size(-1)],
        "transduce": signal.shape[1:],
        "correlate": [signal.size(1), 2 * sum(numbers)],
        "cohere": [3, signal.size(1), signal.size(-1) // (model.TILE // 2)],
    }
    return signal.new_empty(1, *shapes[name])


@operation("ear", _blank)
def stage(
    signal: Tensor, other: Tensor, constants: list[Tensor], numbers: list[int], name: str, backend: str
) -> Tensor:
    return DISPATCH.load(backend).forward(name, signal, other, [*constants, *numbers])


@operation("ear_backward", lambda *call: (gradient_like(call[2], True), gradient_like(call[3], call[5] in _FILTERING)))
def stage_backward(
    grad: Tensor, out: Tensor, signal: Tensor, other: Tensor, constants: list[Tensor], name: str, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(name, grad, out, signal, other, constants)


differentiable(
    stage,
    (0, 1),
    lambda signal, other, constants, numbers, name, _: _plain(name, signal, other, [*constants, *numbers]),
    lambda grad, _, *call: stage_backward(grad, call[6], *call[:3], *call[4:6]),
    keeps_output=lambda *_: True,
)
