"""A small kernel, to find out whether Numba can compile and run on this machine at all."""

import numba
import numpy as np
from numpy import ndarray

from .runtime import kernel
from .simd import LANES, aligned, load, pointer, splat, store


@kernel
def _doubled(values: ndarray) -> None:
    store(pointer(values, 0), 0, load(pointer(values, 0), 0) * splat(2.0))


def passes() -> bool:
    if vars(numba.config).get("DISABLE_JIT"):
        return False
    (values := aligned(LANES)).fill(1)
    _doubled(values)
    return bool(np.all(values == 2))
