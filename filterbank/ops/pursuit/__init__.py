"""Matching pursuit of ``(B, T)`` audio with ``(C, K)`` taps as its atoms. It has no gradient, and so no ``op.py``."""

from typing import Protocol

from torch import Tensor

from ...backends.choice import Dispatcher
from ...core.events import Events
from . import reference
from .reference import Goal


class Backend(Protocol):
    def supports(self, audio: Tensor) -> bool:
        """Can it take this call?"""

    def pursue(self, audio: Tensor, taps: Tensor, goal: Goal) -> Events:
        """As the reference."""


DISPATCH = Dispatcher[Backend](__name__, {"auto": ("cpu",)})


def pursue(audio: Tensor, taps: Tensor, goal: Goal, engine: str = "auto") -> Events:
    """``(B, N)`` events in the order found, padded with zeros. The taps and the amplitudes are float64."""
    backend = DISPATCH.supporting(engine, audio)
    return (reference.pursue if backend == "reference" else DISPATCH.load(backend).pursue)(audio, taps, goal)
