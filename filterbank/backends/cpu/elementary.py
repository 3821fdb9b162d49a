"""Float32 logarithms and exponentials that vectorise, unlike the C library's."""

import math

import numpy as np
from numpy import float32, int32

from .runtime import inline

_ONE, _TWO, _LN2 = float32(1), float32(2), float32(math.log(2))
_ATANH = tuple(float32(2 / power) for power in (9, 7, 5, 3, 1))
_EXPM1 = tuple(float32(1 / math.factorial(power)) for power in range(7, 0, -1))
_ROOT_HALF = int(float32(math.sqrt(0.5)).view(int32))


@inline
def log(x: float32, less_one: float32) -> float32:
    """``log(x)``, given also ``x - 1``, which is used near 1."""
    bits = float32(x).view(int32)
    power = int32(int32(bits - _ROOT_HALF) >> 23)
    rest = less_one if power == 0 else int32(bits - int32(power << 23)).view(float32) - _ONE
    ratio, series = rest / (_TWO + rest), float32(0)
    for coefficient in _ATANH:
        series = series * (ratio * ratio) + coefficient
    return float32(power) * _LN2 + series * ratio if x > 0 else float32(np.nan)


@inline
def exp(x: float32) -> tuple[float32, float32]:
    """``exp(x)`` and ``exp(x) - 1``."""
    power = np.rint(min(max(x * (_ONE / _LN2), float32(-126)), float32(127)))
    rest, series = x - power * _LN2, float32(0)
    for coefficient in _EXPM1:
        series = (series + coefficient) * rest
    scale = int32(int32(int32(power) + 127) << 23).view(float32)
    value = scale * series + scale
    return value, series if power == 0 else value - _ONE
