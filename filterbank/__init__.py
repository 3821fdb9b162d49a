"""Trainable gammatone filterbanks for PyTorch and Lightning."""

import importlib
from types import ModuleType

from . import _released, io, losses, metrics, presets  # noqa: F401 (the first is for old pickles)
from .algorithms.identification import identify
from .algorithms.inversion import invert_cochleagram
from .algorithms.pursuit import matching_pursuit
from .bank import Gammachirp, Gammatone
from .core.events import Events
from .layers.analysis import Analysis
from .layers.auditory_loss import AuditoryLoss
from .layers.cepstrum import Cepstrum
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.detach import detached
from .layers.ear import Ear
from .layers.equalizer import Equalizer
from .layers.gammatonegram import Gammatonegram
from .layers.haircell import HairCell
from .layers.hearing_loss import HearingLoss
from .layers.inverse import InverseAnalysis
from .layers.loading import load
from .layers.loss import CochleagramLoss
from .layers.onsets import Onsets
from .layers.spectrogram import GammatoneSpectrogram
from .layers.synthesis import Synthesis

__version__ = "0.2.0"

__all__ = [
    "PCEN",
    "Analysis",
    "AuditoryLoss",
    "Cepstrum",
    "Cochleagram",
    "CochleagramLoss",
    "Ear",
    "Equalizer",
    "Events",
    "Gammachirp",
    "Gammatone",
    "GammatoneSpectrogram",
    "Gammatonegram",
    "HairCell",
    "HearingLoss",
    "InverseAnalysis",
    "Onsets",
    "Synthesis",
    "detached",
    "identify",
    "invert_cochleagram",
    "io",
    "load",
    "losses",
    "matching_pursuit",
    "metrics",
    "presets",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "export", "training"):  # These load Matplotlib, ONNX or Lightning, so they wait until used.
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
