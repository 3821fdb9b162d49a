"""Recordings, with or without event files, cut into segments."""

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ...bank import Gammatone
from ...core import checks, limits
from ...core.events import Events
from ...io import events as event_files
from ...io.audio import read_segment, stream_audio
from .base import Item, Items
from .corpus import FileData, Recording

MIN_EPOCH = 64  # segments; a tiny corpus is drawn from repeatedly, so that an epoch is more than a step or two
FEW_FILES = 4  # Holding one of this many out would cost a quarter of the data, and still be a poor judge.
_REACH = limits.TAPS  # Events this far back come with a segment, since the kernel may grow while workers read.
_NOT_EVENTS = "If the tables beside the recordings are not events, pass --data.events none"


class AudioFolder(FileData):
    """Recordings to fit a bank to. One with a ``.csv``, ``.tsv`` or ``.npz`` of the same stem brings its events.

    Args:
        segment_seconds: The length of the stretches that are drawn at random for training.
        events: "auto" takes such a table as the recording's events, and "none" ignores it.
    """

    events = "auto"

    def __init__(
        self, path: str | None = None, segment_seconds: float = 2.0, events: str = "auto", **kwargs: Any
    ) -> None:
        super().__init__(path, **kwargs)
        self.segment_seconds = checks.number("segment_seconds", segment_seconds, 0)
        checks.choice("events", events, ("auto", "none"))
        self.events = events

    def has_events(self) -> bool:
        return self.events == "auto" and any(_partner(recording.path) for recording in self.recordings(self.path))

    def has_few_files(self) -> bool:
        """Are there several files with sound in them, but too few to spare one?"""
        return not self.val_path and 1 < len(self.pool("train")) <= FEW_FILES

    def pool(self, part: str) -> list[Recording]:
        """Silent files are passed over where they would leave few others, or nothing to validate on."""
        everything = self.recordings(self.path)
        if part not in ("train", "val") or self.val_path:
            return everything
        some = list(itertools.islice(filter(_has_sound, everything), FEW_FILES + 1))
        if len(some) <= FEW_FILES:
            return some or everything
        return everything if any(map(_has_sound, self.held_out(everything))) else list(filter(_has_sound, everything))

    def split(self, part: str) -> list[Recording]:
        whole = part in ("train", "val") and not self.val_path and (self.uses_all or len(self.pool(part)) == 1)
        return self.pool(part) if whole else super().split(part)

    def folds(self, bank: Gammatone, size: int) -> Iterator[tuple[Any, Items]]:
        """For each file: training segments of up to ``size`` samples from the others, and all of that file."""
        recordings = self.pool("train")
        for held in recordings:
            train = self._segments([other for other in recordings if other != held], "train", bank)
            train.size = min(train.size, size)
            yield train, self._segments([held], "val", bank)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"uses_all": self.uses_all}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.uses_all = state_dict.get("uses_all", False) and self.has_few_files()
        if self.uses_all and self.trainer and self.trainer.state.fn == "validate":
            warnings.warn(
                "the checkpoint was trained on all of these files, so this is no held-out score", stacklevel=2
            )

    def _segments(self, recordings: list[Recording], part: str, bank: Gammatone, cut: bool = False) -> "_Segments":
        rate = bank.sample_rate
        spans = [(0, recording.length(rate)) for recording in recordings]
        if cut:
            middle, end = _cut(recordings[0], rate, self.val_fraction)
            spans = [(0, middle) if part == "train" else (middle, end)]
        size = max(end for _, end in spans) if part == "predict" else max(1, round(self.segment_seconds * rate))
        return _Segments(recordings, spans, size, part == "train", bank, self.events == "auto")

    def items(self, part: str, bank: Gammatone) -> Items:
        single = part in ("train", "val") and not self.val_path and len(self.pool(part)) == 1
        segments = self._segments(self.split(part), part, bank, single)
        if part == "train":  # An epoch keeps its number of segments.
            segments.size = min(segments.size, self.longest or segments.size)
        return segments


class _Segments(Items):
    """Random stretches of ``size`` samples for training; otherwise even pieces that cover each span once."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        spans: list[tuple[int, int]],
        size: int,
        train: bool,
        bank: Gammatone,
        events: bool,
    ) -> None:
        self.recordings, self.spans, self.size, self.train = recordings, np.array(spans), size, train
        self.rate, self.n_filters, self.events = bank.sample_rate, bank.n_filters, events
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
        if self.events and (partner := _partner(recording.path)) is not None:
            try:
                whole = _events(partner, os.stat(partner).st_mtime_ns, self.rate)
                event_files.check_fit(partner, whole, self.n_filters, recording.length(self.rate), self.rate)
            except (ValueError, OSError) as error:
                return Item(recording.path, audio, problem=f"{error}. {_NOT_EVENTS}", fatal=True)
            first, last = torch.searchsorted(whole.time, torch.tensor([start - _REACH, stop])).tolist()
            events = Events(whole.time[first:last] - start, whole.channel[first:last], whole.amplitude[first:last])
        if self.train and (peak := float(audio.abs().max())) > 2:  # Or one wrongly scaled file would own the gradient.
            audio, events = audio / peak, events and events._replace(amplitude=events.amplitude / peak)
        return Item(recording.path, audio, events)


def _has_sound(recording: Recording) -> bool:
    return _is_not_constant(recording, os.stat(recording.path).st_mtime_ns if os.path.exists(recording.path) else 0)


@functools.lru_cache(maxsize=4096)
def _is_not_constant(recording: Recording, changed: int) -> bool:
    """A file that fails to decode counts as sound, and is named when it is read."""
    try:
        return any(block.diff().any() for block in stream_audio(recording.path, recording.rate))
    except (ValueError, OSError):
        return True


def _cut(recording: Recording, rate: int, fraction: float) -> tuple[int, int]:
    """Where validation starts and ends in a single file: its last part; or the last part of its sound, if need be."""
    first, last = 0, recording.length(rate)
    if last < 2:
        raise ValueError(f"{recording.path} is too short both to train and to validate on; add more audio")
    for attempt in range(2):
        cut = min(max(first + round((last - first) * (1 - fraction)), 1), last - 1)
        sides = (
            read_segment(recording.path, rate, start, min(count, 10 * rate))
            for start, count in ((cut, last - cut), (0, cut))
        )
        if attempt or all(side.diff().any() for side in sides):
            break
        first, last = _sounding(recording, rate) or (first, last)
    return cut, last


def _sounding(recording: Recording, rate: int) -> tuple[int, int] | None:
    """The span from the first change in the signal to the last."""
    places: list[int] = []
    done = 0
    for block in stream_audio(recording.path, rate):
        changes = block.diff().nonzero()[:, 0] + done
        places, done = (
            [*places[:1], *changes[:1].tolist(), *changes[-1:].tolist()] if len(changes) else places,
            done + len(block),
        )
    return (places[0], places[-1] + 2) if places else None


def _partner(path: str) -> str | None:
    stem = os.path.splitext(path)[0]
    spellings = (case for s in event_files.SUFFIXES for case in (s, s.upper(), s.title()))
    return next((stem + suffix for suffix in spellings if os.path.isfile(stem + suffix)), None)


@functools.lru_cache(maxsize=32)
def _events(path: str, changed: int, sample_rate: int) -> Events:
    return event_files.load_events(path, sample_rate)
