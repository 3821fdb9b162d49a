"""A data module's files: their headers, the ones that can't be read, and the split for validation."""

import collections
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...core import checks
from ...core.files import relative
from ...io.audio import audio_info, find_audio
from ...io.resample import Resampler
from .base import BankData

MAX_VALIDATION_FILES = 500


class Recording(NamedTuple):
    path: str
    frames: int
    rate: int

    def length(self, sample_rate: int) -> int:
        return Resampler(self.rate, sample_rate).length(self.frames)


def some_of(recordings: list[Recording], count: int) -> list[Recording]:
    """Always the same few, in their order: at least one, but never all."""
    count = min(max(count, 1), len(recordings) - 1)
    return [recordings[i] for i in sorted(np.random.RandomState(0).permutation(len(recordings))[:count])]


class FileData(BankData):
    """The base of the data modules that read files.

    Args:
        path: A folder, searched at any depth, or one file.
        val_path: Validate on these files. Without it, a share of ``path`` is held out.
        val_fraction: That share, up to 500 files.
        strict: Stop at a file that can't be read, rather than name it and go on.
    """

    def __init__(
        self,
        path: str | None = None,
        val_path: str | None = None,
        val_fraction: float = 0.15,
        strict: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if path is None:
            raise ValueError("no audio was given; pass --data.path with a folder of recordings, or one file")
        if checks.number("val_fraction", val_fraction, 0) >= 1:
            raise ValueError(f"val_fraction must be between 0 and 1, got {val_fraction}")
        self.path, self.val_path = os.fspath(path), val_path and os.fspath(val_path)
        self.val_fraction, self.strict = val_fraction, strict
        self._scanned: dict[str, list[Recording]] = {}

    def recordings(self, path: str) -> list[Recording]:
        """The files that can be read. Only compressed ones are decoded, for their true lengths."""
        if path not in self._scanned:
            found, problems = [], {}
            for file in tqdm(find_audio(path), "Measuring files", unit=" files", delay=2, leave=False):
                try:
                    found.append(Recording(file, *audio_info(file)))
                except (ValueError, OSError) as error:
                    problems[file] = str(error)
            if not found:
                raise ValueError(f"none of the audio in {path} can be read: {next(iter(problems.values()))}")
            self.report(problems)
            self._scanned[path] = found
        return self._scanned[path]

    def short_name(self, name: str) -> str:
        return relative(name, self.path) if os.path.isdir(self.path) else super().short_name(name)

    def report(self, problems: dict[str, str]) -> None:
        for name, problem in problems.items():
            if self.strict:
                raise ValueError(problem)
            if name not in self.skipped:
                self.skipped[name] = problem
                warnings.warn(f"skipped: {problem}", stacklevel=2)

    def suggest(self, setting: str) -> Any:
        """The sample rate at which most of the audio, by duration, was recorded."""
        if setting != "sample_rate":
            return None
        seconds: dict[int, float] = collections.defaultdict(float)
        for recording in self.recordings(self.path):
            seconds[recording.rate] += recording.frames / recording.rate
        return max(seconds, key=seconds.__getitem__)

    def pool(self, part: str) -> list[Recording]:
        """The files that a part may draw on."""
        return self.recordings(self.path)

    def held_out(self, recordings: list[Recording]) -> list[Recording]:
        """The ones to validate on."""
        return some_of(recordings, min(round(self.val_fraction * len(recordings)), MAX_VALIDATION_FILES))

    def split(self, part: str) -> list[Recording]:
        """The files of a part. "test" and "predict" take all of ``path``; the same files are always held out."""
        everything = self.pool(part)
        if part not in ("train", "val"):
            return everything
        held = self.recordings(self.val_path) if self.val_path else self.held_out(everything)
        if part == "val":
            return held
        names = {os.path.abspath(recording.path) for recording in held}
        rest = [recording for recording in everything if os.path.abspath(recording.path) not in names]
        if not rest:
            raise ValueError(f"every file of {self.path} is also under val_path; leave some to train on")
        return rest
