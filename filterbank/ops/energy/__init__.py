"""The energy of each filter's analytic output in Hann windows: ``(B, T)`` audio to ``(B, C, frames)``."""

from .framing import Framing, Slopes, State
from .op import ENGINES
from .stream import Stream
from .whole import energy

__all__ = ["ENGINES", "Framing", "Slopes", "State", "Stream", "energy"]
