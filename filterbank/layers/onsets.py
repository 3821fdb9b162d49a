"""Where the level in each band begins to rise."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends import cache
from ..core import checks, streams
from ..ops import convolve
from .base import as_rows
from .file import Saveable
from .streaming import accepted

_CELLS = 10


class Onsets(Saveable):
    """The edge detector of Fishbach, Nelken and Yeshurun (2001), as Eelbrain's ``edge_detector`` has it.

    It takes ``(..., C, frames)`` to the same shape. Each band is delayed and smoothed by ten cells, with time constants
    from 3 to 5 ms. The quick cells excite and the slow ones inhibit, and whatever is negative is dropped.

    Args:
        c: The level at which the cells saturate, in the frames' unit. With 0 they do not.
        offset: Find where the level falls instead.
        frame_rate: That of the input. Under 1,000, the input is taken to run straight from each frame to the next.

    >>> step = (torch.arange(100.0) >= 30).float()[None]
    >>> Onsets()(step).argmax().item(), Onsets(offset=True)(step)[0, :45].max().item() < 1e-6
    (37, True)
    """

    _taps: list[float]

    def __init__(self, c: float = 0, *, offset: bool = False, frame_rate: float = 1000) -> None:
        super().__init__()
        self.c, self.offset = checks.number("c", c), checks.flag("offset", offset)
        self.frame_rate = checks.number("frame_rate", frame_rate, 0)
        if self.c < 0 or self.frame_rate > 10**6:
            raise ValueError(f"c must not be negative, nor frame_rate over 1,000,000; got {c:g} and {frame_rate:g}")
        balance = np.diff(np.exp(-((np.arange(_CELLS + 1) - 5) ** 2) / 8)) * (-1 if self.offset else 1)
        self._taps = np.hstack([balance[:, None], _responses(self.frame_rate)]).ravel().tolist()

    def forward(self, frames: Tensor) -> Tensor:
        """``(..., C, frames)`` levels, such as those of ``presets.eelbrain``, to their edges."""
        checks.signal("frames", frames)
        rows = as_rows(frames, 1).to(torch.promote_types(frames.dtype, torch.float32))
        return self._edges(rows, 0).reshape(frames.shape).to(frames.dtype)

    def step(self, chunk: Tensor, state: convolve.State | None = None) -> tuple[Tensor, convolve.State]:
        """Take the next ``(..., C, n)`` frames of a stream. Returns their edges, and the next state."""
        checks.signal("chunk", chunk)
        past, memory = accepted(state, convolve.State), len(self._taps) // _CELLS - 2
        working = chunk.to(torch.promote_types(chunk.dtype, torch.float32))
        joined, history = streams.joined(streams.history(past and past.history, working, memory), working)
        return self._edges(as_rows(joined, 1), memory).reshape(chunk.shape).to(chunk.dtype), convolve.State(history)

    def arguments(self) -> dict[str, Any]:
        return {"c": self.c, "offset": self.offset, "frame_rate": self.frame_rate}

    def _edges(self, rows: Tensor, start: int) -> Tensor:
        table = cache.listed(rows, self._taps).view(10, -1)  # Each cell's weight, and then its response.
        span = convolve.Span(start, rows.size(1) - start, False)
        cells = convolve.convolve(rows[:, None], table[:, 1:], span, "auto").relu()
        cells = torch.tanh(cells / (2 * self.c)) if self.c > 0 else cells
        return (cells * table[:, :1]).sum(1).relu()


def _responses(frame_rate: float) -> np.ndarray:
    """``(cells, K)``. The model defines them at every millisecond, for 40 ms."""
    constants, apart = np.linspace(3, 5, _CELLS)[:, None], 1000 / frame_rate
    lags = np.arange(math.ceil(39 / apart) + 1) * apart

    def at(ms: np.ndarray) -> np.ndarray:
        return ms / constants**2 * np.exp(-ms / constants)

    whole = at(np.arange(40))
    if apart < 1:
        return at(lags) * (whole.sum(1) / at(lags).sum(1))[:, None]
    return whole @ (1 - np.abs(np.arange(40)[:, None] - lags) / apart).clip(min=0)
