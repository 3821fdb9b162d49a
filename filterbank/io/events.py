"""Event files: tables in seconds, and ``.npz`` archives in samples. Both are described in docs/formats.md."""

import contextlib
import math
import re
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core import checks, limits
from ..core.events import Events, check_events
from ..core.files import PathLike, atomic, check_version, existing_file
from .tables import Table, read_table, write_table

VERSION = 1
SUFFIXES = (".npz", ".csv", ".tsv")
_NOTES = ("sample_rate", "length", "bank")
_ALIASES = {"time_s": "time", "times": "time", "channels": "channel", "amplitudes": "amplitude", "amp": "amplitude"}
_SECONDS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3, "milliseconds": 1e-3}


class EventFile(NamedTuple):
    """What a file holds, before its times are put on a clock. The rate, length and bank are there if known."""

    path: PathLike
    time: np.ndarray  # seconds, or samples if integer
    channel: np.ndarray
    amplitude: np.ndarray
    sample_rate: int | None = None
    length: int | None = None
    bank: str | None = None
    lost_notes: bool = False  # whether a table has a column for the rate or the bank, and not one value in it

    def at(self, sample_rate: int) -> Events:
        """The events at the nearest samples, sorted by time, then channel."""
        time = self.time.astype(np.float64)
        if np.abs(time).max(initial=0) > 1e12:
            raise ValueError(f"{self.path} has an event at time {np.abs(time).max():g}; times are in seconds")
        factor = sample_rate if self.time.dtype.kind == "f" else sample_rate / (self.sample_rate or sample_rate)
        time = np.rint(time * factor).astype(np.int64)
        order = np.lexsort((self.amplitude, self.channel, time))
        return Events(*(torch.from_numpy(part[order]) for part in (time, self.channel, self.amplitude)))


def load_events(path: PathLike, sample_rate: int) -> Events:
    """Read an ``.npz``, or a table with the columns ``time`` (seconds), ``channel`` (from 0) and maybe ``amplitude``.

    Returns ``(N,)`` events sorted by time, at the nearest samples of ``sample_rate``. Repeated events add up.
    """
    rate = checks.rate(sample_rate)
    return read_events(path).at(rate)


def save_events(path: PathLike, events: Events, sample_rate: int, *, length: int | None = None) -> None:
    """Write one recording's ``(N,)`` events atomically, as ``.npz`` or ``.csv``. ``length`` is the recording's."""
    write_events(path, events, sample_rate, length, None)


def write_events(path: PathLike, events: Events, sample_rate: int, length: int | None, bank: str | None) -> None:
    check_events(events, limits.FILTERS)
    rate = checks.rate(sample_rate)
    length = None if length is None else checks.whole("length", length, 0)
    if events.time.dim() != 1:
        raise ValueError(f"a file holds one recording's events, of shape (N,), got {list(events.time.shape)}")
    time, channel = events.time.cpu().long().numpy(), events.channel.cpu().long().numpy()
    amplitude = events.amplitude.detach().cpu().float().numpy()
    if not np.isfinite(amplitude).all():
        raise ValueError(f"events.amplitude holds NaN or infinity, so {path} was not written")
    notes = {key: value for key, value in zip(_NOTES, (rate, length, bank), strict=True) if value is not None}
    if check_suffix(path) == ".npz":
        fields: dict = {"format_version": VERSION, "time": time, "channel": channel, "amplitude": amplitude, **notes}
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **fields)
        return
    # The notes are extra columns, the same in every row, so that they survive any sorting or filtering.
    rows = [[t / rate, c, a] for t, c, a in zip(time.tolist(), channel, amplitude, strict=True)] or [["", "", ""]]
    write_table(path, ["time", "channel", "amplitude", *notes], ([*row, *notes.values()] for row in rows))


def check_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".npz"):
        raise ValueError(f"{path} must end in .csv or .npz")
    return suffix


def read_events(path: PathLike) -> EventFile:
    return _read_archive(path) if existing_file(path).suffix.lower() == ".npz" else _read_table(path)


def check_fit(path: PathLike, events: Events, n_filters: int, length: int | None, sample_rate: int) -> None:
    """Catch channels counted from 1, and times in another unit, where the bank and the recording show them."""
    if not len(events.time):
        return
    top, last = int(events.channel.max()), int(events.time.max())
    if top >= n_filters:
        from_one = top == n_filters and events.channel.min() > 0
        cure = "they seem to be counted from 1, so subtract 1" if from_one else "use the bank that they were made for"
        raise ValueError(
            f"{path} has an event on channel {top}, but the bank has channels 0 to {n_filters - 1}; {cure}"
        )
    if length is not None and last > 1.5 * length + sample_rate:
        raise ValueError(
            f"{path} has an event at {last / sample_rate:g} s, but the recording lasts {length / sample_rate:g} s; "
            "times must be in seconds, not milliseconds or samples"
        )


