"""Kates's model of the ear, for ``(B, T)`` signals at 24 kHz. docs/hearing.md describes its stages.

A CPU takes one item at a time, cut to its length, and then ``lengths`` is ``None``. Any other device takes the whole
batch with its ``(B, 1)`` lengths, by :mod:`.batch`, so that it launches no more for many items than for one.
"""

from . import batch
from .model import BANDS, CENTRES, RATE, Hearing
from .rates import by_fft, filtered, mean, resampled, within
from .whole import Cochlea, cochlea, coherence, correlations, hair_cells

__all__ = [
    "BANDS",
    "CENTRES",
    "RATE",
    "Cochlea",
    "Hearing",
    "batch",
    "by_fft",
    "cochlea",
    "coherence",
    "correlations",
    "filtered",
    "hair_cells",
    "mean",
    "resampled",
    "within",
]
