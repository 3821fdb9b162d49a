"""The frames of a stream, a chunk at a time. All that it remembers is the last window of samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...core import streams
from ..energy.framing import Framing
from .whole import energy


class State(NamedTuple):
    """The last samples; and, on the CPU, how many there have been."""

    history: Tensor
    position: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


class Stream(NamedTuple):
    """Frames of ``(..., n)`` chunks. ``framing`` is that of the whole stream, and its count is not read."""

    weights: Tensor
    framing: Framing

    def counted(self, state: State | None, frames: Tensor) -> None:
        """Every frame is a real one, unlike in :class:`FixedStream`."""

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        whole, seen = self.framing, 0 if state is None else int(state.position)
        done, after = whole.complete(seen), seen + chunk.size(-1)
        out, history = self.frames(chunk, state, whole.end + done * whole.hop - seen, whole.complete(after) - done)
        return out, State(history, torch.tensor(after, device="cpu"))

    def frames(self, chunk: Tensor, state: State | None, end: int, count: int) -> tuple[Tensor, Tensor]:
        """Those from the one that ends ``end`` samples into the chunk; and the next history."""
        win = self.framing.win
        joined, history = streams.joined(streams.history(state and state.history, chunk, win), chunk)
        out = energy(
            joined.reshape(-1, joined.size(-1)), self.weights, self.framing._replace(end=win + end, count=count)
        )
        return out.reshape(*chunk.shape[:-1], *out.shape[1:]), history


class FixedStream:
    """The same in fixed shapes, for export. It gives one frame for each hop.

    Where frames end after their hop, ``lead`` frames come before the first real one. ``position`` counts those.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream, self.hop = stream, stream.framing.hop
        self.lead = (stream.framing.end - 1) // self.hop

    def counted(self, state: State | None, frames: Tensor) -> Tensor:
        """0 for each of a chunk's frames that is part of the lead-in, and 1 for the others."""
        before = frames.new_zeros(1) if state is None else state.position
        return (torch.arange(frames.size(-1), dtype=frames.dtype) + before >= self.lead).to(frames.dtype)

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        streams.check_whole_hops(chunk.size(-1), self.hop)
        count, before = chunk.size(-1) // self.hop, chunk.new_zeros(1) if state is None else state.position
        out, history = self.stream.frames(chunk, state, self.stream.framing.end - self.lead * self.hop, count)
        return out, State(history, (before + count).clamp(max=self.lead))
