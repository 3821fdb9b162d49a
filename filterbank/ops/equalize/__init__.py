"""Gains that glide from frame to frame, applied to the bands of ``(B, T)`` audio.

``bands`` is ``(C, L)`` symmetric taps. ``x`` is ``L - 1`` samples of history and then ``M`` whole hops. ``gains`` is
``(B, C, M + 1)``: over hop ``m`` they go from frame ``m``, just before it, to frame ``m + 1`` at its last sample.
"""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from . import fft, reference
from .bands import bands

__all__ = ["bands", "equalize"]

ENGINES = {"auto": Engine(("fft",)), "reference": Engine((), helpers="reference")}


def equalize(x: Tensor, gains: Tensor, bands: Tensor, hop: int, engine: str) -> Tensor:
    """``(B, M hop)``."""
    if not torch.jit.is_scripting() and not modes.portable():
        with modes.full_precision(x):
            if not choice.find(ENGINES, engine).backends:
                return reference.equalize(x, gains, bands, hop)
            if not torch.compiler.is_compiling() and not modes.transformed():
                return fft.in_tiles(x, gains, bands, hop)
            return fft.equalize(x, gains, bands, hop)
    return fft.equalize(x, gains, bands, hop)
