"""Lightning tasks, data modules and callbacks. This package and the training commands alone import Lightning."""

import sys

from . import data
from .callbacks.schedule import FreezeSchedule
from .classify import Classify
from .data import AudioFolder, LabelledFolder, SyntheticEvents
from .reconstruct import FitBank
from .scoring import Metric
from .task import BankTask

# Stored configs and pickles name the data modules by these paths.
sys.modules.update({f"{__name__}.{name}": vars(data)[name] for name in ("corpus", "folder", "labelled", "synthetic")})
corpus = data.corpus

__all__ = [
    "AudioFolder",
    "BankTask",
    "Classify",
    "FitBank",
    "FreezeSchedule",
    "LabelledFolder",
    "Metric",
    "SyntheticEvents",
]
