"""A stream of frames in fixed shapes and matrix products, for filters that will not change. This is what is exported.

With the carrier folded into its poles, a filter's cascade does not depend on time. A block of samples is then one
product: from the samples and the states before them, to the outputs and the states after. Where the layer would not
run a cascade, the samples' history is convolved with the taps instead.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...core import gammatone, streams
from .. import taps
from . import op
from .framing import Framing, window
from .stream import Stream

_BLOCK = 64  # samples at most, where the hop has a divisor that is not much less
_TINY, _HUGE = 1e-18, 1e18


class State(NamedTuple):
    """All zeros at rest.

    Attributes:
        memory: The cascades' states, ``(C, rows, 2 M)``; or else the last samples, ``(rows, K - 1)``.
        open: The sums so far of the frames that have not ended, ``(C, rows, R - 1)``.
        early: How many of the lead-in frames have come out, or ``None`` if the framing has none.
    """

    memory: Tensor
    open: Tensor
    early: Tensor | None


class FixedStream:
    """Gives one frame for each hop.

    Where frames end after their hop, ``lead`` frames come before the first real one.
    """

    def __init__(self, stream: Stream) -> None:
        recipe, framing, engine = taps.normalised(stream.recipe, "auto"), stream.framing, stream.engine
        self.hop, self.filters, self.lead = framing.hop, len(recipe.filters.order), (framing.end - 1) // framing.hop
        self.windows, self.cascade = _windows(framing, self.lead), None
        if accuracy := op.cpu_accuracy(op.DISPATCH.supporting(engine, recipe.filters.order.float(), recipe, framing)):
            from .cpu.cascades import cascades

            if (found := cascades(recipe, framing, accuracy)) is not None:
                size = max(n for n in range(1, _BLOCK + 1) if self.hop % n == 0)
                self.cascade = _Blocks(*found, size if size >= 8 else self.hop)
        if self.cascade is None:
            longest = max(gammatone.ends(recipe.filters, recipe.size))
            parts = taps.reference.parts(recipe, True)[..., :longest]
            self.taps = parts.transpose(0, 1).flip(2).reshape(-1, 1, longest).float()

    def counted(self, state: State | None, frames: Tensor) -> Tensor | None:
        """0 for each of a chunk's frames that is part of the lead-in, and 1 for the others."""
        if not self.lead:
            return None
        before = frames.new_zeros(1) if state is None else state.early
        return (torch.arange(frames.size(-1), dtype=frames.dtype) + before >= self.lead).to(frames.dtype)  # type: ignore[operator]

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        streams.check_whole_hops(chunk.size(-1), self.hop)
        rows, count, reach = chunk.reshape(-1, chunk.size(-1)), chunk.size(-1) // self.hop, self.windows.size(2)
        if state is None:
            shape = (
                (self.filters, len(rows), self.cascade.states) if self.cascade else (len(rows), self.taps.size(2) - 1)
            )
            state = State(rows.new_zeros(shape), rows.new_zeros(self.filters, len(rows), reach - 1), rows.new_zeros(1))
        if self.cascade:
            parts, memory = self.cascade(rows, state.memory)
        else:
            joined, memory = streams.joined(state.memory, rows)
            parts = functional.conv1d(joined[:, None], self.taps).unflatten(1, (-1, 2)).permute(1, 0, 3, 2)
        sums = (parts * parts).reshape(self.filters, -1, 2 * self.hop) @ self.windows
        if count > 1:  # Each hop's sums go to the frames from its own on, which is a sum along diagonals.
            skewed = functional.pad(sums.view(self.filters, len(rows), count, reach), (0, count)).flatten(2)
            sums = skewed[..., :-count].unflatten(2, (count, -1)).sum(2)
        frames, rest = (sums + functional.pad(state.open, (0, count))).split([count, reach - 1], 2)
        early = (state.early + count).clamp(max=self.lead) if self.lead and state.early is not None else None
        return frames.transpose(0, 1).reshape(*chunk.shape[:-1], self.filters, count), State(memory, rest, early)


class _Blocks:
    """From ``(rows, n)`` samples and the states: each output's real and imaginary part in turn, and the next states."""

    def __init__(self, poles: Tensor, weights: Tensor, size: int) -> None:
        sections, self.size, self.states = poles.size(1), size, 2 * poles.size(1)
        feed = 1 - poles.abs()  # Each section has a gain of 1 at the centre, so the states are on the input's scale.
        turn = poles[:, -1:] / poles[:, -1:].abs()
        advance = torch.diag_embed(poles) + torch.diag_embed(turn * feed[:, 1:], -1)
        weights = (weights / feed.cumprod(1))[:, None]
        # A column for each sample as an impulse, and then one for the real and the imaginary part of each state.
        units = torch.eye(sections, dtype=poles.dtype).repeat_interleave(2, 1) * torch.tensor([1, 1j]).repeat(sections)
        states, outputs = functional.pad(units, (size, 0)).repeat(len(poles), 1, 1), []
        for t in range(size):
            states = advance @ states
            states[:, 0, t] += feed[:, 0]
            outputs.append(weights @ states)
        matrix = torch.view_as_real(torch.cat([*outputs, states], 1).mT).flatten(2)
        self.across = [matrix[:, size:, 2 * size :]]  # the states' map over 1, 2, 4 and more blocks
        for _ in range(20):
            self.across.append(self.across[-1] @ self.across[-1])
        self.from_samples, self.from_states = _single(matrix[:, :size]), _single(matrix[:, size:])
        self.across = [_single(each) for each in self.across]

    def __call__(self, rows: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        filters, blocks, sizes = len(states), rows.size(1) // self.size, [2 * self.size, self.states]
        driven = rows.reshape(-1, self.size) @ self.from_samples
        if blocks > 1:  # The states before each block, by a scan that doubles its reach.
            added = driven.view(filters, len(rows), blocks, -1)[:, :, :-1, 2 * self.size :]
            states = torch.cat([states[:, :, None], added], 2)
            for power in range(math.ceil(math.log2(blocks))):
                states = (
                    states
                    + functional.pad(states[:, :, : -(2**power)], (0, 0, 2**power, 0)) @ self.across[power][:, None]
                )
            states = states.flatten(1, 2)
        parts, after = (driven + states @ self.from_states).split(sizes, 2)
        after = after.view(filters, len(rows), blocks, -1)[:, :, -1] if blocks > 1 else after
        # A NaN would stay for good, and denormal numbers would make silence slow.
        return parts, torch.where((after.abs() > _TINY) & (after.abs() < _HUGE), after, 0.0)


def _single(matrix: Tensor) -> Tensor:
    return torch.where(matrix.abs() > _TINY, matrix, 0.0).float().contiguous()


def _windows(framing: Framing, lead: int) -> Tensor:
    """``(C or 1, 2 hop, R)``: the weight of each squared part of a hop in the frame that comes out ``r`` hops later."""
    hop, win, lags = framing.hop, framing.win, torch.tensor(framing.lags or [0])
    reach = max((win + int(lags.max()) + (lead + 1) * hop - framing.end - 1) // hop + 1, 2)
    starts = framing.end - win + (torch.arange(reach) - lead) * hop - lags[:, None, None]
    places = torch.arange(hop).repeat_interleave(2)[:, None] - starts
    return functional.pad(window(win, torch.empty(0, dtype=torch.float64)), (1, 1))[places.clamp(-1, win) + 1].float()
