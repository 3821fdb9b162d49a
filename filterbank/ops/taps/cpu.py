"""Compiled taps and norms with their slopes. :mod:`filterbank.core.gammatone` defines the terms."""

import functools
import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.runtime import array, empty, helper, inline, kernel
from ...backends.cpu.simd import pointer
from ...core.filters import Filters, Recipe

_DEPTHS = 25.0, 46.0  # nepers under its peak at which a filter ends, in float32 and in float64
_EVEN, _PER_NEPER = 2, 20 / math.log(10) / 0.4  # steps of 0.4 dB
_SERIES = tuple((1 / math.factorial(power + 1), 1 / math.factorial(power)) for power in range(14, -1, -2))


@functools.lru_cache(maxsize=4)
def logs(size: int) -> ndarray:
    """``log n`` for ``n = 1 .. size``."""
    return np.log(np.arange(1.0, size + 1))


@inline
def _exp(x: float) -> float:
    """``exp`` on [-46, 0] in plain arithmetic, which vectorises where the C library's does not."""
    even, odd, small = 0.0, 0.0, x / 64
    for of_odd, of_even in _SERIES:  # in two chains, which a core runs side by side
        even, odd = even * (small * small) + of_even, odd * (small * small) + of_odd
    value = even + small * odd
    for _ in range(6):
        value *= value
    return value


@helper
def envelope(out: Any, order: float, decay: float, log_n: ndarray, depth: float) -> tuple[int, float]:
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


@helper
def _carrier(cos: Any, sin: Any, omega: float, phase: float, count: int) -> None:
    """``cos`` and ``sin`` of ``omega n + phase``, by rotating what is known so far to double it."""
    cos[0], sin[0] = math.cos(omega + phase), math.sin(omega + phase)
    known = 1
    while known < count:
        c, s = math.cos(omega * known), math.sin(omega * known)
        new_cos, new_sin = pointer(cos, known), pointer(sin, known)
        for k in range(known if 2 * known < count else count - known):
            new_cos[k], new_sin[k] = cos[k] * c - sin[k] * s, cos[k] * s + sin[k] * c
        known *= 2


@kernel
def _log_norm(out: ndarray, slopes: Any, filters: Any, log_n: ndarray, energy: bool, mode: int, work: ndarray) -> None:
    env, cos, sin = pointer(work, 0), pointer(work, len(log_n)), pointer(work, 2 * len(log_n))
    for c in range(len(out)):
        order, decay, omega, phase = filters.order[c], filters.decay[c], filters.omega[c], filters.phase[c]
        end, peak = envelope(env, order, decay, log_n, 30.0)
        _carrier(cos, sin, omega, phase, end)
        # Sums of w cos^2 (a), w cos sin (b) and w (s), plain and weighted by n and by log n.
        a = b = s = an = bn = sn = al = bl = sl = 0.0
        for k in range(end):
            w = env[k] * env[k] if energy else env[k]
            even, odd, n = w * cos[k] * cos[k], w * cos[k] * sin[k], k + 1.0
            a, b, s = a + even, b + odd, s + w
            an, bn, sn = an + n * even, bn + n * odd, sn + n * w
            al, bl, sl = al + log_n[k] * even, bl + log_n[k] * odd, sl + log_n[k] * w
        if energy:
            square = a + 1e-36
            by_order, by_decay, by_omega, by_phase = al, -an, -bn, -b
        else:
            square = a * a + b * b + 1e-36
            by_order, by_decay = a * al + b * bl, -a * an - b * bn
            by_omega, by_phase = b * (2 * an - sn) - 2 * a * bn, -b * s
        # The analytic norm is half the envelope's sum. `share` of the way to it is taken, which has the slope `pull`.
        off = math.log(s / 2) - 0.5 * math.log(square)
        ramp = abs(off) * _PER_NEPER if mode == _EVEN else 2.0 * mode
        share = min(max(ramp - 1, 0.0), 1.0)
        pull = share + (ramp if 1 < ramp < 2 else 0.0)
        out[c], own = peak + 0.5 * math.log(square) + share * off, (1 - pull) / square
        slopes.order[c] = by_order * own + pull * sl / s + math.log(decay / order)
        slopes.decay[c] = by_decay * own - pull * sn / s + order / decay
        slopes.omega[c], slopes.phase[c] = by_omega * own, by_phase * own


