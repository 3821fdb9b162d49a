"""The equalizer on whole signals. It leaves its gradients to autograd, and so has no ``op.py``."""

from typing import Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from . import fft, reference


class Backend(Protocol):
    def supports(self, x: Tensor) -> bool:
        """Does it take audio of this device and dtype?"""

    def eager(self, x: Tensor, gains: Tensor, bands: Tensor, hop: int) -> Tensor:
        """As the reference, with a gradient for all three tensors."""


ENGINES = {"auto": ("fft",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


def equalize(x: Tensor, gains: Tensor, bands: Tensor, hop: int, engine: str) -> Tensor:
    """``(B, M hop)``."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(x, gains, bands, hop, engine)
    return fft.equalize(x, gains, bands, hop)


def _eager(x: Tensor, gains: Tensor, bands: Tensor, hop: int, engine: str) -> Tensor:
    backend = DISPATCH.choose(engine, x)
    with modes.full_precision(x):
        if backend == "reference":
            return reference.equalize(x, gains, bands, hop)
        if backend == "transformed" or torch.compiler.is_compiling():
            return fft.equalize(x, gains, bands, hop)
        return DISPATCH.load(backend).eager(x, gains, bands, hop)
