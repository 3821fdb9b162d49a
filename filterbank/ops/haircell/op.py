"""The hair cell as ``torch.library`` operations. ``sections`` is that of a :class:`Lowpass`."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends.choice import Dispatcher
from ...backends.operations import operation


class Backend(Protocol):
    def supports(self, x: Tensor) -> bool:
        """Can it take this call?"""

    def transduce(self, x: Tensor, gate: Tensor, sections: list[float], first: int, stride: int) -> Tensor:
        """As the reference, with ``x`` let through where ``gate`` is not negative or zero."""

    def gradient(self, grad: Tensor, gate: Tensor, sections: list[float], first: int, stride: int) -> Tensor:
        """The transpose of that."""


ENGINES = {"auto": ("cpu",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


def haircell(x: Tensor, sections: list[float], first: int, stride: int, backend: str) -> Tensor:
    """Given its gate the operation is linear, so it and its transpose are each other's backward, to any order."""
    return gated(x, x.detach(), sections, first, stride, backend)


@operation(
    "haircell", lambda x, gate, _, first, stride, __: x.new_empty(x.size(0), (x.size(1) - first + stride - 1) // stride)
)
def gated(x: Tensor, gate: Tensor, sections: list[float], first: int, stride: int, backend: str) -> Tensor:
    return DISPATCH.load(backend).transduce(x, gate, sections, first, stride)


@operation("haircell_backward", lambda _, gate, *rest: gate.new_empty(gate.shape))
def transposed(grad: Tensor, gate: Tensor, sections: list[float], first: int, stride: int, backend: str) -> Tensor:
    return DISPATCH.load(backend).gradient(grad, gate, sections, first, stride)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, gate, *ctx.settings = inputs
    ctx.save_for_backward(gate)


def _backward_by(other: Any) -> Any:
    return lambda ctx, grad: (other(grad, *ctx.saved_tensors, *ctx.settings), None, None, None, None, None)


torch.library.register_autograd(gated, _backward_by(transposed), setup_context=_keep)
torch.library.register_autograd(transposed, _backward_by(gated), setup_context=_keep)
