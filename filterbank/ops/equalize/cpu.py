"""A short chunk of a stream in one compiled call: direct convolution with the filter that each frame's gains make."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.rows import add_scaled, dot
from ...backends.cpu.runtime import array, empty, kernel

_LONG = 2**21  # Over this many samples x taps, the FFT is quicker.


class Step:
    """From a chunk, its gains, the history and the last two frames: the output, and the fields of the next state."""

    def __init__(self, bands: Tensor, hop: int) -> None:
        self.bands, self.hop = array(bands), hop

    def takes(self, chunk: Tensor) -> bool:
        return 0 < chunk.numel() * self.bands.shape[1] <= _LONG

    def __call__(
        self, chunk: Tensor, gains: Tensor, past: Tensor, held: Tensor, after: tuple[int, int], count: int, start: int,
        place: int,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        """Output 0 of ``count`` sees the history from ``start``, and is ``place`` samples after the older frame."""
        x, frames = np.concatenate((past.numpy(), chunk.numpy()), -1), np.concatenate((held.numpy(), gains.numpy()), -1)
        out, rows = empty((*x.shape[:-1], count)), x.size // x.shape[-1]
        _equalize(out.ravel(), x.reshape(rows, -1), frames.ravel(), self.bands, self.hop, start, place)
        return tuple(
            map(torch.from_numpy, (out, x[..., chunk.shape[-1] :], frames[..., -2:], np.array(after, np.float32)))
        )


@kernel
def _equalize(out: ndarray, x: ndarray, gains: ndarray, bands: ndarray, hop: int, start: int, place: int) -> None:
    """``out`` and ``gains`` are flat."""
    (filters, width), count = bands.shape, len(out) // len(x)
    frames, taps = len(gains) // len(x) // filters, np.empty((2, width), np.float32)
    for row in range(len(x)):
        for frame in range(place // hop, (place + count - 1) // hop + 2 if count else 0):
            newer, older = taps[frame % 2], taps[1 - frame % 2]
            newer[:] = 0
            for c in range(filters):
                add_scaled(newer, gains[(row * filters + c) * frames + frame], bands[c])
            begin = (frame - 1) * hop - place
            for t in range(max(begin, 0), min(begin + hop, count)):  # The bands are symmetric.
                seen, share = x[row, start + t : start + t + width], np.float32((t - begin + 1) / hop)
                out[row * count + t] = (1 - share) * dot(older, seen) + share * dot(newer, seen)
