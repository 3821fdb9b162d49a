"""Streams. Each function returns a stepper for the filters as they are, to be kept for as long as they stay so."""

from typing import Protocol

from torch import Tensor

from ...backends import choice
from ...backends.choice import Engine
from .. import convolve, energy
from .reference import Bands, Frames
from .state import Carry, Compressor

__all__ = ["Bands", "Carry", "Compressor", "Frames", "Stepper", "faster"]

# The engine is that of the layer.
ENGINES = dict.fromkeys([*convolve.ENGINES, *energy.ENGINES], Engine(())) | dict.fromkeys(
    ["auto", "recursive"], Engine(("cpu",))
)


class Stepper(Protocol):
    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """The output that this chunk completes, and what the next one needs."""


class Backend(Protocol):
    def supports(self, chunk: Tensor, plain: Frames | Bands) -> bool:
        """Can it stand in for this stepper, on chunks of this device and dtype?"""

    def stepper(self, plain: Frames | Bands) -> Stepper:
        """One that passes no gradient. It may hand any chunk back to ``plain``."""


def load(name: str) -> Backend:
    """A back end's module, imported on first use."""
    if name == "cpu":
        from . import cpu

        return cpu
    raise ValueError(f"{__package__} has no back end named {name!r}")


def faster(plain: Frames | Bands, chunk: Tensor) -> Stepper:
    """A back end's stepper for the same stream, where no gradient is wanted; or ``plain``, if there is none."""
    backend = choice.choose(ENGINES, plain.engine, load, chunk, plain)
    return plain if backend == "reference" else load(backend).stepper(plain)
