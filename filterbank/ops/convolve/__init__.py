"""Convolution of ``(B, 1, T)`` input, shared by all filters, or ``(B, C, T)`` input with ``(C, K)`` taps."""

from .op import ENGINES
from .reference import Span
from .stream import State, Stream
from .whole import convolve, unrecorded

__all__ = ["ENGINES", "Span", "State", "Stream", "convolve", "unrecorded"]
