"""Strided filtering of a stream, a chunk at a time."""

from typing import NamedTuple

from torch import Tensor

from ...backends import modes
from ...core import streams
from .. import convolve
from .whole import analyse, synthesise


class State(NamedTuple):
    """The last ``K - 1`` samples; and, on the CPU, how many are to come before the next output."""

    history: Tensor
    skip: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


class AnalysisStream(NamedTuple):
    """Filters ``(..., n)`` chunks of any length into bands."""

    taps: Tensor
    stride: int
    engine: str

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        memory, length = self.taps.size(1) - 1, chunk.size(-1)
        joined, history = streams.joined(streams.history(state and state.history, chunk, memory), chunk)
        skip, after = streams.skipped(state and state.skip, length, self.stride, modes.portable())
        rows = joined.reshape(chunk.shape[:-1].numel(), memory + length)
        out = analyse(rows, self.taps, memory + skip, 0, self.stride, self.engine)
        return out.reshape(*chunk.shape[:-1], *out.shape[1:]), State(history, after)


class SynthesisStream(NamedTuple):
    """Turns ``(..., C, n)`` chunks into ``n stride`` samples of audio."""

    taps: Tensor
    stride: int
    engine: str

    def step(self, chunk: Tensor, state: convolve.State | None) -> tuple[Tensor, convolve.State]:
        memory, length = (self.taps.size(1) - 1) // self.stride, chunk.size(-1) * self.stride
        joined, history = streams.joined(streams.history(state and state.history, chunk, memory), chunk)
        rows = joined.reshape(chunk.shape[:-2].numel(), *joined.shape[-2:])
        out = synthesise(rows, self.taps, memory * self.stride, length, self.stride, self.engine)
        return out.reshape(*chunk.shape[:-2], length), convolve.State(history)
