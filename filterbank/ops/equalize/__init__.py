"""Gains that glide from frame to frame, applied to the bands of ``(B, T)`` audio.

``bands`` is ``(C, L)`` symmetric taps. ``x`` is ``L - 1`` samples of history and then ``M`` whole hops. ``gains`` is
``(B, C, M + 1)``: over hop ``m`` they go from frame ``m``, just before it, to frame ``m + 1`` at its last sample.
"""

from typing import Protocol

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from . import fft, reference
from .bands import bands

__all__ = ["bands", "equalize"]

ENGINES = {"auto": Engine(("fft",)), "reference": Engine((), helpers="reference")}


class Backend(Protocol):
    def supports(self, x: Tensor) -> bool:
        """Does it take audio of this device and dtype?"""

    def eager(self, x: Tensor, gains: Tensor, bands: Tensor, hop: int) -> Tensor:
        """As the reference, with a gradient for all three tensors."""


def load(name: str) -> Backend:
    """A back end's module."""
    if name == "fft":
        return fft
    raise ValueError(f"{__package__} has no back end named {name!r}")


def equalize(x: Tensor, gains: Tensor, bands: Tensor, hop: int, engine: str) -> Tensor:
    """``(B, M hop)``."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(x, gains, bands, hop, engine)
    return fft.equalize(x, gains, bands, hop)


def _eager(x: Tensor, gains: Tensor, bands: Tensor, hop: int, engine: str) -> Tensor:
    backend = choice.choose(ENGINES, engine, load, x)
    with modes.full_precision(x):
        if backend == "reference":
            return reference.equalize(x, gains, bands, hop)
        if torch.compiler.is_compiling() or modes.transformed():
            return fft.equalize(x, gains, bands, hop)
        return load(backend).eager(x, gains, bands, hop)
