"""Trainable gammatone filterbanks for PyTorch and Lightning."""

from . import io, losses
from .bank import Gammatone
from .events import Events
from .layers.analysis import Analysis
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.synthesis import Synthesis
from .pursuit import matching_pursuit

__version__ = "0.1.0"

__all__ = [
    "PCEN",
    "Analysis",
    "Cochleagram",
    "Events",
    "Gammatone",
    "Synthesis",
    "io",
    "losses",
    "matching_pursuit",
]
