"""PCEN of a stream. Its memory never ends, so the state is the smoother's own and not a history."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...backends import modes
from ...core import streams
from . import op, reference


class State(NamedTuple):
    """The smoother's weighted totals, stacked on the sums of their weights: ``(2, ..., C)``."""

    sums: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


class Stream:
    """Normalises ``(..., C, m)`` frames. With ``reused``, the values need no gradient, and the step may be compiled."""

    def __init__(self, values: Tensor, eps: float, engine: str, reused: bool) -> None:
        self.values, self.eps, self.compiled = values, eps, None
        if reused and op.DISPATCH.choose(engine, values) == "cpu":
            from .cpu import Step

            self.compiled = Step(values, eps)

    def step(self, energy: Tensor, state: State | None, counted: Tensor | None = None) -> tuple[Tensor, State]:
        """``counted`` is 0 for each frame that the smoother is to pass over. After a NaN, a band starts from rest."""
        before = energy.new_zeros(2, *energy.shape[:-1]) if state is None else state.sums
        if before.shape[-1] != energy.shape[-2]:
            raise ValueError(
                f"the state is from a stream of {before.size(-1)} filters, and this layer has {energy.size(-2)}; "
                "keep one state per layer and stream"
            )
        if self.compiled and before.dtype is energy.dtype and not modes.wants_grad(energy, before):
            out, after = self.compiled(energy, before)
            return out, State(after)
        fed, before = torch.stack([energy, torch.ones_like(energy)]), before.to(energy.dtype, copy=True)
        sums = reference.smoothed(fed if counted is None else fed * counted, self.values, energy.size(-1), before)
        out = reference.compressed(energy, sums[0] / sums[1].clamp(min=1), self.values, self.eps)
        last = sums[..., -1] if energy.size(-1) else before
        return out, State(torch.where(last[0] < torch.inf, last, 0.0))
