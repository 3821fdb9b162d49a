"""PCEN as ``torch.library`` operations: one for inference, and one with a backward."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from . import reference


class Backend(Protocol):
    def supports(self, energy: Tensor) -> bool:
        """Can it take this call?"""

    def normalise(
        self, energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int
    ) -> tuple[Tensor, Tensor]:
        """As the reference."""

    def gradients(
        self, grad: Tensor, energy: Tensor, values: Tensor, eps: float, *, for_energy: bool, for_values: bool
    ) -> tuple[Tensor, Tensor]:
        """Those of the energies and of the values. One that is not asked for is empty."""


def load(name: str) -> Backend:
    """A back end's module, imported on first use."""
    if name == "cpu":
        from . import cpu

        return cpu
    if name == "triton":
        from . import triton

        return triton
    raise ValueError(f"{__package__} has no back end named {name!r}")


def _pcen(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, backend: str
) -> tuple[Tensor, Tensor]:
    return load(backend).normalise(energy, values, eps, carry, seen)


def _pcen_fake(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, backend: str
) -> tuple[Tensor, Tensor]:
    return energy.new_empty(energy.shape), energy.new_empty(energy.shape[:2])


pcen = modes.unrecorded_op("pcen", _pcen, _pcen_fake)


@torch.library.custom_op("filterbank::pcen_train", mutates_args=())
def pcen_train(energy: Tensor, values: Tensor, eps: float, backend: str) -> Tensor:
    return load(backend).normalise(energy, values, eps, None, 0)[0]


@pcen_train.register_fake
def _(energy: Tensor, values: Tensor, eps: float, backend: str) -> Tensor:
    return energy.new_empty(energy.shape)


@torch.library.custom_op("filterbank::pcen_backward", mutates_args=())
def pcen_backward(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, backend: str
) -> tuple[Tensor, Tensor]:
    return load(backend).gradients(grad, energy, values, eps, for_energy=for_energy, for_values=for_values)


@pcen_backward.register_fake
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
            lambda energy, values: reference.normalise(
                energy, values, ctx.eps, carry=None, seen=0, frames=grad.size(2)
            )[0],
            ctx.saved_tensors,
            wanted,
            grad,
        )
    else:
        grads = modes.only_wanted(pcen_backward(grad, *ctx.saved_tensors, ctx.eps, *wanted, ctx.backend), wanted)
    return *grads, None, None


pcen_train.register_autograd(_backward, setup_context=_keep)
