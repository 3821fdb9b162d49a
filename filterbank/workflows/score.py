"""The scores of two files, or of two folders whose files are matched by name."""

import collections
import functools
import os
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from tqdm import tqdm

from .. import losses, metrics
from ..algorithms import alignment
from ..core import audiograms
from ..core.files import refuse_overwrite, relative
from ..io.audio import audio_rate, find_audio, load_audio, resample_audio
from ..io.audiograms import Ears
from ..io.tables import write_table
from ..layers.auditory_loss import AuditoryLoss
from ..metrics.pairs import Inaudible
from ..ops.convolve.fft import stretch
from .journal import Journal

Row = dict[str, Any]
_SIDES = ("left", "right")
_COLUMNS = (*_SIDES, "mean")
_PLAIN = {"auditory": "Auditory distance", "si_sdr": "SI-SDR, dB"}  # the scores that need no listener


class Settings(NamedTuple):
    """All that a pair's scores depend on, besides its audio. Without ``ears``, hearing is normal."""

    names: list[str]
    ears: Ears
    level: float | None
    equalize: bool = True


def pairs(estimates: str, targets: str) -> dict[str, tuple[str | None, str | None]]:
    """Each relative name's estimate and target. Suffixes may differ, where that leaves no doubt."""
    found = [find_audio(root) for root in (estimates, targets)]
    if os.path.isdir(estimates) != os.path.isdir(targets):
        raise ValueError(f"{estimates} and {targets} must be two files or two folders")
    if not os.path.isdir(estimates):
        return {os.path.basename(estimates): (estimates, targets)}
    own, theirs = (
        {relative(file, root): file for file in files} for root, files in zip((estimates, targets), found, strict=True)
    )
    matched: dict[str, tuple[str | None, str | None]] = {name: (own[name], theirs.pop(name, None)) for name in own}
    spare = collections.defaultdict(list)
    for name in theirs:
        spare[os.path.splitext(name)[0]].append(name)
    for name, (file, partner) in matched.items():
        if partner is None and len(others := spare[os.path.splitext(name)[0]]) == 1:
            matched[name] = file, theirs.pop(others.pop())
    return dict(sorted((matched | {name: (None, file) for name, file in theirs.items()}).items()))


def _clipped(audio: torch.Tensor) -> float:
    """The share of samples that repeat the one before at full scale."""
    return float(((audio[:, 1:].abs() - 1).abs() < 1e-3).logical_and(audio.diff() == 0).float().mean())


@torch.no_grad()
def _scores(estimate: str | None, target: str | None, settings: Settings) -> Row:
    if estimate is None or target is None:
        return {"problem": f"{estimate or target} has no {'target' if estimate else 'estimate'} of the same name"}
    rate = max(audio_rate(estimate), audio_rate(target))  # A listener hears all that either holds.
    heard, clean = (load_audio(path, rate, mono=False)[0] for path in (estimate, target))
    if max(len(clean), len(heard)) > 2:
        return {"problem": f"{target if len(clean) > 2 else estimate} has more than two channels"}
    if (share := _clipped(heard)) > 1e-3:
        warnings.warn(
            f"{estimate} is at full scale in {share:.1%} of its samples; if it was clipped when it was saved, "
            "which lowers its scores, save it as floats",
            stacklevel=2,
        )
    ears, row = settings.ears, Row()
    if plain := [name for name in settings.names if name in _PLAIN]:
        row |= _without_a_listener(heard, clean, rate, plain) if clean.any() else {"problem": f"{target} is silent"}
    length = max(clean.size(1), heard.size(1))  # What the estimate lacks is lost, and a late one is aligned whole.
    heard, clean = (functional.pad(x, (0, length - x.size(1))) if x.size(1) < length else x for x in (heard, clean))
    sides = [side for side in _SIDES if side in ears] or (_SIDES if max(len(clean), len(heard)) > 1 else [""])
    for name in [name for name in settings.names if name not in _PLAIN]:
        found, options = {}, {} if name == "haspi" else {"equalize": settings.equalize}
        for side in sides:
            pair = (audio[int(side == "right") % len(audio)] for audio in (heard, clean))
            try:
                hearing = ears.get(side, ears.get("both"))
                found[side] = float(getattr(metrics, name)(*pair, rate, hearing, level=settings.level, **options))
            except Inaudible as error:
                row.setdefault("problem", f"{target}, {name}{side and f', {side} ear'}: {error}")
        row |= {f"{name}_{side}": value for side, value in found.items() if side}
        row |= {name: max(found.values())} if found else {}
        row |= {f"{name}_mean": statistics.fmean(found.values())} if len(found) == 2 else {}
    return row


