"""PCEN as ``torch.library`` operations: one for inference, and one with a backward."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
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


def _pcen_fake(energy: Tensor, values: Tensor, eps: float, backend: str) -> Tensor:
    return energy.new_empty(energy.shape)


pcen, pcen_train = modes.operation("pcen")(_pcen), modes.operation("pcen_train")(_pcen)  # Only the second is recorded.
torch.library.register_fake(pcen, _pcen_fake)
torch.library.register_fake(pcen_train, _pcen_fake)


@modes.operation("pcen_backward")
def pcen_backward(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).gradients(grad, energy, values, eps, for_energy=for_energy, for_values=for_values)


@torch.library.register_fake(pcen_backward)
def _(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return energy.new_empty(energy.shape if for_energy else (0,)), values.new_empty(
        values.shape if for_values else (0,)
    )


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.eps, ctx.backend = inputs[2:]
    ctx.save_for_backward(*inputs[:2])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda e, values: reference.normalise(e, values, ctx.eps, grad.size(2)), ctx.saved_tensors, wanted, grad
        )
    else:
        grads = modes.only_wanted(pcen_backward(grad, *ctx.saved_tensors, ctx.eps, *wanted, ctx.backend), wanted)
    return *grads, None, None


torch.library.register_autograd(pcen_train, _backward, setup_context=_keep)
