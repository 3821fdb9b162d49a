"""PCEN as ``torch.library`` operations: one for inference, and one with a backward."""

from typing import Protocol

from torch import Tensor

from ...backends.choice import Dispatcher
from ...backends.operations import differentiable, gradient_like, operation
from . import reference


class Backend(Protocol):
    def supports(self, energy: Tensor) -> bool:
        """Can it take this call?"""

    def normalise(self, energy: Tensor, values: Tensor, eps: float) -> Tensor:
        """As the reference."""

    def gradients(
        self, grad: Tensor, energy: Tensor, values: Tensor, eps: float, *, for_energy: bool, for_values: bool
    ) -> tuple[Tensor, Tensor]:
        """Those of the energies and of the values. One that is not asked for is empty."""


ENGINES = {"auto": ("triton", "cpu"), "fft": ("cpu",), "recursive": ("cpu",), "triton": ("triton",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


def _pcen(energy: Tensor, values: Tensor, eps: float, backend: str) -> Tensor:
    return DISPATCH.load(backend).normalise(energy, values, eps)


# Only the second is recorded by autograd.
pcen, pcen_train = (operation(name, lambda x, *_: x.new_empty(x.shape))(_pcen) for name in ("pcen", "pcen_train"))


@operation("pcen_backward", lambda _, energy, values, eps, *wanted: tuple(map(gradient_like, (energy, values), wanted)))
def pcen_backward(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, energy, values, eps, for_energy=for_energy, for_values=for_values)


differentiable(
    pcen_train,
    (0, 1),
    lambda energy, values, eps, _: reference.normalise(energy, values, eps, energy.size(2)),
    lambda grad, wanted, *call: pcen_backward(grad, *call[:3], *wanted, call[3]),
)
