"""The energy of each filter's analytic output in Hann windows: ``(B, T)`` audio to ``(B, C, frames)``."""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from ...core.filters import Recipe, pack, rows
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


def energy(x: Tensor, recipe: Recipe, framing: Framing, engine: str) -> Tensor:
    """The frames of whole signals, which are zero outside ``x``. There are at most ``T // hop + 1``."""
    if not torch.jit.is_scripting() and not modes.portable():
        if engine == "auto" and x.device.type == "mps" and _suits_blocks(x, recipe, framing):
            with modes.full_precision(x):
                return blocks.energy(x, recipe, framing)
        return frames(x, recipe, framing, engine)
    return blocks.energy(x, recipe, framing)


def _suits_blocks(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    """They stand in for the FFT alone. Under autograd they would keep every sub-band, which it does not."""
    if x.numel() == 0 or modes.wants_grad(x, *rows(recipe.filters)):
        return False
    return choice.choose(ENGINES, "auto", op.load, x, recipe, framing) == "fft"


def helpers(engine: str) -> str:
    """The engine for the norms before this one, and for PCEN after it."""
    if not torch.jit.is_scripting():
        return choice.find(ENGINES, engine).helpers
    return "reference"


def frames(x: Tensor, recipe: Recipe, framing: Framing, engine: str) -> Tensor:
    """Frames at any place in ``x``, as a stream needs them."""
    backend, filters = choice.choose(ENGINES, engine, op.load, x, recipe, framing), recipe.filters
    if x.numel() == 0 or framing.count == 0:  # Empty or silent, but still part of the graph.
        return (x.sum(1)[:, None, None] * pack(filters).sum(0).to(x.dtype)[:, None]).expand(-1, -1, framing.count)
    if backend == "reference":
        return reference.energy(x, recipe, framing, engine)
    packed = pack(taps.normalised(recipe, helpers(engine)).filters)
    with modes.full_precision(x):
        if modes.transformed():
            return fft.differentiable(x, packed, framing)
        if not modes.wants_grad(x, packed):
            return op.energy(x, packed, op.listed(framing), backend)
        slopes = Slopes(
            order=filters.order.requires_grad or (filters.chirp is not None and filters.chirp.requires_grad),
            shape=filters.decay.requires_grad or filters.omega.requires_grad,
            audio=x.requires_grad,
        )
        return op.energy_train(x, packed, op.listed(framing), list(slopes), backend)[0]
