"""Compiled taps and norms with their slopes. :mod:`filterbank.kernels` is the reference and defines the terms."""

import functools
import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .runtime import array, inline, kernel

_SERIES = tuple(1 / math.factorial(power) for power in range(15, -1, -1))


@functools.lru_cache(maxsize=4)
def logs(size: int) -> ndarray:
    """``log n`` for ``n = 1 .. size``."""
    return np.log(np.arange(1.0, size + 1))


@inline
def _exp(x: float) -> float:
    """``exp`` on [-46, 0] in plain arithmetic, which vectorises where the C library's does not."""
    value, small = 0.0, x / 64
    for coefficient in _SERIES:
        value = value * small + coefficient
    for _ in range(6):
        value *= value
    return value


@kernel
def envelope(out: ndarray, order: float, decay: float, log_n: ndarray, depth: float) -> tuple[int, float]:
    """Fill ``out`` with the envelope at a peak of 1, until it has fallen by ``exp(-depth)``.

    Returns how many taps that took, and the log of the unit envelope's peak.
    """
    size = len(log_n)
    if not (order > 0 and decay > 0):
        out[0] = np.nan
        return 1, np.nan
    top = int(min(max((order - 1) / decay - 0.5, 0.0), size - 1.0))
    peak = (order - 1) * log_n[top] - decay * (top + 1)
    low, end = top, size
    while end - low > 1:
        middle = (low + end) // 2
        if (order - 1) * log_n[middle] - decay * (middle + 1) - peak > -depth:
            low = middle
        else:
            end = middle
    for k in range(end):
        log = (order - 1) * log_n[k] - decay * (k + 1) - peak
        out[k] = _exp(log) if log > -46.0 else 0.0
    return end, peak + order * (math.log(decay / order) + 1)


@kernel
def _carrier(cos: ndarray, sin: ndarray, omega: float, phase: float, count: int) -> None:
    """``cos`` and ``sin`` of ``omega n + phase``, by rotating what is known so far to double it."""
    cos[0], sin[0] = math.cos(omega + phase), math.sin(omega + phase)
    known = 1
    while known < count:
        c, s = math.cos(omega * known), math.sin(omega * known)
        new_cos, new_sin = cos[known:count], sin[known:count]
        for k in range(min(known, count - known)):
            new_cos[k], new_sin[k] = cos[k] * c - sin[k] * s, cos[k] * s + sin[k] * c
        known *= 2


@kernel
def _log_norm(table: ndarray, log_n: ndarray, energy: bool) -> ndarray:
    out = np.empty((5, table.shape[1]))
    env, cos, sin = np.empty(len(log_n)), np.empty(len(log_n)), np.empty(len(log_n))
    for c in range(table.shape[1]):
        order, decay, omega, phase = table[0, c], table[1, c], table[2, c], table[3, c]
        end, peak = envelope(env, order, decay, log_n, 30.0)
        _carrier(cos, sin, omega, phase, end)
        # Sums of w cos^2 (a), w cos sin (b) and w (s), plain and weighted by n and by log n.
        a = b = s = an = bn = sn = al = bl = 0.0
        for k in range(end):
            w = env[k] * env[k] if energy else env[k]
            even, odd, n = w * cos[k] * cos[k], w * cos[k] * sin[k], k + 1.0
            a, b, s = a + even, b + odd, s + w
            an, bn, sn = an + n * even, bn + n * odd, sn + n * w
            al, bl = al + log_n[k] * even, bl + log_n[k] * odd
        if energy:
            square = a + 1e-36
            slopes = (al, -an, -bn, -b)
        else:
            square = a * a + b * b + 1e-36
            slopes = (a * al + b * bl, -a * an - b * bn, b * (2 * an - sn) - 2 * a * bn, -b * s)
        out[0, c] = peak + 0.5 * math.log(square)
        out[1, c] = slopes[0] / square + math.log(decay / order)
        out[2, c] = slopes[1] / square + order / decay
        out[3, c], out[4, c] = slopes[2] / square, slopes[3] / square
    return out


@kernel
def _taps(out: ndarray, table: ndarray, log_n: ndarray) -> None:
    env, cos, sin = np.empty(len(log_n)), np.empty(len(log_n)), np.empty(len(log_n))
    for c in range(table.shape[1]):
        end, peak = envelope(env, table[1, c], table[2, c], log_n, 46.0)
        _carrier(cos, sin, table[3, c], table[4, c], end)
        scale = table[0, c] * math.exp(peak)
        for part in range(len(out)):
            wave, row = sin if part else cos, out[part, c]
            for k in range(end):
                row[k] = scale * env[k] * wave[k]


@kernel
def _gradients(grad: ndarray, table: ndarray, log_n: ndarray) -> ndarray:
    out = np.empty_like(table)
    env, cos, sin = np.empty(len(log_n)), np.empty(len(log_n)), np.empty(len(log_n))
    for c in range(table.shape[1]):
        order, decay = table[1, c], table[2, c]
        end, peak = envelope(env, order, decay, log_n, 46.0)
        _carrier(cos, sin, table[3, c], table[4, c], end)
        along = along_n = along_log = across = across_n = 0.0
        for part in range(len(grad)):
            wave, slope, sign, row = sin if part else cos, cos if part else sin, 2.0 * part - 1, grad[part, c]
            for k in range(end):
                p, q, n = row[k] * env[k] * wave[k], sign * row[k] * env[k] * slope[k], k + 1.0
                along, along_n, along_log = along + p, along_n + n * p, along_log + log_n[k] * p
                across, across_n = across + q, across_n + n * q
        scale = table[0, c] * math.exp(peak)
        out[0, c] = math.exp(peak) * along
        out[1, c] = scale * (along_log + math.log(decay / order) * along)
        out[2, c] = scale * (order / decay * along - along_n)
        out[3, c], out[4, c] = scale * across_n, scale * across
    return out


def log_norm(table: Tensor, size: int, energy: bool) -> tuple[Tensor, Tensor]:
    """From rows of order, decay, omega and phase: ``log Z``, and its slope in each of them."""
    found = _log_norm(array(table), logs(size), energy)
    return torch.from_numpy(found[0].copy()), torch.from_numpy(found[1:].copy())


def taps(table: Tensor, size: int, analytic: bool, dtype: torch.dtype) -> Tensor:
    """From rows of amplitude, order, decay, omega and phase: ``(1 or 2, C, size)`` real and imaginary parts."""
    out = torch.zeros(1 + analytic, table.size(1), size, dtype=dtype, device="cpu")
    _taps(array(out), array(table), logs(size))
    return out


def gradients(grad: Tensor, table: Tensor) -> Tensor:
    return torch.from_numpy(_gradients(array(grad), array(table), logs(grad.size(2))))
