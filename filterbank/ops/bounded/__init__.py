"""From the parameters of a bank or of PCEN, and the table of their start, to physical values.

Plain torch takes some 20 operations for that, and as many again in backward. On a GPU, one kernel does it all.
"""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from . import reference
from .reference import Leaf, positions, value_at

__all__ = ["Leaf", "positions", "value_at", "values"]


class Backend(Protocol):
    def supports(self, table: Tensor, dtype: torch.dtype) -> bool:
        """Can it take parameters of this type?"""

    def values(self, raws: Tensor, table: Tensor, maps: list[Leaf]) -> tuple[Tensor, Tensor]:
        """For stacked parameters, the values and their slopes."""


DISPATCH = Dispatcher[Backend](__name__, {"auto": ("triton",)})


def values(raws: list[Tensor], table: Tensor, maps: list[Leaf]) -> list[Tensor]:
    """One row for each parameter. It wants a gradient only if that parameter does."""
    if not torch.jit.is_scripting() and modes.eager():
        return _eager(raws, table, maps)
    return reference.values(raws, table, maps)


@torch.jit.unused
def _eager(raws: list[Tensor], table: Tensor, maps: list[Leaf]) -> list[Tensor]:
    backend = DISPATCH.supporting("auto", table, raws[0].dtype)
    if backend == "reference":
        return reference.values(raws, table, maps)
    return list(_Values.apply(DISPATCH.load(backend), table, maps, *raws))


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, table: Tensor, maps: list[Leaf], *raws: Tensor) -> tuple[Tensor, ...]:
        found, slopes = backend.values(torch.stack(raws), table, maps)
        rows, ctx.maps = found.unbind(), maps
        ctx.mark_non_differentiable(*(row for row, raw in zip(rows, raws, strict=True) if not raw.requires_grad))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(table, slopes, *raws)
        return rows

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        table, slopes, *raws = ctx.saved_tensors
        again = reference.values(raws, table, ctx.maps) if torch.is_grad_enabled() else None

        def one(row: int, grad: Tensor) -> Tensor:
            if again is None:
                return torch.mul(grad, slopes[row], out=torch.empty_like(raws[row]))
            return torch.autograd.grad(again[row], raws[row], grad, create_graph=True)[0]

        return None, None, None, *(None if grad is None else one(row, grad) for row, grad in enumerate(grads))
