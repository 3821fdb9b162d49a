"""Frame energies by their definition, in convolutions. It holds every sub-band."""

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe
from .. import convolve, taps
from ..convolve.fft import stretch
from .framing import Framing, pool


def energy(x: Tensor, recipe: Recipe, framing: Framing, engine: str) -> Tensor:
    """Through the "masked" or "grouped" convolution."""
    recipe = taps.normalised(recipe, "reference")
    phase = recipe.filters.phase  # Energy does not depend on it, so its gradient here would be only rounding.
    recipe = recipe._replace(filters=recipe.filters._replace(phase=phase.detach() + 0 * phase))
    filters = taps.taps(recipe, x.dtype, True, "reference")
    bands = convolve.convolve(x[:, None], filters, convolve.Span(0, framing.start + framing.span, False), engine)
    with modes.full_precision(x):
        power = bands.real.square() + bands.imag.square()
        parts = [stretch(power[:, which], own.start, own.span) for which, own in framing.split(len(filters))]
        return pool(torch.cat(parts, 1), framing.hop, framing.win)
