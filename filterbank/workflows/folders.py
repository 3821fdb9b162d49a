"""Mirroring folders of audio as folders of arrays: what ``features`` and ``envelopes`` share."""

import collections
import contextlib
import functools
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ..core import limits
from ..core.files import atomic
from ..io.audio import audio_rate, find_audio, stream_audio
from . import axes
from .axes import Axes
from .ledger import Entry, Ledger, shape_of


class Writer(NamedTuple):
    """For audio of one rate: the axes of its arrays, and a function from its blocks and a path to the file there."""

    axes: Axes
    write: Callable[[Iterator[Tensor], Path], None]


class Job(NamedTuple):
    """What to make of each file.

    Attributes:
        name: For the progress bar and for messages.
        fingerprint: Of every setting that the arrays depend on.
        writer: From a file's own sample rate.
        follows_rate: Whether the bands may depend on that.
        suffix: The outputs'.
        mono: Whether the channels are mixed.
    """

    name: str
    fingerprint: str
    writer: Callable[[int], Writer]
    follows_rate: bool = False
    suffix: str = ".npy"
    mono: bool = True


def mirror(sources: Sequence[str], ledger: Ledger, job: Job, *, overwrite: bool, strict: bool) -> str:
    """Write what is not there yet, and say how it went."""
    places, present = destinations(sources, ledger.folder, job.suffix), ledger.present()
    writer_for = functools.cache(job.writer)
    bands = len(
        writer_for(limits.SAMPLE_RATE // 10).axes.center_freq
    )  # A bad flag is one error, not one for each file.
    described = axes.read(ledger.folder, overwrite)
    if not overwrite:
        _refuse_mixing(places, present, job, bands)
    todo = {file: place for file, place in places.items() if overwrite or not place.exists()}
    if todo and job.follows_rate:
        kept = {place: entry for place, entry in present.items() if entry.settings == job.fingerprint}
        _refuse_other_bands(places, kept, todo, writer_for)
    _remove_drafts(places.values())
    try:
        skipped = _write_each(todo, ledger, job._replace(writer=writer_for), strict or len(places) == 1)
    finally:
        present, files, found = ledger.present(), {place: file for file, place in places.items()}, {}
        for place, entry in present.items():
            if entry.settings != job.fingerprint:
                found[place] = described(place)
            elif entry.rate or place in files:  # The first version of the ledger had no rates.
                found[place] = writer_for(entry.rate or audio_rate(files[place])).axes
        axes.write(ledger.folder, found)
    if skipped == len(places):
        raise ValueError(f"none of the {skipped} files could be read")
    if stale := [place for place, entry in present.items() if entry.settings != job.fingerprint]:
        others = f" and {len(stale) - 1} more" * (len(stale) > 1)
        warnings.warn(
            f"the folder is now mixed: {stale[0]}{others} had other settings; redo or delete those", stacklevel=2
        )
    written = f"{len(todo) - skipped} file{'s' * (len(todo) - skipped != 1)}"
    return f"Wrote {written} to {ledger.folder}; {len(places) - len(todo)} already there, {skipped} skipped."


@torch.inference_mode()
def _write_each(todo: dict[str, Path], ledger: Ledger, job: Job, strict: bool) -> int:
    """Returns how many were skipped."""
    skipped, seconds = 0, 0.0
    with tqdm(todo.items(), job.name.title(), unit=" files", leave=False) as bar:

        def counted(file: str, rate: int) -> Iterator[Tensor]:
            nonlocal seconds
            for block in stream_audio(file, rate, job.mono):
                yield block
                seconds += block.size(-1) / rate
                bar.set_postfix_str(f"{seconds / 60:.1f} min of audio", refresh=block.size(-1) > 5 * rate)

        for file, place in bar:
            try:
                own, write = job.writer(audio_rate(file))
                with atomic(place, _draft_suffix(place)) as draft:
                    write(counted(file, own.sample_rate), draft)
                    ledger.add(place, draft, job.fingerprint, own.sample_rate, file)
            except (ValueError, FileNotFoundError) as error:
                message = str(error) if file in str(error) else f"{file}: {error}"
                if strict:
                    raise ValueError(message) from None
                warnings.warn(f"skipped: {message}", stacklevel=2)
                skipped += 1
    return skipped


def destinations(sources: Sequence[str], out: Path, suffix: str) -> dict[str, Path]:
    """Each audio file's place in the mirrored tree. Files that differ only in their suffix keep it."""
    places: dict[str, Path] = {}
    for source in sources:
        root = source if len(sources) == 1 and os.path.isdir(source) else os.path.dirname(os.path.abspath(source))
        places |= {file: out / os.path.relpath(file, root) for file in find_audio(source)}
    stems = collections.Counter(str(place.with_suffix("")).casefold() for place in places.values())
    owners: dict[Path, str] = {}
    for file, place in places.items():
        alone = stems[str(place.with_suffix("")).casefold()] == 1
        places[file] = place.with_suffix(suffix) if alone else place.with_name(place.name + suffix)
        if owners.setdefault(places[file], file) != file:
            raise ValueError(
                f"{owners[places[file]]} and {file} would both become {places[file]}; give their common folder"
            )
    return places


def _refuse_mixing(places: dict[str, Path], present: dict[Path, Entry], job: Job, bands: int) -> None:
    """Each file that is there must be what this command would have written."""
    cure = "choose another --out, or pass --overwrite"
    for place, entry in present.items():
        # Version 1 could leave a mixed folder under one fingerprint, which only the shapes may show.
        if entry.settings != job.fingerprint or (entry.stamp is None and shape_of(place)[:1] != (bands,)):
            raise FileExistsError(f"{place} holds {job.name} made with other settings; {cure}")
    for file, place in places.items():
        if place not in present and place.exists():
            raise FileExistsError(f"{place} is there already, and nothing says what it was made from; {cure}")
        if place in present and not present[place].is_from(file):
            raise FileExistsError(
                f"{place} was made from other audio than {file}, then at {present[place].source}; {cure}"
            )


def _refuse_other_bands(
    places: dict[str, Path], present: dict[Path, Entry], todo: dict[str, Path], writer_for: Callable[[int], Writer]
) -> None:
    """A row must be the same band in every file, and the default centres depend on the sample rate."""
    redone = set(todo.values())
    examples = {entry.rate: entry.source for place, entry in present.items() if entry.rate and place not in redone}
    for file, place in places.items():
        if file in todo or (place in present and not present[place].rate):
            with contextlib.suppress(ValueError, FileNotFoundError):  # It is named when its turn comes.
                examples.setdefault(audio_rate(file), file)
    layouts = set()
    for rate in examples:
        with contextlib.suppress(ValueError):
            layouts.add(tuple(round(hz, 1) for hz in writer_for(rate).axes.center_freq))
    if len(layouts) > 1:
        named = ", ".join(f"{file} is at {rate} Hz" for rate, file in sorted(examples.items())[:4])
        raise ValueError(
            f"the files differ in sample rate, so a row would not be the same band in each ({named}); "
            f"pass --sample_rate, such as {max(examples)}"
        )


def _draft_suffix(place: Path) -> str:
    """Not ``.npy``, which would pass for features. It tells whose draft this is."""
    return "-" + hashlib.sha256(os.fsencode(place.name)).hexdigest()[:12]


def _remove_drafts(places: Iterable[Path]) -> None:
    """Those that a killed run left of these files. Another run may be at work on other files in the same folders."""
    suffixes: dict[Path, set[str]] = collections.defaultdict(lambda: {".npy"})  # as before version 0.2
    for place in places:
        suffixes[place.parent].add(_draft_suffix(place))
    for folder, own in suffixes.items():
        for draft in folder.glob(f".{'[0-9a-f]' * 12}.part*"):
            if draft.name.partition(".part")[2] in own:
                draft.unlink(missing_ok=True)
