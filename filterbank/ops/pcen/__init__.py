"""Per-channel energy normalisation of ``(B, C, F)`` energies. ``values`` has rows of smoothing, alpha, delta and root.

The smoother keeps ``total[t] = (1 - smoothing) * total[t - 1] + E[t]``, and divides it by its weights' sum so far.
"""

import torch
from torch import Tensor

from ...backends import modes
from . import op, reference
from .stream import State, Stream

__all__ = ["MIN_SMOOTHING", "State", "Stream", "normalise"]

MIN_SMOOTHING = 1e-4


def normalise(energy: Tensor, values: Tensor, eps: float, engine: str) -> Tensor:
    """The result for whole signals."""
    if not torch.jit.is_scripting() and not modes.portable():
        backend = op.DISPATCH.choose(engine, energy)
        if backend in ("reference", "transformed") or not energy.numel():
            return reference.normalise(energy, values, eps, energy.size(2))
        return (op.pcen_train if modes.wants_grad(energy, values) else op.pcen)(energy, values, eps, backend)
    return reference.normalise(energy, values, eps, 1_000_000_000)
