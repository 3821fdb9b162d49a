"""Frame energies as ``torch.library`` operations: one for inference, and one that keeps what backward needs.

``packed`` is :class:`Filters` with the norm folded in, and ``framing`` and ``slopes`` list their records' fields.
``size`` is an open recipe's ``found``.
"""

import math
from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from ...core.filters import Filters, Recipe, pack, unpack
from . import fft
from .framing import Framing, Slopes
from .sections import CLOSE, FAST, Accuracy


class Backend(Protocol):
    def supports(self, x: Tensor, recipe: Recipe, framing: Framing) -> bool:
        """Can it take this call?"""

    def energy(self, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> tuple[Tensor, Tensor]:
        """``(B, C, count)`` energies, and a stack of their slopes: in order, chirp, decay and omega, as asked."""

    def input_gradient(self, grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> Tensor:
        """The gradient of ``x``, after a forward pass that carried these slopes."""


# The recursions are float32, and accurate to match. Float64 goes by FFT, which keeps its precision.
ENGINES = {
    "auto": ("triton", "cpu", "mps", "fft"),
    "fast": ("triton_fast", "cpu_fast", "mps", "fft"),
    "masked": (),
    "grouped": (),
    "fft": ("fft",),
    "triton": ("triton", "fft"),
    "recursive": ("cpu", "fft"),
}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


def cpu_accuracy(backend: str) -> Accuracy | None:
    """The tolerances of a back end, if it is the CPU's recursion."""
    return {"cpu": CLOSE, "cpu_fast": FAST}.get(backend)


def listed(framing: Framing) -> list[int]:
    return [framing.size, framing.hop, framing.win, framing.end, framing.count, *framing.lags]


def _framing(fields: list[int], found: Tensor | None = None) -> Framing:
    size, hop, win, end, count, *lags = fields
    return Framing(size if found is None else int(found), hop, win, end, count, lags)


@modes.operation("energy")
def energy(x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, backend: str) -> Tensor:
    return DISPATCH.load(backend).energy(x, packed, _framing(framing, size), Slopes())[0]


def _energy_fake(x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, backend: str) -> Tensor:
    return x.new_empty(x.size(0), packed.size(1), _framing(framing).count)


torch.library.register_fake(energy, _energy_fake)


@modes.operation("energy_train")
def energy_train(
    x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).energy(x, packed, _framing(framing, size), Slopes(*slopes))


@torch.library.register_fake(energy_train)
def _(
    x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> tuple[Tensor, Tensor]:
    out = _energy_fake(x, packed, framing, size, backend)
    return out, x.new_empty(Slopes(*slopes).planes(packed), *out.shape)


@modes.operation("energy_input_backward")
def input_backward(
    grad: Tensor, x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> Tensor:
    with modes.full_precision(x):
        return DISPATCH.load(backend).input_gradient(grad, x, packed, _framing(framing, size), Slopes(*slopes))


@torch.library.register_fake(input_backward)
def _(
    grad: Tensor, x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> Tensor:
    return x.new_empty(x.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, packed, ctx.framing, size, slopes, ctx.backend = inputs
    ctx.slopes = Slopes(*slopes)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, packed, size, *(output if packed.requires_grad else ()))


def _filter_gradients(grad: Tensor, packed: Tensor, out: Tensor, planes: Tensor, slopes: Slopes) -> Tensor:
    """What was not asked for stays zero, and so does the phase, which energy does not see."""
    along, found = ((grad * part).sum((-3, -1)).to(packed.dtype) for part in (out, planes))
    amplitude, zero = unpack(packed).amplitude, torch.zeros_like(along)
    return pack(
        Filters(
            amplitude=torch.addcdiv(zero, along, torch.where(amplitude == 0, math.inf, amplitude), value=2),
            order=found[0] if slopes.order else zero,
            decay=found[-2] if slopes.shape else zero,
            omega=found[-1] if slopes.shape else zero,
            phase=zero,
            chirp=None if unpack(packed).chirp is None else found[1] if slopes.order else zero,
        )
    )


def _backward(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    x, packed, size, *kept = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:2]
    grads: list[Tensor | None] = [None, None]
    if grad is not None and torch.is_grad_enabled():
        framing = _framing(ctx.framing, size)
        grads = modes.differentiable_grads(lambda a, b: fft.differentiable(a, b, framing), (x, packed), wanted, grad)
    elif grad is not None:
        if wanted[0]:
            grads[0] = input_backward(grad, x, packed, ctx.framing, size, list(ctx.slopes), ctx.backend)
        if wanted[1]:
            grads[1] = _filter_gradients(grad, packed, kept[0], kept[1], ctx.slopes)
    return *grads, None, None, None, None


torch.library.register_autograd(energy_train, _backward, setup_context=_keep)
