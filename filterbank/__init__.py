"""Trainable gammatone filterbanks for PyTorch and Lightning."""

from . import io, losses
from .bank import Gammatone
from .detach import detached
from .events import Events
from .layers.analysis import Analysis
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.loss import CochleagramLoss
from .layers.synthesis import Synthesis
from .pursuit import matching_pursuit

__version__ = "0.1.0"

__all__ = [
    "PCEN",
    "Analysis",
    "Cochleagram",
    "CochleagramLoss",
    "Events",
    "Gammatone",
    "Synthesis",
    "detached",
    "io",
    "losses",
    "matching_pursuit",
]
