"""Frame energies by their definition, in convolutions. It holds every sub-band."""

from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...core.filters import Recipe
from .. import convolve, taps
from .framing import Framing, pool


def energy(x: Tensor, recipe: Recipe, framing: Framing, engine: str, mask: Tensor | None) -> Tensor:
    """Through the "masked" or "grouped" convolution."""
    filters = taps.taps(recipe, x.dtype, True, "reference")
    bands = convolve.convolve(x[:, None], filters, convolve.Span(0, framing.start + framing.span, False), engine, mask)
    with modes.full_precision(x):
        power = functional.pad(bands.real.square() + bands.imag.square(), (-framing.start, 0))
        return pool(power, framing.hop, framing.win)
