"""Frame energies by their definition, in convolutions. Both forms hold every sub-band."""

from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...core.filters import Recipe
from .. import convolve, taps
from ..taps import reference as plain_taps
from .framing import Framing, pool, window


def energy(x: Tensor, recipe: Recipe, framing: Framing, engine: str, mask: Tensor | None) -> Tensor:
    """Through the "masked" or "grouped" convolution."""
    filters = taps.taps(recipe, x.dtype, True, "reference")
    bands = convolve.convolve(x[:, None], filters, convolve.Span(0, framing.start + framing.span, False), engine, mask)
    with modes.full_precision(x):
        power = functional.pad(bands.real.square() + bands.imag.square(), (-framing.start, 0))
        return pool(power, framing.hop, framing.win)


def portable(x: Tensor, recipe: Recipe, hop: int, win: int) -> Tensor:
    """A whole signal's frames, with no complex number and no size worked out in Python."""
    parts = plain_taps.parts(recipe, True).to(x.dtype)
    padded = functional.pad(x[:, None], (recipe.size - 1 + win - hop, hop - 1))
    power = functional.conv1d(padded, parts.flatten(0, 1).flip(1)[:, None]).square()
    power = power[:, : parts.size(1)] + power[:, parts.size(1) :]
    return functional.conv2d(power[:, None], window(win, x)[None, None, None, :], stride=(1, hop))[:, 0]
