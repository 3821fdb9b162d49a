"""Kates's model of the ear, for one signal at 24 kHz at a time. docs/hearing.md describes its stages."""

from .model import BANDS, CENTRES, RATE, Listener, listener
from .rates import filtered, resampled
from .whole import Cochlea, cochlea, coherence, correlations, hair_cells

__all__ = [
    "BANDS",
    "CENTRES",
    "RATE",
    "Cochlea",
    "Listener",
    "cochlea",
    "coherence",
    "correlations",
    "filtered",
    "hair_cells",
    "listener",
    "resampled",
]
