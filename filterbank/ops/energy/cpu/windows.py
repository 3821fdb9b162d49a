"""The window as each group of filters meets it. Where the filters have lags, each lane has a window of its own."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from ....backends.cpu.runtime import constant
from ....backends.cpu.simd import LANES, aligned
from ..framing import Framing, window
from .design import Design


class Windows(NamedTuple):
    weights: ndarray  # flat: one float per sample, or ``LANES`` of them if ``lagged``
    places: ndarray  # (groups, 3): where each group's weights start, their length in samples, and its least lag
    lagged: tuple[int, ...]  # not empty if there are lags


def windows(plan: Design, framing: Framing) -> Windows:
    return _windows(plan.members.tobytes(), framing.win, tuple(framing.lags))


@functools.lru_cache(8)
def _windows(members: bytes, win: int, lags: tuple[int, ...]) -> Windows:
    groups = np.frombuffer(members, np.int64).reshape(-1, LANES)
    hann = window(win, torch.empty(0, dtype=torch.float64, device="cpu")).numpy().astype(np.float32)
    if not lags:
        return Windows(hann, np.tile(np.array([0, win, 0], np.int64), (len(groups), 1)), constant(False))
    own = np.array(lags, np.int64)[np.where(groups < 0, groups[:, :1], groups)]
    lengths = win + np.ptp(own, axis=1)
    starts, weights = lengths.cumsum() - lengths, aligned(int(lengths.sum()), LANES)
    weights.fill(0)
    for start, group in zip(starts, own, strict=True):
        for lane, late in enumerate(group.max() - group):
            weights[start + late :][:win, lane] = hann
    return Windows(weights.ravel(), np.stack([LANES * starts, lengths, own.min(1)], 1), constant(True))
