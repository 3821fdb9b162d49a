"""Direct float32 convolution for a few output samples, as in streaming, where an FFT would span the whole kernel."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.rows import largest
from ...backends.cpu.runtime import array, kernel
from ...backends.cpu.simd import LANES, load, pointer, splat, store
from .cpu import gradients
from .span import Span

__all__ = ["convolve", "gradients", "supports"]

_TILE = 10 * LANES


@kernel
def _convolve(out: ndarray, x: ndarray, taps: ndarray, start: int, length: int, scratch: ndarray) -> None:
    """Ten vectors of output at a time. Two loads of the input each meet five taps, a vector's length apart."""
    width = taps.shape[1]
    signal, h, result = pointer(scratch[0], 0), pointer(scratch[1], _TILE), pointer(scratch[2], 0)
    origin = width + 2 * _TILE  # Where the first output's own sample lies in `signal`.
    for c in range(len(taps)):
        # Taps under 2^-23 of the filter's peak are lost in float32 rounding, and most filters are far shorter than K.
        bits, end, floor = taps[c].view(np.int32), 0, -(2**31)
        for first in range(0, width, 256):
            top = largest(bits[first : first + 256])
            if top > floor:
                end, floor = min(first + 256, width), max(floor, top - (23 << 23))
        while end > 64 and largest(bits[end - 64 : end]) <= floor:
            end -= 64
        for k in range(end):
            h[k] = taps[c, k]
        for k in range(end, end + 4 * LANES):
            h[k] = 0
        for item in range(len(x)):
            if x.shape[1] > 1 or len(x) > 1 or c == 0:
                row = pointer(x[item, c if x.shape[1] > 1 else 0], start)
                for i in range(-min(start, end if x.shape[1] > 1 or len(x) > 1 else width), length):
                    signal[origin + i] = row[i]
            for t in range(0, length, _TILE):
                y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = y8 = y9 = splat(0.0)
                for k in range(-4 * LANES, end):
                    u, v = load(signal, origin + t - k), load(signal, origin + t - k + 5 * LANES)
                    y0, y5 = y0 + u * splat(h[k]), y5 + v * splat(h[k])
                    y1, y6 = y1 + u * splat(h[k + LANES]), y6 + v * splat(h[k + LANES])
                    y2, y7 = y2 + u * splat(h[k + 2 * LANES]), y7 + v * splat(h[k + 2 * LANES])
                    y3, y8 = y3 + u * splat(h[k + 3 * LANES]), y8 + v * splat(h[k + 3 * LANES])
                    y4, y9 = y4 + u * splat(h[k + 4 * LANES]), y9 + v * splat(h[k + 4 * LANES])
                for index, y in enumerate((y0, y1, y2, y3, y4, y5, y6, y7, y8, y9)):
                    store(result, t + index * LANES, y)
            target = pointer(out[item, c if out.shape[1] > 1 else 0], 0)
            for t in range(length):
                target[t] += result[t]


def supports(x: Tensor, taps: Tensor, span: Span) -> bool:
    """Real taps, and a few samples from inside the input. Beyond 512 the FFT is quicker."""
    inside = span.start > 0 and span.start + span.length <= x.size(2)
    return taps.dtype == torch.float32 and inside and x.size(0) * span.length <= 512


def convolve(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    start, length, summed = span
    out = np.zeros((len(x), 1 if summed else len(taps), length), np.float32)
    scratch = np.zeros((3, taps.size(1) + length + 4 * _TILE), np.float32)
    _convolve(out, array(x), array(taps), start, length, scratch)
    return torch.from_numpy(out)
