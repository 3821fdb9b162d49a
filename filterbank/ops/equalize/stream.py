"""The equalizer on a stream. A sample comes out once both it and the frame of its hop are in."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import choice, modes
from ...core import streams
from ..convolve.fft import stretch
from .whole import equalize


class State(NamedTuple):
    """Where an equalizer's stream has got to.

    Attributes:
        history: The last samples.
        gains: The last two frames, ``(..., C, 2)``.
        position: On the CPU, the samples and the frames so far, counted from the hop of the last frame.
    """

    history: Tensor
    gains: Tensor
    position: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


def position_after(samples: int, frames: int, hop: int) -> tuple[int, int]:
    """Counts that stay small enough for float32, however long the stream."""
    return (samples - (frames - 1) * hop, 1) if frames else (samples, 0)


class Stream:
    """Applies ``(..., C, m)`` gains to ``(..., n)`` chunks.

    With ``reused``, the bands will serve many chunks and need no gradient, so a compiled step is worth preparing.
    """

    def __init__(self, bands: Tensor, hop: int, engine: str, reused: bool) -> None:
        self.bands, self.hop, self.engine, self.compiled = bands, hop, engine, None
        if reused and engine == "auto" and bands.dtype == torch.float32 and choice.has_kernels():
            from .cpu import Step

            self.compiled = Step(bands, hop)

    def step(self, chunk: Tensor, gains: Tensor, state: State | None) -> tuple[Tensor, State]:
        hop, (filters, width), length = self.hop, self.bands.shape, chunk.size(-1)
        past = streams.history(state and state.history, chunk, width - 1 + hop)
        held = gains.new_zeros(*gains.shape[:-1], 2) if state is None else state.gains
        if held.shape[-2] != filters:
            raise ValueError(f"the state is from a stream of {held.size(-2)} filters, and this layer has {filters}")
        if state and modes.portable():
            return self._recorded(chunk, gains, state)
        seen, given = (0, 0) if state is None else map(int, state.position.tolist())
        samples, frames = seen + length, given + gains.size(-1)
        if not samples // hop <= frames <= -(-samples // hop):
            raise ValueError(
                f"for audio of shape {list(chunk.shape)} at a hop of {hop}, gains must have shape "
                f"{[*gains.shape[:-1], max(samples // hop - given, 0)]}, got {list(gains.shape)}; a cochleagram with "
                "that hop_length, and without center or align, has such frames"
            )
        done, ready, after = min(seen, given * hop), min(samples, frames * hop), position_after(samples, frames, hop)
        held = gains[..., [0, 0]] if frames and not given else held.to(gains.dtype)  # The first holds from the start.
        if self.compiled and self.compiled.takes(chunk) and not modes.wants_grad(chunk, gains, past, held):
            where = ready - done, done - seen + hop, done - (given - 1) * hop
            out, *rest = self.compiled(chunk, gains, past, held, after, *where)
            return out, State(*rest)
        (joined, history), known, begin = streams.joined(past, chunk), torch.cat([held, gains], -1), done // hop * hop
        used = known[..., done // hop + 1 - given :].reshape(chunk.shape[:-1].numel(), filters, -1)
        rows = stretch(joined, begin - seen + hop, width - 1 + (used.size(2) - 1) * hop).reshape(len(used), -1)
        out = equalize(rows, used, self.bands, hop, self.engine)[:, done - begin : ready - begin]
        position = torch.tensor(after, dtype=torch.float32, device="cpu")
        return out.reshape(*chunk.shape[:-1], ready - done), State(history, known[..., -2:].clone(), position)

    def _recorded(self, chunk: Tensor, gains: Tensor, state: State) -> tuple[Tensor, State]:
        """Whole hops, in fixed shapes. Each is convolved directly with the filters of the frames at its two ends."""
        hop, width, count = self.hop, self.bands.size(1), gains.size(-1)
        streams.check_whole_hops(chunk.size(-1), hop)
        joined, history = streams.joined(state.history, chunk)
        known = torch.cat([torch.where(state.position[1:] > 0, state.gains[..., 1:], gains[..., :1]), gains], -1)
        taps, rows = known.mT @ self.bands, joined[..., hop:]
        if count > 1:
            taps = torch.stack([taps[..., :-1, :], taps[..., 1:, :]], -2)
            rows = rows.index_select(-1, (torch.arange(count)[:, None] * hop + torch.arange(width - 1 + hop)).flatten())
        rows = rows.reshape(1, -1, width - 1 + hop)
        both = functional.conv1d(rows, taps.reshape(-1, 1, width), groups=rows.size(1)).view(-1, 2, hop)
        ramp = torch.arange(1, hop + 1) / hop
        out = (both * torch.stack([1 - ramp, ramp])).sum(1).view(chunk.shape)
        return out, State(history, known[..., -2:], state.position.clamp(1, 1) * torch.tensor([hop, 1.0]))
