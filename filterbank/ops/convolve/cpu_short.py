"""Direct float32 convolution for a few output samples, as in streaming, where an FFT would span the whole kernel."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.rows import largest
from ...backends.cpu.runtime import array, empty, kernel
from ...backends.cpu.simd import LANES, load, pointer, splat, store
from .cpu import gradients
from .reference import Span

__all__ = ["Taps", "convolve", "convolve_rows", "gradients", "room", "supports"]

MOST_SAMPLES = 512  # Beyond this many, over all items, the FFT is quicker.
_TILE = 10 * LANES
_MARGIN = 4 * LANES  # zeros at each end of a filter's taps


class Taps:
    """Real taps between margins, and where each filter ends. Most are far shorter than ``K``."""

    def __init__(self, taps: Tensor) -> None:
        self.padded, self.ends = empty((len(taps), taps.size(1) + 2 * _MARGIN)), empty(len(taps), np.int64)
        _trim(self.padded, self.ends, array(taps))


@kernel
def _trim(padded: ndarray, ends: ndarray, taps: ndarray) -> None:
    """A filter ends where it stays under 2^-21 of its peak. Nothing past its second margin is filled, or ever read."""
    for c in range(len(taps)):
        bits, end = taps[c].view(np.int32), taps.shape[1]
        floor = largest(bits) - (21 << 23)
        while end > 32 and largest(bits[end - 32 : end]) <= floor:
            end -= 32
        row, source, ends[c] = pointer(padded, c * padded.shape[1]), pointer(taps, c * taps.shape[1]), end
        for k in range(_MARGIN):
            row[k] = row[_MARGIN + end + k] = 0
        for k in range(end):
            row[_MARGIN + k] = source[k]


def room(start: int, length: int) -> int:
    """Floats of scratch, which must start as zeros, for :func:`convolve_rows`."""
    return start + length + 4 * _TILE


@kernel
def convolve_rows(out: ndarray, x: ndarray, taps: ndarray, ends: ndarray, start: int, scratch: ndarray) -> None:
    """Add ten vectors of output at a time. Two loads of the input each meet five taps, a vector's length apart."""
    length, result = out.shape[2], pointer(scratch, 0)
    signal = pointer(scratch, 2 * _TILE + start)  # At the first output's own sample.
    for item in range(len(x)):
        for c in range(len(taps)):
            h, end = pointer(taps, c * taps.shape[1] + _MARGIN), ends[c]
            if x.shape[1] > 1 or c == 0:
                row = pointer(x, (item * x.shape[1] + (c if x.shape[1] > 1 else 0)) * x.shape[2] + start)
                for i in range(-min(start, end) if x.shape[1] > 1 else -start, length):
                    signal[i] = row[i]
            target = pointer(out, (item * out.shape[1] + (c if out.shape[1] > 1 else 0)) * length)
            for t in range(0, length, _TILE):
                y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = y8 = y9 = splat(0.0)
                for k in range(-_MARGIN, min(end, start + t + _TILE)):
                    u, v = load(signal, t - k), load(signal, t - k + 5 * LANES)
                    y0, y5 = y0 + u * splat(h[k]), y5 + v * splat(h[k])
                    y1, y6 = y1 + u * splat(h[k + LANES]), y6 + v * splat(h[k + LANES])
                    y2, y7 = y2 + u * splat(h[k + 2 * LANES]), y7 + v * splat(h[k + 2 * LANES])
                    y3, y8 = y3 + u * splat(h[k + 3 * LANES]), y8 + v * splat(h[k + 3 * LANES])
                    y4, y9 = y4 + u * splat(h[k + 4 * LANES]), y9 + v * splat(h[k + 4 * LANES])
                for index, y in enumerate((y0, y1, y2, y3, y4, y5, y6, y7, y8, y9)):
                    store(result, index * LANES, y)
                for i in range(min(length - t, _TILE)):
                    target[t + i] += result[i]


def supports(x: Tensor, taps: Tensor, span: Span) -> bool:
    """Real taps, and a few samples from inside the input."""
    inside = span.start > 0 and span.start + span.length <= x.size(2)
    return taps.dtype == torch.float32 and inside and x.size(0) * span.length <= MOST_SAMPLES


def convolve(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    start, length, summed = span
    out = np.zeros((len(x), 1 if summed else len(taps), length), np.float32)
    trimmed = Taps(taps)
    convolve_rows(out, array(x), trimmed.padded, trimmed.ends, start, np.zeros(room(start, length), np.float32))
    return torch.from_numpy(out)


class Step:
    """A stream's next chunk, and its next history. Complex taps are taken as twice as many real ones.

    A history with a row for each filter is too large to copy for every chunk. So it is a view of a buffer with room
    after it, and the newest one, if it comes back, has the chunk appended there. No earlier view reaches that far.
    """

    def __init__(self, taps: Tensor, summed: bool) -> None:
        self.taps = Taps(torch.cat([taps.real, taps.imag]) if taps.is_complex() else taps)
        self.filters, self.complex, self.summed = len(taps), taps.is_complex(), summed
        self.newest: dict[int, tuple[Tensor, ndarray, int]] = {}  # by id: that history, its buffer and where it ends

    def takes(self, chunk: Tensor) -> bool:
        return 0 < chunk.numel() <= MOST_SAMPLES * (self.filters if self.summed else 1)

    def __call__(self, chunk: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        memory, length = past.shape[-1], chunk.shape[-1]
        joined, start = self._joined(past, chunk, memory, length)
        rows = joined.reshape(-1, self.filters if self.summed else 1, joined.shape[-1])
        out = np.zeros((len(rows), 1 if self.summed else len(self.taps.ends), length), np.float32)
        convolve_rows(out, rows, self.taps.padded, self.taps.ends, start, np.zeros(room(start, length), np.float32))
        if self.complex:
            out = out[:, : self.filters] + np.complex64(1j) * out[:, self.filters :]
        shape = (*joined.shape[:-2], length) if self.summed else (*joined.shape[:-1], self.filters, length)
        history = torch.from_numpy(joined[..., start + length - memory : start + length])
        if self.summed:
            self.newest = {id(history): (history, joined, start + length)}
        return torch.from_numpy(out.reshape(shape)), history

    def _joined(self, past: Tensor, chunk: Tensor, memory: int, length: int) -> tuple[ndarray, int]:
        """A buffer in which the chunk follows the history, and where the chunk starts."""
        if not self.summed:
            return np.concatenate((past.numpy(), chunk.numpy()), -1), memory
        _, buffer, start = self.newest.pop(id(past), (None, None, 0))
        if buffer is None or start + length > buffer.shape[-1]:
            spare = length if buffer is None else max(length, memory)  # Streams that take turns would never use more.
            buffer, start = empty((*past.shape[:-1], memory + spare)), memory
            buffer[..., :memory], buffer[..., memory + length :] = past.numpy(), 0
        buffer[..., start : start + length] = chunk.numpy()
        return buffer, start
