"""The GPU's recursion, under the looser tolerances."""

from functools import partial

from . import triton
from .sections import FAST

supports, variant, check = triton.supports, triton.variant, partial(triton.check, accuracy=FAST)
energy, input_gradient = partial(triton.energy, accuracy=FAST), partial(triton.input_gradient, accuracy=FAST)
