"""Reading a sequence at exact times, which need not be a whole number of samples apart.

Places are worked out in whole numbers, so they do not drift, whatever the type of the values.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core import streams


class Clock(NamedTuple):
    """Frame ``m`` spans ``span`` ticks from the tick ``first + m hop``. The values lie ``spacing`` ticks apart.

    Attributes:
        reach: How many values from the last one at or before a frame's start may count in it.
    """

    hop: int
    first: int
    span: float
    spacing: int
    reach: int


def exact(hop: float) -> Fraction:
    """The fraction that a float stands for, such as 735735 / 1000 samples at 29.97 frames a second."""
    return Fraction(hop).limit_denominator(10**6)


def centred(hop: Fraction, middle: float, span: float, spacing: int) -> Clock:
    """From lengths in samples. Frame 0 has its ``middle`` that far after value 0."""
    ticks = hop.denominator * math.ceil(1024 / hop.denominator)  # in a sample
    first = round((middle - span / 2) * ticks)
    return Clock(int(hop * ticks), first, span * ticks, spacing * ticks, math.ceil(span / spacing) + 1)


def places(clock: Clock, done: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For ``count`` frames after those ``done``: each one's first value, and by how many ticks it is early."""
    starts = torch.arange(count, dtype=torch.int64, device=device) * clock.hop + (done * clock.hop + clock.first)
    early = starts % clock.spacing
    return (starts - early) // clock.spacing, early


def shares(clock: Clock, early: Tensor, dtype: torch.dtype) -> Tensor:
    """``(count, reach)``: how far along its frame each of those values lies, held between 0 and 1."""
    ticks = torch.arange(clock.reach, dtype=torch.int64, device=early.device) * clock.spacing - early[:, None]
    return (ticks.to(dtype) / clock.span).clamp(0, 1)


def weighted(values: Tensor, first: Tensor, weights: Tensor) -> Tensor:
    """Each frame's mean of ``(..., n)`` values from its ``first``, under its row of weights. It suits a short reach."""
    weights = weights / weights.sum(1, keepdim=True)
    total = values.index_select(-1, first) * weights[:, 0]
    for k in range(1, weights.size(1)):
        total = torch.addcmul(total, values.index_select(-1, first + k), weights[:, k])
    return total


def runs(values: Tensor, first: Tensor, reach: int) -> Tensor:
    """``(..., count reach)``: the values from each of those places, end to end."""
    return values.index_select(-1, (first[:, None] + torch.arange(reach, device=first.device)).flatten())


class State(NamedTuple):
    """That of the values' source; their last few; and, on the CPU, how many there have been."""

    source: Any
    history: Tensor
    position: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


class Stream(NamedTuple):
    """Frames of a stream of values, which are zero before it starts.

    Attributes:
        source: From a chunk and a state to the next values and state, or ``None`` if the chunks are the values.
        read: From some values and the two results of :func:`places` among them, to the frames.
    """

    clock: Clock
    source: Callable[[Tensor, Any], tuple[Tensor, Any]] | None
    read: Callable[[Tensor, Tensor, Tensor], Tensor]

    def counted(self, state: State | None, frames: Tensor) -> None:
        """The frames that PCEN should skip: none."""

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        """The frames whose last value comes with this chunk."""
        values, after = self.source(chunk, state and state.source) if self.source else (chunk, None)
        seen, reach = 0 if state is None else int(state.position), self.clock.reach
        joined, history = streams.joined(streams.history(state and state.history, values, reach), values)
        done, ready = self._complete(seen), self._complete(seen + values.size(-1))
        first, early = places(self.clock, done, ready - done, values.device)
        position = torch.tensor(seen + values.size(-1), device="cpu")
        return self.read(joined, first + (reach - seen), early), State(after, history, position)

    def _complete(self, values: int) -> int:
        hop, first, _, spacing, reach = self.clock
        return max(-((first - (values - reach + 1) * spacing) // hop), 0) if values else 0
