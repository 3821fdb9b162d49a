"""Lightning tasks, data modules and callbacks. This package and the training commands alone import Lightning."""

from .folder import AudioFolder
from .reconstruct import FitBank
from .schedule import FreezeSchedule
from .synthetic import SyntheticEvents

__all__ = ["AudioFolder", "FitBank", "FreezeSchedule", "SyntheticEvents"]
