"""The ear's constants, and what an audiogram makes of them (Kates, 2013)."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...core.audiograms import FREQUENCIES

RATE, BANDS = 24000, 32
_Q, _LEAST_ERB = 9.26449, 24.7
CENTRES = np.geomspace(80 + _Q * _LEAST_ERB, 8000 + _Q * _LEAST_ERB, BANDS) - _Q * _LEAST_ERB
OMEGAS = 2 * np.pi * CENTRES / RATE
DECAYS = 2 * np.pi * 1.019 * (_LEAST_ERB + CENTRES / _Q) / RATE  # of filters as wide as a normal ear's at low levels
TOP = 100.0  # dB SPL, where compression ends

# The compression's gain is smoothed at 800 Hz: out[n] = FEED (in[n] + in[n - 1]) + KEEP out[n - 1].
_WARPED = math.tan(math.pi * 800 / RATE)
FEED, KEEP = _WARPED / (1 + _WARPED), (1 - _WARPED) / (1 + _WARPED)

# The hair cell's circuit, stepped by backward Euler: v[n] = HOLD @ v[n - 1] + DRIVE d[n].
_CHARGE = RATE * np.diag([0.012, 0.32])
_SOLVE = np.linalg.inv(_CHARGE + np.array([[1 / 0.5 + 1 / 0.25, -1 / 0.25], [-1 / 0.25, 2 / 0.25]]))
HOLD, DRIVE = _SOLVE @ _CHARGE, _SOLVE[:, 0] / 0.5

REACH = RATE // 10  # A band is aligned within this many samples.
TILE, TILE_REACH = 384, 24  # Motions are compared in frames of 16 ms, within 1 ms.
AUDIBLE = 2.5  # dB above threshold
NOISE_PERIOD = 4096
Hearing = tuple[tuple[float, ...], ...]  # the six losses of each item's audiogram


class Listener(NamedTuple):
    """For each band.

    Attributes:
        outer: The loss in dB that is put down to the outer hair cells.
        inner: The rest of it.
        knee: The dB SPL at which compression starts.
        slope: The dB of gain that are lost for each dB above the knee.
        width: The filter's width at low levels, as a multiple of the normal one.
    """

    outer: ndarray
    inner: ndarray
    knee: ndarray
    slope: ndarray
    width: ndarray


def listener(losses: Any) -> Listener:
    """From the six losses of an audiogram."""
    loss, ratio = np.interp(CENTRES, FREQUENCIES, losses).clip(min=0), np.linspace(1.25, 3.5, BANDS)
    outer = np.minimum(0.8 * loss, 70 * (1 - 1 / ratio))
    knee = 30 + outer
    return Listener(outer, loss - outer, knee, 1 - 70 / ((TOP - knee) * ratio), 1 + outer / 50 + 2 * (outer / 50) ** 6)


WIDEST = listener([100.0] * 6).width
CONTROL = np.exp(-DECAYS * WIDEST)  # the radii of the control bank's poles


def table(hearing: Hearing, level: float) -> ndarray:
    """``(B, 10, BANDS)``: each item's :class:`Listener`, the threshold of its envelopes, and its law of compression.

    The law's rows are the least and the most power that moves the gain, its exponent, and the gain at the least.
    """
    outer, inner, knee, slope, _ = rows = np.stack([listener(losses) for losses in hearing], 1)
    law = 10 ** ((knee - level) / 10), 0 * knee + 10 ** ((TOP - level) / 10), -slope / 2, 10 ** (-outer / 20)
    return np.stack([*rows, 10 ** ((inner - level) / 20), *law], 1)


def peak_gain(radius: Any) -> Any:
    """The factor that gives a filter's envelope the amplitude of a tone at its centre."""
    return 2 * (1 - radius) ** 4 / (1 + 2 * radius) ** 2


def group_delay(radius: Any) -> Any:
    """In samples, at the centre. It is also minus the slope of ``log(peak_gain)`` in ``log(radius)``."""
    return 4 * radius / (1 - radius) + 4 * radius / (1 + 2 * radius)


@functools.cache
def tile_windows() -> tuple[ndarray, ndarray]:
    """The windows of the first, a middle and the last frame, and how much each overlaps itself at each lag.

    The first and the last are half windows, followed by zeros.
    """
    whole, half = np.hanning(TILE), TILE // 2
    windows = np.stack([np.pad(whole[half:], (0, half)), whole, np.pad(whole[:half], (0, half))])
    return windows, np.stack([np.correlate(np.pad(window, TILE_REACH), window) for window in windows])


def noise(seed: int | None, level: float) -> ndarray:
    """``(1, NOISE_PERIOD, BANDS)`` noise, which is repeated. NumPy keeps this generator's stream fixed."""
    unit = np.random.RandomState(seed or 0).standard_normal((1, NOISE_PERIOD, BANDS)).astype(np.float32)
    return unit * (0.0 if seed is None else 10 ** ((-10 - level) / 20))
