"""Differentiable resampling and fixed filters, as the ear's published model has them."""

import functools

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...backends.precision import for_products
from ..convolve import Span, convolve
from .model import RATE

_PHASES = 32  # at least, for a matrix product of a useful width


def filtered(x: Tensor, taps: ndarray, start: int = 0) -> Tensor:
    """As many samples of a ``(T,)`` signal's full convolution, from ``start``."""
    weights = torch.tensor(taps, dtype=x.dtype, device=x.device)[None]
    return convolve(x[None, None], weights, Span(start, len(x), False), "fft")[0, 0]


@functools.cache
def middle_ear() -> ndarray:
    from scipy import signal

    sections = [signal.butter(*each, fs=RATE, output="sos") for each in ((1, 5000, "low"), (2, 350, "high"))]
    return signal.sosfilt(np.concatenate(sections), signal.unit_impulse(600))


@functools.lru_cache(16)
def _phases(up: int, down: int) -> tuple[ndarray, int, int]:
    """A matrix from a stretch of input to a block of output; the blocks' step; and how early a stretch starts.

    The filter is that of SciPy's ``resample_poly``.
    """
    from scipy import signal

    half, blocks = 10 * max(up, down), -(-_PHASES // up)
    taps, early = up * signal.firwin(2 * half + 1, 10 / half, window=("kaiser", 5.0)), half // up
    places = half + down * np.arange(blocks * up) - up * np.arange(-early, blocks * down + early + 1)[:, None]
    return np.pad(taps, 1)[places.clip(-1, 2 * half + 1) + 1], blocks * down, early


@functools.lru_cache(16)
def _audible_band(rate: float) -> ndarray:
    from scipy import signal

    return signal.sosfilt(signal.cheby2(7, 30, 10500, fs=rate, output="sos"), signal.unit_impulse(1024))


def resampled(x: Tensor, up: int, down: int) -> Tensor:
    """A ``(T,)`` signal at ``up / down`` times its rate, about 24 kHz, with its RMS under 10.5 kHz kept."""
    if up == down:
        return x
    (matrix, step, early), count, dtype = _phases(up, down), -(-len(x) * up // down), for_products(x)
    padded = functional.pad(x, (early, len(matrix))).to(dtype)
    with modes.full_precision(x):
        out = padded.unfold(0, len(matrix), step) @ torch.tensor(matrix, dtype=dtype, device=x.device)
    out = out.flatten()[:count].to(x.dtype)
    pair = (x, out) if up > down else (filtered(x, _audible_band(RATE * down / up)), filtered(out, _audible_band(RATE)))
    before, after = (each.square().mean() + 1e-30 for each in pair)
    return out * (0.5 * (before.log() - after.log())).exp()
