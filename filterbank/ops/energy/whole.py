"""The frames of whole signals, by whichever back end suits the call."""

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe, pack
from .. import taps
from . import blocks, fft, op, reference
from .framing import Framing, Slopes


def energy(x: Tensor, recipe: Recipe, framing: Framing, engine: str) -> Tensor:
    """At most ``T // hop + 1`` frames, at any place in ``x``, which is zero outside."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(x, recipe, framing, engine)
    return blocks.energy(x, recipe, framing)


def _eager(x: Tensor, recipe: Recipe, framing: Framing, engine: str) -> Tensor:
    backend, filters = op.DISPATCH.choose(engine, x, recipe, framing), recipe.filters
    if x.numel() == 0 or framing.count == 0:  # Empty or silent, but still part of the graph.
        return (x.sum(1)[:, None, None] * pack(filters).sum(0).to(x.dtype)[:, None]).expand(-1, -1, framing.count)
    if backend == "reference":
        return reference.energy(x, recipe, framing, engine)
    packed = pack(taps.normalised(recipe, engine).filters)
    with modes.full_precision(x):
        if backend == "transformed":
            return fft.differentiable(x, packed, framing)
        if not modes.wants_grad(x, packed):
            return op.energy(x, packed, op.listed(framing), recipe.found, backend)
        slopes = Slopes.wanted(x, filters)
        return op.energy_train(x, packed, op.listed(framing), recipe.found, list(slopes), backend)[0]
