"""Eelbrain's own gammatone spectrogram on an array, and how near ours comes to it."""

import contextlib
import io
from typing import Any, NamedTuple

import numpy as np


def gammatone_bank(
    audio: np.ndarray, rate: int, f_min: float = 80, f_max: float = 15000, n: int = 128, **options: Any
) -> Any:
    import eelbrain

    wav = eelbrain.NDVar(audio.astype(np.float64), (eelbrain.UTS(0, 1 / rate, len(audio)),))
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        return eelbrain.gammatone_bank(wav, f_min, f_max, n, **{"tstep": 0.001} | options)


class Agreement(NamedTuple):
    """Correlations over time, and the mean difference of the values within 60 dB of the loudest."""

    median_band: float
    worst_band: float
    summed: float
    decibels: float


def agreement(ours: np.ndarray, theirs: np.ndarray) -> Agreement:
    bands = [np.corrcoef(*pair)[0, 1] for pair in zip(ours, theirs, strict=True)]
    loud = theirs > 1e-3 * theirs.max()
    apart = np.abs(20 * np.log10(ours[loud] / theirs[loud])).mean()
    return Agreement(*map(float, (np.median(bands), min(bands), np.corrcoef(ours.sum(0), theirs.sum(0))[0, 1], apart)))
