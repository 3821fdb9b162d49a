"""Audiograms as clinics and the Clarity Challenge write them."""

import csv
import itertools
import json
import re
from typing import Any

from ..core import audiograms, limits
from ..core.files import PathLike, read_text
from .tables import HEADER_ROWS, SEPARATORS, Table, heading, read_table, split_rows

Ears = dict[str, dict[float, float]]  # "left" and "right", or "both": each a mapping from Hz to dB HL

_NAMES = {
    "frequency": "frequency frequencies freq f hz khz",
    "left": "left l left_ear le",
    "right": "right r right_ear re",
    "both": "both db hl db_hl dbhl loss hearing_loss level hearing_level threshold thresholds",
}
_ALIASES = {
    word + unit: name
    for name, words in _NAMES.items()
    for word in words.split()
    for unit in ("", *(("_hz", "_khz") if name == "frequency" else ("_db", "_hl", "_db_hl", "_dbhl", "_ac")))
}
_EARS = ("left", "right", "both")
_FREQUENCY = re.compile(r"'?(\d[\d.,\s]*?)\s*(k?)(hz)?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d?[.,\s]\d{3}([.,]0+)?")
_DECIBELS = re.compile(r"\s*db(\s*hl)?$", re.IGNORECASE)
_UNTESTED = ("", "-", "\u2013", "na", "n/a", "nt", "dnt")


def load_audiogram(path: PathLike, listener: str | None = None) -> Ears:
    """From a table in either orientation, or from a ``listeners.json`` and one of its names."""
    text = read_text(path, limits.BANK_FILE_BYTES)
    if text.lstrip().startswith("{"):
        ears = _listener(path, text, listener)
    elif listener is not None:
        raise ValueError(f"--listener is for a listeners.json, and {path} is a table; leave it out")
    else:
        ears = _ears(_across(path, text) or read_table(path, ["frequency"], _EARS, _ALIASES))
    try:
        for losses in ears.values():
            audiograms.checked(losses)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
    return ears


def _listener(path: PathLike, text: str, name: str | None) -> Ears:
    try:
        everyone: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if name not in everyone:
        wrong = "needs --listener" if name is None else f"has no listener {name!r}"
        raise ValueError(f"{path} {wrong}; its names include {', '.join(list(everyone)[:5]) or 'none':.100}")
    try:
        own = everyone[name]
        return {
            ear: dict(zip(own["audiogram_cfs"], own[f"audiogram_levels_{ear[0]}"], strict=True)) for ear in _EARS[:2]
        }
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            f"{path}: {name} must have audiogram_cfs, audiogram_levels_l and audiogram_levels_r, as lists of one length"
        ) from None


def _hertz(cell: str) -> float | None:
    """The cells 1k, 1000 Hz and 1,000 are alike. No audiogram goes under 20 Hz, so a smaller number is in kHz."""
    if not (match := _FREQUENCY.fullmatch(cell)):
        return None
    digits = re.sub(r"[.,\s]", "", match[1], count=1) if _GROUPED.fullmatch(match[1]) and not match[2] else match[1]
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        return None
    return 1000 * value if match[2] or (value < 20 and not match[3]) else value


def _is_scale(cells: list[str]) -> bool:
    """Are these the frequencies of an audiogram, and not a frequency's two losses?"""
    found = [_hertz(cell) for cell in cells]
    return (
        len(found) >= 3 and None not in found and len(set(found)) == len(found) and bool({500, 1000, 2000} & {*found})
    )


def _across(path: PathLike, text: str) -> Table | None:
    """The table turned upright, if its frequencies run along a row."""
    for separator in SEPARATORS:
        try:
            rows = [row for row in split_rows(text, separator) if any(row[1]) and not row[1][0].startswith("#")]
        except csv.Error:
            continue
        for index, (line, header) in enumerate(rows[:HEADER_ROWS]):
            names = {heading(cell, _ALIASES)[0] for cell in header}
            if "frequency" in names and names & {*_EARS}:
                return None
            labels = len(list(itertools.takewhile(lambda cell: _hertz(cell) is None, header)))
            if _is_scale(scale := [cell for cell in header[labels:] if cell]):
                table = Table(path, separator, [line] * len(scale), {"frequency": scale}, {})
                for own, cells in rows[index + 1 :]:
                    _add_row(table, own, cells, labels)
                return table
    return None


def _add_row(table: Table, line: int, cells: list[str], labels: int) -> None:
    count, names = len(table.lines), [heading(cell, _ALIASES)[0] for cell in cells[:labels] if cell]
    if stray := [cell for cell in cells[:labels] if _hertz(cell.lstrip("-")) is not None]:
        raise ValueError(f"{table.path}, line {line}: {stray[0]!r:.40} is under a heading that is not a frequency")
    ear = next((name for name in names if name in _EARS), None if names else "both")
    if ear is None or ear in table.columns or any(cells[labels + count :]):
        fault = "must start with left, right or dB HL" if ear is None else "has more values than there are frequencies"
        raise ValueError(
            f"{table.path}, line {line}: the row {'is a second one for its ear' if ear in table.columns else fault}"
        )
    table.columns[ear] = (cells[labels:] + [""] * count)[:count]


def _ears(table: Table) -> Ears:
    names = [name for name in _EARS if name in table.columns]
    if not names or ("both" in names and len(names) > 1):
        raise ValueError(f"{table.path} must have one set of values named dB HL, or else one named left and one right")
    hertz = [_hertz(cell) for cell in table.text("frequency")]
    for row, (cell, value) in enumerate(zip(table.text("frequency"), hertz, strict=True)):
        if value is None or value in hertz[:row]:
            fault = "not one such as 1000, 1k or 1000 Hz" if value is None else "there twice"
            raise table.fault(row, f"the frequency {cell!r:.40} is {fault}")
    ears: Ears = {}
    for name in names:
        tested = [row for row, cell in enumerate(table.columns[name]) if cell.casefold() not in _UNTESTED]
        if not tested:
            raise ValueError(f"{table.path} has no values for {name if name != 'both' else 'dB HL'}")
        cells = {name: [_DECIBELS.sub("", table.columns[name][row]) for row in tested]}
        (losses,) = Table(table.path, table.separator, [table.lines[row] for row in tested], cells, {}).numbers(name)
        ears[name] = {hertz[row] or 0.0: loss for row, loss in zip(tested, losses, strict=True)}
    return ears if len(ears) > 1 else {"both": ears[names[0]]}
