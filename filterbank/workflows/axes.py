"""The file that says what the rows and columns of a folder's arrays stand for. docs/formats.md describes it."""

import collections
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..core import documents
from ..core.files import check_version, refuse_overwrite, relative

NAME, FORMAT, VERSION = "frames.json", "filterbank.Frames", 1


class Axes(NamedTuple):
    """Frame ``m`` has its middle at ``first_frame_time + m / frame_rate`` seconds. The rest is in Hz."""

    sample_rate: int
    frame_rate: float
    first_frame_time: float
    center_freq: tuple[float, ...]


def read(folder: Path, overwrite: bool) -> Callable[[Path], Axes | None]:
    """What an earlier run said of each array. Some other file of that name may be replaced only with ``overwrite``."""
    fields = {}
    with contextlib.suppress(ValueError, OSError, TypeError):
        fields = dict(documents.read(folder / NAME))
    if fields.get("format") != FORMAT:
        refuse_overwrite(folder / NAME, overwrite)
        return lambda place: None
    check_version(folder / NAME, fields.get("format_version"), VERSION)

    def of(place: Path) -> Axes | None:
        own = fields.get("other_files", {}).get(relative(place, folder), fields)
        return own and Axes(own["sample_rate"], own["frame_rate"], own["first_frame_time"], tuple(own["center_freq"]))

    return of


def write(folder: Path, found: Mapping[Path, Axes | None]) -> None:
    """The commonest axes, and by name each array that has others, or whose axes are not known."""
    for usual, _ in collections.Counter(filter(None, found.values())).most_common(1):
        others = [(relative(place, folder), own and own._asdict()) for place, own in found.items() if own != usual]
        fields = {"format": FORMAT, "format_version": VERSION, **usual._asdict(), "other_files": dict(others)}
        documents.write(folder / NAME, fields)
