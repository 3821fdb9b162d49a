"""Which part of a convolution is wanted."""

from typing import NamedTuple


class Span(NamedTuple):
    """``length`` samples of the full convolution from ``start < K``, added over the filters if ``summed``."""

    start: int
    length: int
    summed: bool
