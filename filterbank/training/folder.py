"""Recordings, with or without event files, cut into segments."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..bank import Gammatone
from ..core import checks, limits
from ..core.events import Events
from ..io import events as event_files
from ..io.audio import read_segment
from .corpus import FileData, Recording
from .data import Item, Items
from .task import BankTask

MIN_EPOCH = 64  # segments; a tiny corpus is drawn from repeatedly, so that an epoch is more than a step or two
_REACH = limits.TAPS  # Events this far back come with a segment, since the kernel may grow while workers read.


class AudioFolder(FileData):
    """Recordings to fit a bank to. One with a ``.csv``, ``.tsv`` or ``.npz`` of the same stem brings its events.

    Args:
        segment_seconds: The length of the stretches that are drawn at random for training.
    """

    def __init__(self, path: str | None = None, segment_seconds: float = 2.0, **kwargs: Any) -> None:
        super().__init__(path, **kwargs)
        self.segment_seconds = checks.number("segment_seconds", segment_seconds, 0)

    def has_events(self) -> bool:
        return any(_partner(recording.path) for recording in self.recordings(self.path))

    def items(self, part: str, bank: Gammatone) -> Items:
        rate, recordings = bank.sample_rate, self.split(part)
        spans = [(0, recording.length(rate)) for recording in recordings]
        if part in ("train", "val") and not self.val_path and len(self.recordings(self.path)) == 1:
            recordings = self.recordings(self.path)
            length = recordings[0].length(rate)
            if length < 2:
                raise ValueError(f"{recordings[0].path} is too short both to train and to validate on; add more audio")
            cut = min(max(round(length * (1 - self.val_fraction)), 1), length - 1)
            spans = [(0, cut) if part == "train" else (cut, length)]
        size = max(end for _, end in spans) if part == "predict" else max(1, round(self.segment_seconds * rate))
        segments, task = (
            _Segments(recordings, spans, size, part == "train", bank),
            self.trainer and self.trainer.lightning_module,
        )
        if part == "train" and isinstance(task, BankTask):  # An epoch keeps its number of segments.
            segments.size = min(size, task.samples_used or size)
        return segments


class _Segments(Items):
    """Random stretches of ``size`` samples for training; otherwise even pieces that cover each span once."""

    def __init__(
        self, recordings: Sequence[Recording], spans: list[tuple[int, int]], size: int, train: bool, bank: Gammatone
    ) -> None:
        self.recordings, self.spans, self.size, self.train = recordings, np.array(spans), size, train
        self.rate, self.n_filters = bank.sample_rate, bank.n_filters
        self.counts = -(-np.diff(self.spans)[:, 0] // size)
        if train:
            self.counts *= -(-MIN_EPOCH // self.counts.sum())
        self.ends = self.counts.cumsum()

    def __len__(self) -> int:
        return int(self.ends[-1])

    def name(self, index: int) -> str:
        return self.recordings[int(self.ends.searchsorted(index, "right"))].path

    def read(self, index: int, random: np.random.Generator) -> Item:
        file = int(self.ends.searchsorted(index, "right"))
        recording, (low, high), pieces = self.recordings[file], self.spans[file].tolist(), int(self.counts[file])
        if self.train:
            start = int(random.integers(low, max(high - self.size, low) + 1))
            stop = min(start + self.size, high)
        else:
            piece = index - int(self.ends[file]) + pieces
            start, stop = (low + (high - low) * edge // pieces for edge in (piece, piece + 1))
        audio = read_segment(recording.path, self.rate, start, stop - start)
        events = None
        if (partner := _partner(recording.path)) is not None:
            try:
                whole = _events(partner, os.stat(partner).st_mtime_ns, self.rate)
                event_files.check_fit(partner, whole, self.n_filters, recording.length(self.rate), self.rate)
            except (ValueError, OSError) as error:
                return Item(recording.path, audio, problem=str(error), fatal=True)
            first, last = torch.searchsorted(whole.time, torch.tensor([start - _REACH, stop])).tolist()
            events = Events(whole.time[first:last] - start, whole.channel[first:last], whole.amplitude[first:last])
        if self.train and (peak := float(audio.abs().max())) > 2:  # Or one wrongly scaled file would own the gradient.
            audio, events = audio / peak, events and events._replace(amplitude=events.amplitude / peak)
        return Item(recording.path, audio, events)


def _partner(path: str) -> str | None:
    stem = os.path.splitext(path)[0]
    spellings = (case for s in event_files.SUFFIXES for case in (s, s.upper(), s.title()))
    return next((stem + suffix for suffix in spellings if os.path.isfile(stem + suffix)), None)


@functools.lru_cache(maxsize=32)
def _events(path: str, changed: int, sample_rate: int) -> Events:
    return event_files.load_events(path, sample_rate)
