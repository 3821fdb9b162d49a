"""What a stream remembers."""

from typing import Any, NamedTuple

from numpy import ndarray
from torch import Tensor


class Carry(NamedTuple):
    """What one chunk hands to the next. Nothing in it is changed in place.

    Attributes:
        history: The last input samples, from which any back end can carry on, even with another bank.
        seen: Samples so far; for an equalizer, samples and frames.
        smoothed: PCEN's running totals; for an equalizer, its last gains.
        shortcut: What a back end kept so as not to filter the history again, if it did. Only beside one may the
            others be NumPy arrays, which are quicker to make.
    """

    history: Tensor | ndarray
    seen: Any
    smoothed: Tensor | ndarray | None
    shortcut: Any


class Compressor(NamedTuple):
    """PCEN's rows of values, its ``eps`` and its engine."""

    values: Tensor
    eps: float
    engine: str
