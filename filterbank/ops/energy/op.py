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
from ...backends.operations import differentiable, operation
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


def _blank(x: Tensor, packed: Tensor, framing: list[int], *_: Any) -> Tensor:
    return x.new_empty(x.size(0), packed.size(1), _framing(framing).count)


def _blanks(x: Tensor, packed: Tensor, framing: list[int], size: Any, slopes: list[bool], _: str) -> tuple[Tensor, ...]:
    return (out := _blank(x, packed, framing)), x.new_empty(Slopes(*slopes).planes(packed), *out.shape)


@operation("energy", _blank)
def energy(x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, backend: str) -> Tensor:
    return DISPATCH.load(backend).energy(x, packed, _framing(framing, size), Slopes())[0]


@operation("energy_train", _blanks)
def energy_train(
    x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> tuple[Tensor, Tensor]:
    return DISPATCH.load(backend).energy(x, packed, _framing(framing, size), Slopes(*slopes))


@operation("energy_input_backward", lambda _, x, *rest: x.new_empty(x.shape))
def input_backward(
    grad: Tensor, x: Tensor, packed: Tensor, framing: list[int], size: Tensor | None, slopes: list[bool], backend: str
) -> Tensor:
    with modes.full_precision(x):
        return DISPATCH.load(backend).input_gradient(grad, x, packed, _framing(framing, size), Slopes(*slopes))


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


def _gradients(grad: Tensor, wanted: list[bool], *call: Any) -> list[Any]:
    _, packed, _, _, slopes, _, *outputs = call
    of_input = wanted[0] and input_backward(grad, *call[:6])
    return [of_input, wanted[1] and _filter_gradients(grad, packed, outputs[0], outputs[1], Slopes(*slopes))]


differentiable(
    energy_train,
    (0, 1),
    lambda x, packed, framing, size, *_: fft.differentiable(x, packed, _framing(framing, size)),
    _gradients,
    keeps_output=lambda x, packed, *_: packed.requires_grad,
)
