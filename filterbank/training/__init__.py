"""Lightning tasks, data modules and callbacks. This package and the training commands alone import Lightning."""

from .classify import Classify
from .folder import AudioFolder
from .labelled import LabelledFolder
from .reconstruct import FitBank
from .schedule import FreezeSchedule
from .synthetic import SyntheticEvents

__all__ = ["AudioFolder", "Classify", "FitBank", "FreezeSchedule", "LabelledFolder", "SyntheticEvents"]
