"""Lightning tasks, data modules and callbacks. This package and the training commands alone import Lightning."""

from .classify import Classify
from .folder import AudioFolder
from .labelled import LabelledFolder
from .metrics import Metric
from .reconstruct import FitBank
from .schedule import FreezeSchedule
from .synthetic import SyntheticEvents
from .task import BankTask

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