@kernel
def _taps(out: ndarray, filters: Any, log_n: ndarray, work: ndarray) -> None:
    env, cos, sin = pointer(work, 0), pointer(work, len(log_n)), pointer(work, 2 * len(log_n))
    for c in range(len(filters.order)):
        end, peak = envelope(env, filters.order[c], filters.decay[c], log_n, _DEPTHS[out.itemsize // 8])
        _carrier(cos, sin, filters.omega[c], filters.phase[c], end)
        scale = filters.amplitude[c] * math.exp(peak)
        for part in range(len(out)):
            for start in range(0, end, out.shape[2]):
                wave, level, row = pointer(sin if part else cos, start), pointer(env, start), out[part, c]
                for k in range(min(end - start, len(row))):
                    row[k] += scale * level[k] * wave[k]


@kernel
def _gradients(out: Any, grad: ndarray, filters: Any, log_n: ndarray, work: ndarray) -> None:
    env, cos, sin = pointer(work, 0), pointer(work, len(log_n)), pointer(work, 2 * len(log_n))
    for c in range(len(filters.order)):
        order, decay = filters.order[c], filters.decay[c]
        end, peak = envelope(env, order, decay, log_n, _DEPTHS[grad.itemsize // 8])
        _carrier(cos, sin, filters.omega[c], filters.phase[c], end)
        along = along_n = along_log = across = across_n = 0.0
        for part in range(len(grad)):
            for start in range(0, end, grad.shape[2]):
                wave, slope = pointer(sin if part else cos, start), pointer(cos if part else sin, start)
                level, log, sign, row = pointer(env, start), pointer(log_n, start), 2.0 * part - 1, grad[part, c]
                for k in range(min(end - start, len(row))):
                    p, q, n = row[k] * level[k] * wave[k], sign * row[k] * level[k] * slope[k], start + k + 1.0
                    along, along_n, along_log = along + p, along_n + n * p, along_log + log[k] * p
                    across, across_n = across + q, across_n + n * q
        scale = filters.amplitude[c] * math.exp(peak)
        out.amplitude[c] = math.exp(peak) * along
        out.order[c] = scale * (along_log + math.log(decay / order) * along)
        out.decay[c] = scale * (order / decay * along - along_n)
        out.omega[c], out.phase[c] = scale * across_n, scale * across


def fields(packed: ndarray) -> Any:
    """Packed filters as a :class:`Filters` of NumPy rows, which a kernel can read by name."""
    return Filters(*packed)


def supports(x: Tensor, recipe: Recipe) -> bool:
    return x.dtype == torch.float64 and recipe.filters.chirp is None


def log_norm(packed: Tensor, size: int, norm: str) -> tuple[Tensor, Tensor]:
    out, slopes = empty(packed.size(1), np.float64), np.zeros(packed.shape)
    mode = {"analytic": 1, "even": _EVEN}.get(norm, 0)
    _log_norm(
        out, fields(slopes), fields(array(packed)), logs(size), norm == "energy", mode, empty(3 * size, np.float64)
    )
    return torch.from_numpy(out), torch.from_numpy(slopes)


def taps(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype, period: int | None = None) -> Tensor:
    """With a ``period``, they are folded to that length."""
    out = torch.zeros(1 + analytic, packed.size(1), period or size, dtype=dtype, device="cpu")
    _taps(array(out), fields(array(packed)), logs(size), empty(3 * size, np.float64))
    return out


def gradients(grad: Tensor, packed: Tensor, size: int | None = None) -> Tensor:
    """``size`` is the taps' own, if they were folded."""
    out, size = empty(packed.shape, np.float64), size or grad.size(2)
    _gradients(fields(out), array(grad), fields(array(packed)), logs(size), empty(3 * size, np.float64))
    return torch.from_numpy(out)
