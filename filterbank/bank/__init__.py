"""The banks: bounded leaf parameters in, a recipe for taps out."""

from .gammachirp import Gammachirp
from .gammatone import Gammatone, check_bank
from .quantities import QUANTITIES

__all__ = ["QUANTITIES", "Gammachirp", "Gammatone", "check_bank"]
