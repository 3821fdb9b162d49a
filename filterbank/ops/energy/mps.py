"""Inference on Apple's GPUs, by the convolutions of :mod:`.blocks`."""

from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe, rows, unpack
from . import blocks
from .fft import input_gradient
from .framing import Framing, Slopes

__all__ = ["energy", "input_gradient", "supports"]


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    """Under autograd the blocks would keep every sub-band, which the FFT does not."""
    return x.device.type == "mps" and not modes.wants_grad(x, *rows(recipe.filters))


def energy(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> tuple[Tensor, Tensor]:
    out = blocks.energy(x, Recipe(unpack(packed), framing.size, "none", [framing.size] * packed.size(1)), framing)
    return out, out.new_empty(0, *out.shape)
