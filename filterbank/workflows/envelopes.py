"""The envelopes that EEG and MEG are regressed on, after Biesmans and others (2017), for whole folders."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ..bank import Gammatone
from ..core import checks
from ..layers.framed import centroids
from ..layers.onsets import Onsets
from ..ops import clock, strided, taps
from .arrays import write_mat, write_npy
from .axes import Axes
from .folders import Job, Writer, mirror
from .ledger import Ledger

FILTERS, POWER = 28, 0.6
_RATE = 16000  # Audio is resampled to this, so that every file has the same filters.
_STRIDE = 4  # The magnitudes change slowly enough to be read at 4 kHz.
# The low-pass is a sinc under a Kaiser window. It is flat to 0.3 of the frame rate, and 50 dB down from half of it.
_CUTOFF, _SPAN, _BETA = 0.395, 16, 5.5
_BLOCK = 2**16  # samples


class Envelopes:
    """From blocks of audio to blocks of ``(bands, frames)``, with frame ``m`` at ``m / frame_rate`` seconds."""

    def __init__(self, frame_rate: float, bands: int, onsets: bool) -> None:
        if not 0.1 <= checks.number("--frame_rate", frame_rate) <= _RATE / _STRIDE:
            raise ValueError(f"--frame_rate must be from 0.1 to {_RATE // _STRIDE} frames a second, got {frame_rate:g}")
        if checks.whole("--bands", bands) > FILTERS:
            raise ValueError(f"--bands must be at most {FILTERS}, the number of filters, got {bands}")
        bank = Gammatone(_RATE, FILTERS, f_min=50, f_max=5000, norm="analytic", trainable=False)
        # Each filter is held back to have the delay of the slowest, which the clock then takes out.
        delays = centroids(bank).round().long().tolist()
        self.late, own = max(delays), taps.taps(bank.recipe(), torch.float32, True, "auto")
        held = [functional.pad(row, (self.late - delay, delay)) for row, delay in zip(own, delays, strict=True)]
        self.filters = strided.AnalysisStream(torch.stack(held), _STRIDE, "auto")
        self.onsets = Onsets(frame_rate=_RATE / _STRIDE) if onsets else None
        self.groups = torch.arange(FILTERS) * bands // FILTERS
        self.hop = clock.exact(_RATE / frame_rate)
        self.clock = clock.centred(self.hop, self.late, float(_SPAN * self.hop), _STRIDE)
        centres = (bank.center_freq[self.groups == band].log().mean().exp().item() for band in range(bands))
        self.axes = Axes(_RATE, frame_rate, 0.0, tuple(centres))

    def frames(self, blocks: Iterator[Tensor]) -> Iterator[Tensor]:
        stream, state, samples, done = clock.Stream(self.clock, self._magnitudes, self._low_passed), None, 0, 0
        for chunk in (chunk for block in blocks for chunk in block.split(_BLOCK)):
            out, state = stream.step(chunk, state)
            samples, done = samples + len(chunk), done + out.size(1)
            yield out
        silence = torch.zeros(self.late + self.clock.reach * _STRIDE)
        yield stream.step(silence, state)[0][:, : math.ceil(samples / self.hop) - done]

    def _magnitudes(self, chunk: Tensor, state: tuple | None) -> tuple[Tensor, tuple]:
        filtered, edges = state or (None, None)
        bands, filtered = self.filters.step(chunk, filtered)
        levels = torch.view_as_real(bands).square().sum(2) ** (POWER / 2)
        if self.onsets:
            levels, edges = self.onsets.step(levels, edges)
        sums = levels.new_zeros(len(self.axes.center_freq), levels.size(1)).index_add(0, self.groups, levels)
        return sums, (filtered, edges)

    def _low_passed(self, values: Tensor, first: Tensor, early: Tensor) -> Tensor:
        offsets = 2 * clock.shares(self.clock, early, values.dtype) - 1
        weights = torch.sinc(_CUTOFF * _SPAN * offsets) * (torch.i0(_BETA * (1 - offsets**2).sqrt()) - 1)
        windows = clock.runs(values, first, self.clock.reach).view(len(values), *weights.shape)
        return (windows * weights).sum(2) / weights.sum(1)


def extract(
    sources: Sequence[str], out: Path, *, frame_rate: float, bands: int, onsets: bool, format: str, overwrite: bool,
    strict: bool,
) -> str:  # fmt: skip
    """Write what is not there yet, and say how it went."""
    envelopes = Envelopes(frame_rate, bands, onsets)

    def write(blocks: Iterator[Tensor], path: Path) -> None:
        if format == "npy":
            return write_npy(path, envelopes.frames(blocks))
        inside = {"frame_rate": float(frame_rate), "center_freq": list(envelopes.axes.center_freq)}
        return write_mat(path, envelopes.frames(blocks), "onsets" if onsets else "envelope", inside)

    fingerprint = hashlib.sha256(json.dumps(["envelopes", frame_rate, bands, onsets]).encode()).hexdigest()
    job = Job("envelopes", fingerprint, lambda _: Writer(envelopes.axes, write), suffix=f".{format}")
    return mirror(sources, Ledger(out), job, overwrite=overwrite, strict=strict)
