"""What a stream remembers."""

from typing import Any, NamedTuple

from torch import Tensor


class Carry(NamedTuple):
    """What one chunk hands to the next. Nothing in it is changed in place.

    Attributes:
        history: The last input samples, from which any back end can carry on, even with another bank.
        seen: Samples so far.
        smoothed: PCEN's running totals.
        shortcut: What a back end kept so as not to filter the history again, if it did.
    """

    history: Tensor
    seen: int
    smoothed: Tensor | None
    shortcut: Any


class Compressor(NamedTuple):
    """PCEN's rows of values, its ``eps`` and its engine."""

    values: Tensor
    eps: float
    engine: str
