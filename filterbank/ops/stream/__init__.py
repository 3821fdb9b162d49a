"""Streams. Each function returns a stepper for the filters as they are, to be kept for as long as they stay so."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from ...backends import choice
from ...backends.choice import Engine
from .. import convolve, energy
from .reference import Bands, Frames, Gains, Plain
from .state import Carry, Compressor

__all__ = ["Bands", "Carry", "Compressor", "Frames", "Gains", "Plain", "Stepper", "faster"]

# The engine is that of the layer.
ENGINES = dict.fromkeys([*convolve.ENGINES, *energy.ENGINES], Engine(())) | dict.fromkeys(
    ["auto", "recursive"], Engine(("cpu",))
)


class Stepper(Protocol):
    @property
    def step(self) -> Callable[..., tuple[Tensor, Carry]]:
        """From a chunk, the carry and any gains: the output that they complete, and what the next chunk needs."""


class Backend(Protocol):
    def supports(self, chunk: Tensor, plain: Plain) -> bool:
        """Can it stand in for this stepper, on chunks of this device and dtype?"""

    def stepper(self, plain: Plain) -> Stepper:
        """One that passes no gradient. It may hand any chunk back to ``plain``."""


def load(name: str) -> Backend:
    """A back end's module, imported on first use."""
    if name == "cpu":
        from . import cpu

        return cpu
    raise ValueError(f"{__package__} has no back end named {name!r}")


def faster(plain: Plain, chunk: Tensor) -> Stepper:
    """A back end's stepper for the same stream, where no gradient is wanted; or ``plain``, if there is none."""
    backend = choice.choose(ENGINES, plain.engine, load, chunk, plain)
    return plain if backend == "reference" else load(backend).stepper(plain)
