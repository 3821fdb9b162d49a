"""The CPU's recursion, under the looser tolerances."""

from functools import partial

from . import cpu
from .sections import FAST

supports = cpu.supports
energy, input_gradient = partial(cpu.energy, accuracy=FAST), partial(cpu.input_gradient, accuracy=FAST)
