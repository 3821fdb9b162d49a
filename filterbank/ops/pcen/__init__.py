"""Per-channel energy normalisation of ``(B, C, F)`` energies. ``values`` has rows of smoothing, alpha, delta and root.

The smoother keeps ``total[t] = (1 - smoothing) * total[t - 1] + E[t]``, and divides it by its weights' sum so far.
A stream passes on ``carry``, the last total, and ``seen``, the number of frames behind it.
"""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from . import op, reference

MIN_SMOOTHING = 1e-4
ENGINES = {
    "auto": Engine(("triton", "cpu")),
    "cpu": Engine(("cpu",)),
    "triton": Engine(("triton",)),
    "reference": Engine(()),
}


def normalise(energy: Tensor, values: Tensor, eps: float, engine: str) -> Tensor:
    """The result for whole signals."""
    if not torch.jit.is_scripting() and not modes.portable():
        return step(energy, values, eps, engine, carry=None, seen=0)[0]
    return reference.normalise(energy, values, eps, carry=None, seen=0, frames=1_000_000_000)[0]


def step(
    energy: Tensor, values: Tensor, eps: float, engine: str, *, carry: Tensor | None, seen: int
) -> tuple[Tensor, Tensor]:
    """The result and, if there was a carry before the first frame, the carry after the last."""
    backend = choice.choose(ENGINES, engine, op.load, energy)
    training = modes.wants_grad(energy, values) or (carry is not None and modes.wants_grad(carry))
    if backend == "reference" or not energy.numel() or modes.transformed() or (training and carry is not None):
        return reference.normalise(energy, values, eps, carry=carry, seen=seen, frames=energy.size(2))
    if training:
        out = op.pcen_train(energy, values, eps, backend)
        return out, out.new_empty(0)
    return op.pcen(energy, values, eps, carry, seen, backend)
