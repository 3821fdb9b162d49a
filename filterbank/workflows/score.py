"""The hearing-aid indices of two files, or of two folders whose files are matched by name."""

import collections
import os
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from .. import metrics
from ..core import audiograms
from ..core.files import refuse_overwrite, relative
from ..io.audio import find_audio, load_audio
from ..io.audiograms import Ears
from ..io.tables import write_table
from ..metrics.pairs import Inaudible

Row = dict[str, Any]
_SIDES = ("left", "right")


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
def _scores(estimate: str | None, target: str | None, ears: Ears, level: float, names: Sequence[str]) -> Row:
    if estimate is None or target is None:
        return {"problem": f"{estimate or target} has no {'target' if estimate else 'estimate'} of the same name"}
    clean, rate = load_audio(target, mono=False)
    heard = load_audio(estimate, rate, mono=False)[0]
    if max(len(clean), len(heard)) > 2:
        return {"problem": f"{target if len(clean) > 2 else estimate} has more than two channels"}
    if (share := _clipped(heard)) > 1e-3:
        warnings.warn(
            f"{estimate} is at full scale in {share:.1%} of its samples; if it was clipped when it was saved, "
            "which lowers its scores, save it as floats",
            stacklevel=2,
        )
    length, longest = sorted((clean.size(1), heard.size(1)))
    if longest > 1.1 * length + 0.1 * rate:
        warnings.warn(
            f"{estimate} and {target} differ in length, so only the first {length / rate:.2f} s count", stacklevel=2
        )
    row: Row = {}
    sides = _SIDES if max(len(clean), len(heard), len(ears)) > 1 else ("",)
    for name in names:
        found = {}
        for channel, side in enumerate(sides):
            pair = (audio[channel % len(audio), :length] for audio in (heard, clean))
            try:
                found[side] = float(getattr(metrics, name)(*pair, rate, ears.get(side, ears.get("both")), level=level))
            except Inaudible as error:
                row.setdefault("problem", f"{target}, {name}{side and f', {side} ear'}: {error}")
        row |= {f"{name}_{side}": value for side, value in found.items() if side} | (
            {name: max(found.values())} if found else {}
        )
    return row


def score(
    estimates: str, targets: str, ears: Ears, level: float, names: Sequence[str], out: Path | None, overwrite: bool
) -> str:
    """Score each pair, write a row for it to ``out``, and return the means. An interruption keeps the rows so far."""
    audiograms.checked_level(level)
    names, rows, found = list(dict.fromkeys(names)), [], pairs(estimates, targets)
    if out:
        if out.suffix.lower() != ".csv":
            raise ValueError(f"--out must be a .csv file, got {out}")
        refuse_overwrite(out, overwrite)
    try:
        for name, (estimate, target) in tqdm(found.items(), unit="pair", disable=None, leave=False):
            try:
                row = _scores(estimate, target, ears, level, names)
            except (ValueError, OSError) as error:
                row = {"problem": str(error)}
            if "problem" in row and (len(found) > 1 or row.keys() & names):
                warnings.warn(row["problem"], stacklevel=2)
            rows.append({"file": name} | row)
    finally:
        columns = [
            key
            for name in names
            for key in (name, *(f"{name}_{side}" for side in _SIDES))
            if any(key in row for row in rows)
        ]
        if out and columns:
            header = ["file", *columns, "problem"]
            cells = (
                [round(row[key], 5) if key in columns and key in row else row.get(key, "") for key in header]
                for row in rows
            )
            write_table(out, header, cells)
    if not columns:
        raise ValueError(
            rows[0]["problem"]
            if len(rows) == 1
            else f"none of the {len(rows)} files could be scored; each is named above"
        )
    return _summary(rows, names) + (f"\nWrote {out}." if out else "")


def _summary(rows: list[Row], names: Sequence[str]) -> str:
    def mean(key: str) -> str:
        return f"{statistics.fmean(row[key] for row in rows if key in row):.4f}"

    lines = []
    for name in names:
        count = sum(name in row for row in rows)
        keys = {side: f"{name}_{side}" for side in _SIDES}
        sides = ", ".join(f"{side} {mean(key)}" for side, key in keys.items() if any(key in row for row in rows))
        of = f", the mean of {count} pairs" * (count > 1) + f" (the better ear; {sides})" * bool(sides)
        lines.append(f"{name.upper()}: {mean(name)}{of}" if count else f"{name.upper()}: no pair could be scored")
    if skipped := sum("problem" in row for row in rows):
        lines.append(f"{skipped} of the {len(rows)} could not be scored in full; each is named above.")
    return "\n".join(lines)