def _without_a_listener(heard: torch.Tensor, clean: torch.Tensor, rate: int, names: list[str]) -> Row:
    """After one alignment for all channels. Each score is the mean over the channels in which the target sounds."""
    loudest = int(clean.square().sum(1).argmax())
    heard = stretch(heard, alignment.lag(heard[loudest % len(heard)], clean[loudest], rate), clean.size(1))
    heard, clean = torch.broadcast_tensors(heard, clean)
    pair, row = [audio[clean.any(1)] for audio in (heard, clean)], Row()
    for name in names:
        if name == "si_sdr":
            row[name] = float(losses.si_sdr(*pair).mean())
        else:
            usable = min(max(rate, 8000), 96000)
            row[name] = float(_distance(usable)(*(resample_audio(audio, rate, usable) for audio in pair)))
    return row


_distance = functools.cache(AuditoryLoss)


def score(estimates: str, targets: str, settings: Settings, out: Path | None, overwrite: bool) -> str:
    """Score each pair, write a row for it to ``out``, and return the means. Run again, it goes on where it stopped."""
    if settings.level is not None:
        audiograms.checked_level(settings.level)
    elif not set(settings.names) <= set(_PLAIN):
        raise ValueError(
            "the hearing-aid indices need --level, the dB SPL of a signal whose RMS is 1; auditory and si_sdr do not"
        )
    names, rows, found = settings.names, list[Row](), pairs(estimates, targets)
    if out and out.suffix.lower() != ".csv":
        raise ValueError(f"--out must be a .csv file, got {out}")
    journal = Journal(out, settings)
    if out:
        refuse_overwrite(out, overwrite or journal.wrote_the_table())
    try:
        for name, files in tqdm(found.items(), unit="pair", disable=None, leave=False):
            if (row := journal.find(files)) is None:
                try:
                    row = _scores(files[0], files[1], settings)
                except (ValueError, OSError) as error:
                    row = {"problem": str(error)}
                if row.keys() & names:
                    journal.add(files, row)
            if "problem" in row and (len(found) > 1 or row.keys() & names):
                warnings.warn(row["problem"], stacklevel=2)
            rows.append({"file": name} | row)
    except BaseException:
        if out and _columns(rows, names) and (not out.exists() or journal.wrote_the_table()):  # never over a whole one
            _write(out, rows, names)
            journal.note_the_table()
        raise
    if not _columns(rows, names):
        all_failed = f"none of the {len(rows)} files could be scored; each is named above"
        raise ValueError(rows[0]["problem"] if len(rows) == 1 else all_failed)
    if out:
        _write(out, rows, names)
        journal.remove()
    return _summary(rows, names) + (f"\nWrote {out}." if out else "")


def _columns(rows: list[Row], names: Sequence[str]) -> list[str]:
    every = (key for name in names for key in (name, *(f"{name}_{column}" for column in _COLUMNS)))
    return [key for key in every if any(key in row for row in rows)]


def _write(out: Path, rows: list[Row], names: Sequence[str]) -> None:
    columns = _columns(rows, names)
    cells = (
        [row["file"], *(round(row[key], 5) if key in row else "" for key in columns), row.get("problem", "")]
        for row in rows
    )
    write_table(out, ["file", *columns, "problem"], cells)


def _summary(rows: list[Row], names: Sequence[str]) -> str:
    def mean(key: str) -> str:
        return f"{statistics.fmean(row[key] for row in rows if key in row):.4f}"

    lines = []
    for name in names:
        count = sum(name in row for row in rows)
        keys = {side: f"{name}_{side}" for side in _COLUMNS}
        sides = ", ".join(f"{side} {mean(key)}" for side, key in keys.items() if any(key in row for row in rows))
        of = f", the mean of {count} pairs" * (count > 1) + f" ({'the better ear; ' * (',' in sides)}{sides})" * bool(
            sides
        )
        lines.append(
            f"{_PLAIN.get(name, name.upper())}: " + (f"{mean(name)}{of}" if count else "no pair could be scored")
        )
    if skipped := sum("problem" in row for row in rows):
        lines.append(f"{skipped} of the {len(rows)} could not be scored in full; each is named above.")
    return "\n".join(lines)
