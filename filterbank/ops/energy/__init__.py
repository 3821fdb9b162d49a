"""The energy of each filter's analytic output in Hann windows: ``(B, T)`` audio to ``(B, C, frames)``."""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from ...core.filters import Recipe, pack
from .. import taps
from . import blocks, fft, op, reference
from .framing import Framing, Slopes

# The recursions are float32, and accurate to match. Float64 goes by FFT, which keeps its precision.
ENGINES = {
    "auto": Engine(("triton", "cpu", "fft")),
    "masked": Engine((), helpers="reference"),
    "grouped": Engine((), helpers="reference"),
    "fft": Engine(("fft",), helpers="cpu"),
    "triton": Engine(("triton", "fft"), helpers="triton"),
    "recursive": Engine(("cpu", "fft"), helpers="cpu"),
}


def energy(x: Tensor, recipe: Recipe, hop: int, win: int, engine: str, mask: Tensor | None = None) -> Tensor:
    """The ``ceil(T / hop)`` causal frames of whole signals. "masked" needs its ``mask``."""
    if not torch.jit.is_scripting() and not modes.portable():
        if engine == "auto" and x.device.type == "mps" and x.numel() and not modes.wants_grad(x, *recipe.filters):
            with modes.full_precision(x):  # Under autograd it would keep every sub-band, which the FFT does not.
                return blocks.energy(x, recipe, hop, win)
        return frames(x, recipe, Framing(recipe.size, hop, win, hop, (x.size(1) + hop - 1) // hop), engine, mask)
    return blocks.energy(x, recipe, hop, win)


def helpers(engine: str) -> str:
    """The engine for the norms before this one, and for PCEN after it."""
    if not torch.jit.is_scripting():
        return choice.find(ENGINES, engine).helpers
    return "reference"


def frames(x: Tensor, recipe: Recipe, framing: Framing, engine: str, mask: Tensor | None = None) -> Tensor:
    """Frames at any place in ``x``, as a stream needs them."""
    backend, filters = choice.choose(ENGINES, engine, op.load, x, recipe, framing), recipe.filters
    if x.size(0) == 0 or framing.count == 0:  # Empty, but still part of the graph.
        return (x.sum(1)[:, None, None] * pack(filters).sum(0).to(x.dtype)[:, None]).expand(-1, -1, framing.count)
    if backend == "reference":
        return reference.energy(x, recipe, framing, engine, mask)
    packed = pack(taps.normalised(recipe, helpers(engine)).filters)
    with modes.full_precision(x):
        if modes.transformed():
            return fft.differentiable(x, packed, framing)
        if not modes.wants_grad(x, packed):
            return op.energy(x, packed, list(framing), backend)
        slopes = Slopes(filters.order.requires_grad, filters.decay.requires_grad or filters.omega.requires_grad)
        return op.energy_train(x, packed, list(framing), slopes.order, slopes.shape, backend)[0]
