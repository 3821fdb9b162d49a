"""The distance between two signals' compressed frames, found in one pass together with its gradient.

That saves running the filters over the first signal again in backward.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe, pack
from .. import taps
from . import op
from .framing import Framing


def distance(
    x: Tensor, target: Tensor, recipe: Recipe, framing: Framing, counts: Tensor, root: float, engine: str
) -> tuple[float, Tensor] | None:
    """The sum of ``|c(a) - c(b)|`` over the first ``counts`` frames of two ``(B, T)`` signals, and ``x``'s gradient.

    ``c(e)`` is ``(e + FLOOR) ** root / root``, or the logarithm if ``root`` is 0. It is ``None`` unless the CPU's
    recursion takes the call.
    """
    accuracy = op.cpu_accuracy(op.DISPATCH.choose(engine, x, recipe, framing))
    if accuracy is None or not x.numel():
        return None
    from . import cpu

    return cpu.distance(x, target, pack(taps.normalised(recipe, engine).filters), framing, counts, root, accuracy)


class Known(torch.autograd.Function):
    """A scalar function of ``x`` whose value and gradient are known. ``plain`` is for higher derivatives."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: float, gradient: Tensor, plain: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.plain = plain
        ctx.save_for_backward(x, gradient)
        return x.new_tensor(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():
            return modes.differentiable_grads(ctx.plain, [x], [True], grad)[0], None, None, None
        return grad * gradient, None, None, None
