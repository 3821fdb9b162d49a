"""Recordings that each have one class."""

import collections
import os
import posixpath
import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...bank import Gammatone
from ...core import checks
from ...core.files import relative
from ...io.audio import read_segment
from ...io.tables import read_table
from .base import Item, Items
from .corpus import MAX_VALIDATION_FILES, FileData, Recording, some_of

_LEAST_CROP = 1.5  # seconds
_ALIASES = {"filename": "file", "file_name": "file", "path": "file", "class": "label", "category": "label"}


def _composed(text: str) -> str:
    """macOS names files with accents apart from their letters, and spreadsheets keep them together."""
    return unicodedata.normalize("NFC", text)


def read_labels(path: str) -> dict[str, str]:
    """A table with the columns ``file`` and ``label``, as a mapping from relative path to label."""
    table = read_table(path, ("file", "label"), (), _ALIASES)
    labels: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row, (file, label) in enumerate(zip(table.text("file"), table.text("label"), strict=True)):
        name, label = _composed(posixpath.normpath(file.replace("\\", "/"))), _composed(label)
        likeness = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if len(likeness) > 1 and spellings.setdefault(likeness, label) != label:  # "a" and "A" may well differ.
            raise table.fault(row, f"{label!r} and {spellings[likeness]!r} would be two classes; spell them alike")
        if labels.setdefault(name, label) != label:
            raise table.fault(row, f"{file} is labelled both {labels[name]!r} and {label!r}; keep one")
    return labels


