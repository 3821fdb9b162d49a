"""The bank: bounded leaf parameters in, a recipe for taps out."""

from .gammatone import Gammatone, check_bank
from .quantities import QUANTITIES

__all__ = ["QUANTITIES", "Gammatone", "check_bank"]
