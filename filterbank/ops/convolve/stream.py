"""Convolution of a stream, a chunk at a time."""

from typing import NamedTuple

from torch import Tensor

from ...backends import modes
from ...core import streams
from . import op
from .reference import Span
from .whole import convolve


class State(NamedTuple):
    """The last ``K - 1`` samples of the input."""

    history: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


class Stream:
    """Filters ``(..., n)`` chunks into bands; or, if ``summed``, ``(..., C, n)`` chunks into their sum.

    With ``reused``, the taps will serve many chunks and need no gradient, so a compiled step is worth preparing.
    """

    def __init__(self, taps: Tensor, summed: bool, engine: str, reused: bool) -> None:
        self.taps, self.summed, self.engine, self.compiled = taps, summed, engine, None
        if reused and op.DISPATCH.choose(engine, taps.real[None, :1], taps.real, Span(1, 0, summed)) == "cpu_short":
            from .cpu_short import Step

            self.compiled = Step(taps, summed)

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        (filters, width), length = self.taps.shape, chunk.size(-1)
        past = streams.history(state and state.history, chunk, width - 1)
        if self.compiled and self.compiled.takes(chunk) and not modes.wants_grad(chunk, past):
            out, history = self.compiled(chunk, past)
            return out, State(history)
        joined, history = streams.joined(past, chunk)
        leading, inputs = (chunk.shape[:-2], filters) if self.summed else (chunk.shape[:-1], 1)
        rows = joined.reshape(leading.numel(), inputs, joined.size(-1))
        out = convolve(rows, self.taps, Span(width - 1, length, self.summed), self.engine)
        return out.reshape(*leading, *[filters] * (not self.summed), length), State(history)
