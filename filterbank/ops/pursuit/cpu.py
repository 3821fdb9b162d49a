"""Matching pursuit on CPU threads, in float32. docs/engines.md gives the method."""

import numpy as np
import torch
from torch import Tensor

from ...backends.cpu import runtime
from ...core.events import Events
from ..convolve import Span
from ..convolve.cpu import Job, convolve
from ..scatter.cpu import widths
from . import cpu_kernels as kernels
from .reference import Goal

_GRAM_FLOOR = 3e-4  # Correlations between atoms under this are left out of the running updates.
_DROP = 3e-3  # Their error builds up, so the correlations are measured afresh once the peak has fallen this far.


def supports(audio: Tensor) -> bool:
    return True


def pursue(audio: Tensor, taps: Tensor, goal: Goal) -> Events:
    atoms = _Atoms(taps)
    searches = [_Search(atoms, row, count, goal.error_share) for row, count in goal.items(audio)]
    waiting = [search for search in searches if not search.done]
    onsets = kernels.BLOCK * -(-(audio.size(1) + atoms.array.shape[1] - 1) // kernels.BLOCK)
    # Each thread has one item's correlations at a time, and uses them while they are still in cache.
    correlator = Job(atoms.taps.flip(1), 1, max(onsets, 1), split=len(waiting) == 1)
    runtime.run(lambda search: search.finish(correlator), waiting)
    if goal.refit:
        runtime.run(_Search.refit, searches)

    size = max(goal.counts if goal.snr_db is None else [search.taken for search in searches], default=0)
    time, channel = (np.zeros((len(searches), size), np.int64) for _ in range(2))
    amplitude = np.zeros((len(searches), size))
    for row, search in enumerate(searches):
        t, c, a = search.events()
        time[row, : len(t)], channel[row, : len(t)], amplitude[row, : len(t)] = t, c, a * search.peak / atoms.norms[c]
    return Events(*map(torch.from_numpy, (time, channel, amplitude)))


class _Atoms:
    """A bank's taps at unit norm, and their correlations with one another at every lag."""

    def __init__(self, taps: Tensor) -> None:
        norms = taps.norm(dim=1).clamp(min=1e-300)
        unit = (taps / norms[:, None]).float()
        self.norms = norms.numpy()
        self.ends = widths(unit.numpy(), 1e-7)
        width = max(1, int(self.ends.max()))
        self.taps = unit[:, :width].contiguous()
        self.gram = convolve(self.taps[:, None], self.taps.flip(1), Span(0, 2 * width - 1, False)).numpy()
        self.lags = kernels.overlapping_lags(self.gram, _GRAM_FLOOR)
        self.array = self.taps.numpy()


class _Search:
    """The pursuit of one item, at a peak level of 1."""

    def __init__(self, atoms: _Atoms, audio: Tensor, count: int, error_share: float) -> None:
        self.atoms, self.count, self.taken = atoms, count, 0
        self.peak = float(audio.abs().max()) if len(audio) else 0.0
        self.audio = (audio.double() / (self.peak or 1.0)).float().numpy()
        self.margin = atoms.array.shape[1] - 1
        self.residual = np.pad(self.audio, self.margin)
        self.target = error_share and self._error() * error_share
        self.found = runtime.empty(count, np.int64), runtime.empty(count, np.int64), runtime.empty(count)
        self.done = self.peak == 0 or count == 0

    def _error(self) -> float:
        return float(np.square(self.residual[self.margin : self.margin + len(self.audio)], dtype=np.float64).sum())

    def events(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        time, channel, amplitude = self.found
        return time[: self.taken], channel[: self.taken], amplitude[: self.taken]

    def finish(self, correlator: Job) -> None:
        correlations = runtime.empty((1, len(self.atoms.array), correlator.length))
        while not self.done:
            correlator.convolve(correlations, self.residual[None, None], self.margin)
            correlations[0, :, len(self.residual) - self.margin :] = 0
            self._advance(correlations[0])

    def _advance(self, correlations: np.ndarray) -> None:
        atoms, (time, channel, amplitude) = self.atoms, (part[self.taken :] for part in self.found)
        tables = {"atoms": atoms.array, "ends": atoms.ends, "gram": atoms.gram, "support": atoms.lags}
        outputs = {"time": time, "channel": channel, "amplitude": amplitude}
        taken = kernels.pursue(self.residual, correlations, **tables, target=self.target, drop=_DROP, **outputs)
        self.taken += taken
        self.done = taken == 0 or self.taken == self.count or self._error() <= self.target

    def refit(self) -> None:
        kernels.refit(self.audio, *self.events(), atoms=self.atoms.array, ends=self.atoms.ends)
