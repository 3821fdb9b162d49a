"""Gains that glide from frame to frame, applied to the bands of ``(B, T)`` audio.

``bands`` is ``(C, L)`` symmetric taps. ``x`` is ``L - 1`` samples of history and then ``M`` whole hops. ``gains`` is
``(B, C, M + 1)``: over hop ``m`` they go from frame ``m``, just before it, to frame ``m + 1`` at its last sample.
"""

from .bands import bands
from .stream import State, Stream
from .whole import ENGINES, equalize

__all__ = ["ENGINES", "State", "Stream", "bands", "equalize"]