class LabelledFolder(FileData):
    """Recordings to classify. A file's label is its subfolder of ``path``, unless a table or a pattern gives it.

    Args:
        labels: A table with the columns file (relative to ``path``) and label. The default is labels.csv in ``path``.
        label_pattern: A regular expression whose first group, in the file's name, is the label.
        test_pattern: Files whose relative path, written with /, matches this are the test set. They are never trained
            or validated on.
        max_seconds: Longer files are cropped: at random for training, and to their middle otherwise. Unless it is
            given, it is 10, and training takes a random half of each file, or 1.5 s if that is more.
        window_seconds: The length of the windows in which ``predict`` hears a recording. Unless it is given, it is the
            median length of the clips that the classifier was trained on.
    """

    _by_class, _halves = True, False
    window_seconds: float | None = None

    def __init__(
        self,
        path: str | None = None,
        labels: str | None = None,
        label_pattern: str | None = None,
        test_pattern: str | None = None,
        max_seconds: float | None = None,
        batch_size: int = 32,
        window_seconds: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, batch_size=batch_size, **kwargs)
        if labels and label_pattern:
            raise ValueError("labels and label_pattern both give the labels; set one of them")
        self.label_pattern, self.test_pattern = (
            _compiled("label_pattern", label_pattern),
            _compiled("test_pattern", test_pattern),
        )
        if self.label_pattern and not self.label_pattern.groups:
            raise ValueError(f"label_pattern must have a (group) around the label, got {label_pattern!r}")
        self.labels = labels
        self.max_seconds = 10.0 if max_seconds is None else checks.number("max_seconds", max_seconds, 0)
        self.window_seconds = None if window_seconds is None else checks.number("window_seconds", window_seconds, 0)
        self._halves = max_seconds is None
        self._tables: dict[str, dict[str, str]] = {}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"split_by_class": self._by_class}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._by_class = state_dict.get("split_by_class", False)  # A run of version 1 keeps its held-out files.

    def held_out(self, recordings: list[Recording]) -> list[Recording]:
        """The same share of each class, so that every class is trained on."""
        if not self._by_class:
            return super().held_out(recordings)
        classes = collections.defaultdict(list)
        for recording in recordings:
            classes[self.label(recording.path, self.path)].append(recording)
        share = min(self.val_fraction, MAX_VALIDATION_FILES / len(recordings))
        held = {recording for own in classes.values() for recording in some_of(own, round(share * len(own)))}
        return [recording for recording in recordings if recording in held]

    def label(self, file: str, root: str) -> str:
        if self.label_pattern:
            if (match := self.label_pattern.search(os.path.basename(file))) is None:
                raise ValueError(f"{file} does not match label_pattern {self.label_pattern.pattern!r}")
            return match[1]
        inside, table = relative(file, root), self.labels or os.path.join(root, "labels.csv")
        if self.labels or table in self._tables or os.path.isfile(table):
            if table not in self._tables:
                self._tables[table] = read_labels(table)
            for key in map(_composed, (inside, os.path.abspath(file).replace(os.sep, "/"), os.path.basename(file))):
                if key in self._tables[table]:
                    return self._tables[table][key]
            raise ValueError(f"{table} has no row for {inside}; add one, or move the file away")
        if "/" not in inside:
            raise ValueError(
                f"{file} has no label; put it in a subfolder named for its class, "
                "or set --data.labels or --data.label_pattern"
            )
        return inside.split("/")[0]

    def suggest(self, setting: str) -> Any:
        if setting == "classes":
            return sorted({self.label(recording.path, self.path) for recording in self.recordings(self.path)})
        return super().suggest(setting)

    def pool(self, part: str) -> list[Recording]:
        everything = self.recordings(self.path)
        if self.test_pattern is None or part == "predict":
            return everything
        kept = [
            r for r in everything if bool(self.test_pattern.search(relative(r.path, self.path))) == (part == "test")
        ]
        if not kept:
            raise ValueError(f"test_pattern {self.test_pattern.pattern!r} leaves no files in {self.path} for {part}")
        return kept

    def items(self, part: str, bank: Gammatone) -> Items:
        task: Any = self.trainer and self.trainer.lightning_module
        recordings = self.split(part)
        if task.classes is None:
            raise ValueError("labelled files need a task with classes; add --model Classify")
        if not recordings:
            raise ValueError(
                f"{self.path} has no class of two files, so none can be held out; add more, or set val_path"
            )
        index = {name: number for number, name in enumerate(task.classes)}
        root, numbers = self.val_path if part == "val" and self.val_path else self.path, []
        for recording in recordings:
            label = None if part == "predict" else self.label(recording.path, root)
            if label is not None and label not in index:
                raise ValueError(f"{recording.path} is labelled {label!r}, which is not among the task's classes")
            numbers.append(0 if label is None else index[label])
        rate, train = bank.sample_rate, part == "train"
        return _Clips(recordings, numbers, rate, self._sizes(recordings, rate, train), train)

    def clip_seconds(self, rate: int) -> float:
        """The median length of the training clips."""
        recordings = self.split("train")
        sizes = zip(recordings, self._sizes(recordings, rate, True), strict=True)
        return statistics.median_high(min(recording.length(rate), size) for recording, size in sizes) / rate

    def _sizes(self, recordings: list[Recording], rate: int, train: bool) -> list[int]:
        most = max(1, round(self.max_seconds * rate))
        if train and self._halves:  # A network that always sees the same few clips learns them by heart.
            return [min(max(r.length(rate) // 2, round(_LEAST_CROP * rate)), most) for r in recordings]
        return [most] * len(recordings)


def _compiled(name: str, pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{name} is not a regular expression: {error} in {pattern!r}") from None


class _Clips(Items):
    def __init__(
        self, recordings: Sequence[Recording], labels: list[int], rate: int, sizes: list[int], train: bool
    ) -> None:
        self.recordings, self.labels, self.rate, self.sizes, self.train = recordings, labels, rate, sizes, train

    def __len__(self) -> int:
        return len(self.recordings)

    def name(self, index: int) -> str:
        return self.recordings[index].path

    def read(self, index: int, random: np.random.Generator) -> Item:
        name, size = self.name(index), self.sizes[index]
        spare = max(self.recordings[index].length(self.rate) - size, 0)
        start = int(random.integers(spare + 1)) if self.train else spare // 2
        return Item(name, read_segment(name, self.rate, start, size), label=self.labels[index])
