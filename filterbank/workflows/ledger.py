"""What made each file in a folder of features. docs/formats.md describes the record."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.files import PathLike, append_line, check_version, relative

NAME = ".filterbank-ledger"
VERSION = 1
_FIRST_MARKER = ".filterbank-features"  # Version 1 kept one fingerprint for the whole folder there.


class Stamp(NamedTuple):
    """A file's content, and what tells without reading it that it has not been touched."""

    sha256: str
    size: int
    changed: int

    @staticmethod
    def of(path: PathLike) -> "Stamp":
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            return Stamp(hashlib.file_digest(file, "sha256").hexdigest(), status.st_size, status.st_mtime_ns)

    def fits(self, path: PathLike, same_place: bool) -> bool:
        status = os.stat(path)
        if status.st_size != self.size:
            return False
        return (same_place and status.st_mtime_ns == self.changed) or Stamp.of(path).sha256 == self.sha256


class Entry(NamedTuple):
    """An output's settings. One that version 1 wrote has nothing else."""

    settings: str
    rate: int | None = None
    source: str | None = None
    source_stamp: Stamp | None = None
    stamp: Stamp | None = None

    def is_from(self, source: str) -> bool:
        return self.source_stamp is None or self.source_stamp.fits(source, os.path.abspath(source) == self.source)


class Ledger:
    """Lines are only added, each before its output takes its place. So whichever file is there has a line that fits."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.entries = folder, dict[Path, list[Entry]]()
        marker = folder / _FIRST_MARKER
        self.first = Entry(marker.read_text(errors="replace")) if marker.exists() else None
        for line in (folder / NAME).read_bytes().splitlines() if (folder / NAME).exists() else ():
            try:
                fields = json.loads(line)
                version, place = fields.pop("format_version"), folder / fields.pop("file")
            except (ValueError, KeyError, TypeError, AttributeError):
                continue  # A line that a full disk cut short. Its output never took its place.
            check_version(folder / NAME, version, VERSION)
            try:
                entry = Entry(**fields | {key: Stamp(*fields[key]) for key in ("source_stamp", "stamp")})
            except (KeyError, TypeError):
                raise ValueError(f"{folder / NAME} is damaged; delete it, and pass --overwrite") from None
            self.entries.setdefault(place, []).append(entry)

    def find(self, place: Path) -> Entry | None:
        """What made the file that is at ``place`` now, if that is known."""
        own = self.entries.get(place, [])
        return next(
            (entry for entry in reversed(own) if entry.stamp and entry.stamp.fits(place, len(own) == 1)), self.first
        )

    def present(self) -> dict[Path, Entry]:
        """Every output that is there, and known."""
        places = {*self.entries, *(self.folder.rglob("*.npy") if self.first else ())}
        found = {
            place: self.find(place) for place in sorted(places) if place.is_file() and not place.name.startswith(".")
        }
        return {place: entry for place, entry in found.items() if entry}

    def add(self, place: Path, draft: Path, settings: str, rate: int, source: str) -> None:
        entry = Entry(settings, rate, os.path.abspath(source), Stamp.of(source), Stamp.of(draft))
        line = json.dumps({"format_version": VERSION, "file": relative(place, self.folder), **entry._asdict()})
        append_line(self.folder / NAME, line)
        self.entries.setdefault(place, []).append(entry)


def shape_of(place: Path) -> tuple[int, ...]:
    try:
        return np.lib.format.open_memmap(place, "r").shape
    except Exception:  # NumPy's header parser fails in many ways.
        return ()
