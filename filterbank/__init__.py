"""Trainable gammatone filterbanks for PyTorch and Lightning."""

import importlib
from types import ModuleType

from . import io, losses
from .bank import Gammatone
from .detach import detached
from .events import Events
from .identification import identify
from .inversion import invert_cochleagram
from .layers.analysis import Analysis
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.inverse import InverseAnalysis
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
    "InverseAnalysis",
    "Synthesis",
    "detached",
    "identify",
    "invert_cochleagram",
    "io",
    "losses",
    "matching_pursuit",
]


def __getattr__(name: str) -> ModuleType:
    """These load matplotlib, ONNX or Lightning, so they wait until they are used."""
    if name in ("plot", "export", "training"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
