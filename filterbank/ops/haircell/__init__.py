"""Half-wave rectification of ``(B, T)`` rows, a low-pass from rest, and every ``stride``-th sample from ``first``."""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from . import op, reference
from .lowpass import Lowpass, butterworth

__all__ = ["Lowpass", "butterworth", "transduce"]

ENGINES = {"auto": Engine(("cpu",)), "reference": Engine(())}


def transduce(x: Tensor, lowpass: Lowpass, first: int, stride: int, engine: str) -> Tensor:
    """``(B, ceil((T - first) / stride))``."""
    if not torch.jit.is_scripting() and not modes.portable():
        backend = choice.choose(ENGINES, engine, op.load, x)
        if backend == "reference" or modes.transformed() or not x.numel():
            return reference.by_engine(x, lowpass, first, stride)
        return op.haircell(x, lowpass.sections, first, stride, backend)
    return reference.transduce(x, lowpass, first, stride)
