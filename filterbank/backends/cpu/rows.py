"""Loops over one row of numbers, written so that they vectorise inside the kernels that use them."""

import numpy as np
from numpy import ndarray

from .runtime import inline


@inline
def add_scaled(out: ndarray, scale: float, values: ndarray) -> None:
    for index in range(len(out)):
        out[index] += scale * values[index]


@inline
def dot(a: ndarray, b: ndarray) -> float:
    total = a.dtype.type(0)
    for index in range(len(a)):
        total += a[index] * b[index]
    return total


@inline
def largest(bits: ndarray) -> np.int32:
    """The bit pattern of the largest magnitude. Floats order as their bits do, and integer maxima vectorise."""
    best = np.int32(0)
    for index in range(len(bits)):
        best = max(best, np.int32(bits[index] & 0x7FFFFFFF))
    return best
