"""A stream of frames: their energies, and then perhaps PCEN."""

from typing import Any, NamedTuple

from torch import Tensor, from_numpy

from ..core import streams
from ..ops import energy, pcen
from .streaming import accepted

_record: Any = tuple.__new__  # as calling the class, in a third of the time


class State(NamedTuple):
    """The states of the two stages. The second is ``None`` without PCEN."""

    energy: Any
    pcen: Any

    def detach(self) -> "State":
        return streams.detach(self)


class Stages:
    """Steps both.

    Where both are compiled, most of a short chunk's time would go on checking the state and turning it into arrays. So
    the arrays behind the last state are kept, for the usual case that it is the one that comes back.
    """

    def __init__(self, first: Any, second: pcen.Stream | None) -> None:
        self.first, self.second = first, second
        self.steps: Any = getattr(first, "compiled", None), second and second.compiled
        self.last: tuple[Any, ...] | None = None

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        last, (frames, compress) = self.last, self.steps
        if last and last[0] is state and not chunk.requires_grad:
            _, leading, history, carried, position, sums = last
            samples, (seen, mark) = chunk.numpy(), position.tolist()
            if frames.takes(samples.size) and samples.shape[:-1] == leading:
                out, history, carried, position = frames.on_arrays(samples, history, carried if mark else None, seen)
                sums = compress and compress.in_place(out, sums)
                heard = _record(energy.State, (from_numpy(history), from_numpy(carried), from_numpy(position)))
                state = _record(State, (heard, compress and _record(pcen.State, (from_numpy(sums),))))
                self.last = state, leading, history, carried, position, sums
                return from_numpy(out), state
        return self._checked_step(chunk, state)

    def _checked_step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        smoothed: Any
        heard, smoothed = accepted(state, State) or (None, None)
        out, after = self.first.step(chunk, heard)
        if self.second is not None:
            out, smoothed = self.second.step(out, smoothed, self.first.counted(heard, out))
        state, (frames, compress) = State(after, smoothed), self.steps
        if frames and (compress or not self.second) and not out.requires_grad and not after.history.requires_grad:
            arrays = *(part.numpy() for part in after), compress and smoothed.sums.numpy()
            self.last = state, tuple(chunk.shape[:-1]), *arrays
        return out, state
