"""Matching pursuit of ``(B, T)`` audio with ``(C, K)`` taps as its atoms. It has no gradient, and so no ``op.py``."""

from typing import Protocol

from torch import Tensor

from ...backends import choice
from ...backends.choice import Engine
from ...core.events import Events
from . import reference
from .goal import Goal

ENGINES = {"auto": Engine(("cpu",)), "reference": Engine(())}


class Backend(Protocol):
    def supports(self, audio: Tensor) -> bool:
        """Can it take this call?"""

    def pursue(self, audio: Tensor, taps: Tensor, goal: Goal) -> Events:
        """As the reference."""


def load(name: str) -> Backend:
    """A back end's module, imported on first use."""
    if name == "cpu":
        from . import cpu

        return cpu
    raise ValueError(f"{__package__} has no back end named {name!r}")


def pursue(audio: Tensor, taps: Tensor, goal: Goal, engine: str = "auto") -> Events:
    """``(B, N)`` events in the order found, padded with zeros. The taps and the amplitudes are float64."""
    backend = choice.choose(ENGINES, engine, load, audio)
    return (reference.pursue if backend == "reference" else load(backend).pursue)(audio, taps, goal)
