"""Differentiable resampling and fixed filters, as the ear's published model has them, for items of any lengths."""

import functools

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from ...backends import cache
from ...backends.precision import product
from ...core.sizes import fft_size
from ..convolve import Span, convolve
from .model import RATE

_PHASES = 32  # at least, for a matrix product of a useful width


def within(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """``(B, ..., T)``, with zeros past each item's length."""
    if lengths is None:
        return rows
    kept = cache.constant(lengths, np.arange, 1 << rows.size(-1).bit_length())[: rows.size(-1)] < lengths
    return torch.where(kept.view(len(kept), *[1] * (rows.dim() - 2), -1), rows, cache.constant(rows, float))


def mean(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """``(B, ..., 1)``, over each item's length, which is at least 1."""
    if lengths is None:
        return rows.mean(-1, keepdim=True)
    return within(rows, lengths).sum(-1, keepdim=True) / lengths.view(-1, *[1] * (rows.dim() - 1))


def filtered(x: Tensor, taps: Tensor, start: int = 0) -> Tensor:
    """As many samples of each row's full convolution, from ``start``. The taps are ``(K,)``, or a row for each."""
    if x.is_cpu and len(x) == 1:
        return convolve(x[None], taps.view(1, -1), Span(start, x.size(1), False), "fft")[0]
    return by_fft(x, taps, start)


def by_fft(rows: Tensor, taps: Tensor, start: int = 0) -> Tensor:
    """The same by one FFT, for any shapes that broadcast, and for complex taps too."""
    length, fft = rows.size(-1), torch.fft
    size = fft_size(max(length + taps.size(-1) - start, length + start, taps.size(-1)), [1, 3, 5])
    there, back = (fft.fft, fft.ifft) if taps.is_complex() else (fft.rfft, fft.irfft)
    return back(there(rows, size) * there(taps, size, norm="forward"), size, norm="forward")[
        ..., start : start + length
    ]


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


def _audible_band(rate: float) -> ndarray:
    from scipy import signal

    return signal.sosfilt(signal.cheby2(7, 30, 10500, fs=rate, output="sos"), signal.unit_impulse(1024))


def _matrix(up: int, down: int) -> ndarray:
    return _phases(up, down)[0]


def resampled(x: Tensor, up: int, down: int, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Signals at ``up / down`` times their rate, about 24 kHz, with their RMS under 10.5 kHz kept; and the lengths."""
    if up == down:
        return x, lengths
    (matrix, step, early), later = _phases(up, down), None if lengths is None else (lengths * up + (down - 1)) // down
    stretches = functional.pad(x, (early, len(matrix))).unfold(1, len(matrix), step)
    out = product(stretches, cache.constant(x, _matrix, up, down)).flatten(1)[:, : -(-x.size(1) * up // down)]
    pair = [x, out]
    if up < down:
        rates = zip(pair, (RATE * down / up, RATE), strict=True)
        pair = [filtered(rows, cache.constant(x, _audible_band, rate)) for rows, rate in rates]
    before, after = (mean(rows.square(), own) + 1e-30 for rows, own in zip(pair, (lengths, later), strict=True))
    return within(out * (before.sqrt() / after.sqrt()), later), later