def _read_table(path: PathLike) -> EventFile:
    table = read_table(path, ("time", "channel"), ("amplitude", *_NOTES), _ALIASES)
    notes = _notes(table)
    names = [name for name in ("time", "channel", "amplitude") if name in table.columns]
    filled = [row for row in range(len(table.lines)) if any(table.columns[name][row] for name in names)]
    limits.enforce(f"the number of events in {path}", len(filled), limits.EVENTS, "split the recording")
    table.lines = [table.lines[row] for row in filled]
    table.columns = {name: [table.columns[name][row] for row in filled] for name in names}

    unit = table.units["time"]
    if unit not in _SECONDS:
        raise ValueError(f"{path} gives time in {unit!r}; convert it to seconds")
    if table.units.get("amplitude", "").startswith(("db", "%")):
        raise ValueError(f"{path} gives amplitude in {table.units['amplitude']!r}; convert it to a linear factor")
    time, channel, *rest = (np.array(column, np.float64) for column in table.numbers(*names))
    amplitude = rest[0] if rest else np.ones(len(time))
    if (fault := _first_fault(channel, amplitude)) is not None:
        raise table.fault(*fault)
    return EventFile(path, time * _SECONDS[unit], channel.astype(np.int64), amplitude.astype(np.float32), **notes)


def _notes(table: Table) -> dict[str, Any]:
    """A column with several values is somebody's own, such as the events' lengths, and is no note."""
    notes: dict[str, Any] = {}
    found = {name: sorted(set(table.columns.get(name, ())) - {""})[:10] for name in _NOTES}
    # No rate is a few Hz, so in 8,000 or 44.100 the mark separates thousands. In 192.000 it may be either.
    grouped = re.fullmatch(r"(\d{1,3})([.,])\d{3}", next(iter(found["sample_rate"]), ""))
    for name in () if grouped and len(grouped[1]) == 3 and grouped[2] == "." else _NOTES[:2]:
        cells = [cell.replace(grouped[2], "") if grouped else cell for cell in found[name]]
        with contextlib.suppress(ValueError):  # pandas saves 8000 as 8000.0 in a column that has gaps.
            (value,) = set(Table(table.path, table.separator, [0] * len(cells), {name: cells}, {}).numbers(name)[0])
            notes |= {name: int(value)} if value.is_integer() and (name == "sample_rate") <= value < 1e17 else {}
    notes |= {"bank": found["bank"][0].removeprefix("'")} if len(found["bank"]) == 1 else {}
    wanted = {"sample_rate", "bank"} & table.columns.keys()
    lost = "sample_rate" in wanted and bool(table.lines) and not wanted <= notes.keys()
    return (notes if "sample_rate" in notes else {}) | {"lost_notes": lost}


def _first_fault(channel: np.ndarray, amplitude: np.ndarray) -> tuple[int, str] | None:
    for row in np.flatnonzero(~((channel >= 0) & (channel < limits.FILTERS) & (channel == np.floor(channel))))[:1]:
        return row, f"channel is {channel[row]:g}; it must be a whole number from 0 to {limits.FILTERS - 1}"
    with np.errstate(over="ignore"):
        for row in np.flatnonzero(~np.isfinite(amplitude.astype(np.float32)))[:1]:
            return row, f"amplitude is {amplitude[row]:g}; it must be finite in float32"
    return None


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array, once its header has been found to claim no more than the limit and the archive hold."""
    with archive.open(name) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
        limits.enforce(f"the size of {name}", math.prod(shape), limits.EVENTS, "split the recording")
        if math.prod(shape) * dtype.itemsize > min(archive.getinfo(name).file_size, 16 * limits.EVENTS):
            raise ValueError(f"{name} claims more data than it holds")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_archive(path: PathLike) -> EventFile:
    try:
        with zipfile.ZipFile(path) as archive:
            wanted = ("format_version", "time", "channel", "amplitude", *_NOTES)
            arrays = {key: _member(archive, f"{key}.npy") for key in wanted if f"{key}.npy" in archive.namelist()}
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is not an .npz event file, or is damaged: {error}") from None
    if "format_version" in arrays:
        check_version(path, arrays["format_version"].tolist(), VERSION)
    for key in ("time", "channel", *(("amplitude", "sample_rate") if "format_version" in arrays else ())):
        if key not in arrays:
            raise ValueError(f"{path} has no array named {key!r}")
    time, channel = arrays["time"], arrays["channel"]
    amplitude = arrays.get("amplitude", np.ones(time.shape))
    if any(part.dtype.kind not in "iuf" or part.shape != (time.size,) for part in (time, channel, amplitude)):
        raise ValueError(f"{path}: time, channel and amplitude must be real one-dimensional arrays of one length")
    if not np.isfinite(time).all():
        raise ValueError(f"{path}: time holds NaN or infinity")
    if (fault := _first_fault(channel, amplitude)) is not None:
        raise ValueError(f"{path}, event {fault[0]}: {fault[1]}")
    try:
        rate, length = (
            checks.whole(key, arrays[key].tolist(), least) if key in arrays else None
            for key, least in (("sample_rate", 1), ("length", 0))
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    bank = str(arrays["bank"]) if "bank" in arrays else None
    return EventFile(path, time, channel.astype(np.int64), amplitude.astype(np.float32), rate, length, bank)
