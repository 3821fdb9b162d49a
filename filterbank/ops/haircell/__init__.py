"""Half-wave rectification of bands, a low-pass from rest, and every ``stride``-th sample from ``first``."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...backends import modes
from ...core import streams
from . import op, reference
from .lowpass import Lowpass, butterworth

__all__ = ["Lowpass", "State", "butterworth", "step", "transduce"]


class State(NamedTuple):
    """The samples that the low-pass remembers; and, on the CPU, how many are to come before the next output."""

    history: Tensor
    skip: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


def transduce(bands: Tensor, lowpass: Lowpass, first: int, stride: int, engine: str) -> Tensor:
    """``(..., ceil((T - first) / stride))``."""
    rows = bands.unsqueeze(0).flatten(0, -2).to(torch.promote_types(bands.dtype, torch.float32))
    out = _rows(rows, lowpass, first, stride, engine).to(bands.dtype)
    return out.reshape(list(bands.shape[:-1]) + list(out.shape[1:]))


def step(chunk: Tensor, state: State | None, lowpass: Lowpass, stride: int, engine: str) -> tuple[Tensor, State]:
    """The output for the next ``(..., n)`` samples of a stream."""
    joined, history = streams.joined(streams.history(state and state.history, chunk, lowpass.size), chunk)
    skip, after = streams.skipped(state and state.skip, chunk.size(-1), stride, modes.portable())
    return transduce(joined, lowpass, lowpass.size + skip, stride, engine), State(history, after)


def _rows(x: Tensor, lowpass: Lowpass, first: int, stride: int, engine: str) -> Tensor:
    if not torch.jit.is_scripting() and not modes.portable():
        backend = op.DISPATCH.choose(engine, x)
        if backend in ("reference", "transformed") or not x.numel():
            return reference.by_engine(x, lowpass, first, stride)
        return op.haircell(x, lowpass.sections, first, stride, backend)
    return reference.transduce(x, lowpass, first, stride)
