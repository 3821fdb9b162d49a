"""Audiograms as clinics and the Clarity Challenge write them.

A wrong audiogram spoils every score in silence. So a heading counts only if each of its words is known, and a value
only for the ear that it stands under.
"""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from ..core import audiograms, limits
from ..core.files import PathLike, read_text
from .tables import HEADER_ROWS, SEPARATORS, Table, split_rows

Ears = dict[str, dict[float, float]]  # "left", "right" or the two; or else "both". Each maps Hz to dB HL.
Row = tuple[int, Sequence[str]]  # a line's number, and its cells

_EARS = {"left": "left", "l": "left", "le": "left", "right": "right", "r": "right", "re": "right", "both": "both"}
_OF_FREQUENCY = {"frequency", "frequencies", "freq", "f", "hz", "khz"}
_OF_LOSS = {"db", "hl", "dbhl", "loss", "level", "threshold", "thresholds", "air", "ac"}
_FILLERS = {"ear", "ears", "hearing", "conduction", "masked", "unmasked", "in"}
_BONE = {"bone", "bc"}
_OTHER_UNITS = {"spl", "dbspl", "fs", "dbfs", "sl", "dbsl", "dba", "nhl", "dbnhl"}
_LEAST = -15  # dB HL. Few audiometers go under -10, so less is a loss that was written as a negative number.
_FREQUENCY = re.compile(r"'?(\d[\d.,\s]*?(?:e[+-]?\d\d?)?)\s*(k?)(hz)?", re.IGNORECASE)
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
        ears = _ears(_table(path, text))
    try:
        for losses in ears.values():
            if (least := float(audiograms.checked(losses).losses.min())) < _LEAST:
                raise ValueError(f"{least:g} dB HL is better than any ear hears; write losses as positive numbers")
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
            ear: dict(zip(own["audiogram_cfs"], own[f"audiogram_levels_{ear[0]}"], strict=True))
            for ear in ("left", "right")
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


def _words(cell: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", cell).casefold()))


def _is_frequency(heading: str) -> bool:
    words = _words(heading) - {"in", "test"}
    return bool(words) and words <= _OF_FREQUENCY and not re.search(r"\d", heading)


def _is_scale(cells: Sequence[str]) -> bool:
    """Are these the frequencies of an audiogram, after any labels, and not a frequency with its losses?"""
    found = [_hertz(cell) for cell in itertools.dropwhile(lambda cell: _hertz(cell) is None, filter(None, cells))]
    return None not in found and len(set(found)) == len(found) >= 3 and bool({500, 1000, 2000} & {*found})


def _table(path: PathLike, text: str) -> Table:
    """The columns of frequencies and of ears, whichever way the table lies."""
    aligned = "\n".join(re.sub(" {2,}", "\t", line.strip()) for line in text.split("\n"))
    tries = [(text, separator, False) for separator in SEPARATORS.strip(" ")]
    for source, separator, spaced in (*tries, (aligned, "\t", True), (aligned.replace("\t", " "), " ", True)):
        rows: list[Row] = []
        with contextlib.suppress(csv.Error):
            rows = [row for row in split_rows(source, separator) if any(row[1])]
        for index, (line, header) in enumerate(rows[:HEADER_ROWS]):
            across = _is_scale(header)
            if across or (any(map(_is_frequency, header)) and len(list(filter(None, header))) > 1):
                body = [row for row in rows[index + 1 :] if row[1] != header and not _is_comment(row[1])]
                title = _words(" ".join(cell for _, cells in rows[:index] for cell in cells))
                _check_widths(path, header, body, spaced)
                if across:
                    return _columns(path, separator, *_turned(path, line, header, body), title)
                return _columns(path, separator, (line, header), body, title)
            if all(_hertz(cell.lstrip("-")) is not None for cell in header if cell) and len(header) > 1:
                break  # The values have begun.
    start = text.strip().partition("\n")[0]
    raise ValueError(
        f"{path} has no header row with the column frequency, or with frequencies; it starts {start!r:.60}"
    )


def _is_comment(cells: Sequence[str]) -> bool:
    """A row of values whose first is a spreadsheet's ``#DIV/0!`` is none."""
    return cells[0].startswith("#") and all(_hertz(cell.lstrip("-")) is None for cell in cells[1:])


def _check_widths(path: PathLike, header: Sequence[str], body: list[Row], spaced: bool) -> None:
    for line, cells in body:
        if any(cells[len(header) :]) or (spaced and len(cells) != len(header)):
            cure = 'write "-" for what was not tested, or use commas' if spaced else "quote any decimal commas"
            raise ValueError(f"{path}, line {line}: {len(cells)} values under {len(header)} headings; {cure}")


def _turned(path: PathLike, line: int, header: Sequence[str], body: list[Row]) -> tuple[Row, list[Row]]:
    """The header and the rows of a table whose frequencies run along a row. Each cell stays with its frequency."""
    labels = next(place for place, cell in enumerate(header) if _hertz(cell) is not None)
    for own, cells in body:
        if stray := [cell for cell in cells[:labels] if _hertz(cell.lstrip("-")) is not None]:
            raise ValueError(f"{path}, line {own}: {stray[0]!r:.40} is under a heading that is not a frequency")
    names = ["frequency", *(" ".join(filter(None, cells[:labels])) or "dB HL" for _, cells in body)]
    columns = itertools.zip_longest(header[labels:], *(cells[labels:] for _, cells in body), fillvalue="")
    return (line, names), [(line, column) for column in columns if any(column)]


def _columns(path: PathLike, separator: str, header: Row, body: list[Row], title: set[str]) -> Table:
    def refusal(fault: str) -> ValueError:
        return ValueError(f"{path}, line {header[0]}: {fault}")

    if strange := title & _OTHER_UNITS or ("air" not in title and title & _BONE):
        raise refusal(f"the title above says {min(strange)!r}, but the scores need air conduction in dB HL")
    table, unknown = Table(path, separator, [line for line, _ in body], {}, {}), []
    for place, heading in enumerate(header[1]):
        cells, words = [row[place] if place < len(row) else "" for _, row in body], _words(heading)
        ears = {_EARS[word] for word in words & _EARS.keys()}
        if words & _BONE:
            continue
        if words & _OTHER_UNITS:
            raise refusal(f"{heading!r:.60} is not in dB HL; convert it, as the scores need hearing levels")
        if _is_frequency(heading):
            name = "frequency"
        elif len(ears) < 2 and (ears or words & _OF_LOSS) and words <= _EARS.keys() | _OF_LOSS | _FILLERS:
            named = ears or title & {"left", "right"}
            name = min(named) if len(named) == 1 else "both"
        elif ears or {cell.casefold() for cell in cells} & {"left", "right", "l", "r"}:
            raise refusal(f"{heading!r:.60} is not understood; name each ear's thresholds left or right, or delete it")
        else:
            unknown += [heading] * any(re.search(r"\d", cell) for cell in cells)
            continue
        if name in table.columns:
            raise refusal(f"{heading!r:.60} is a second set of values for {name}; delete one")
        table.columns[name] = cells
    found = set(table.columns) - {"frequency"}
    if found not in ({"both"}, {"left", "right"}) and (unknown or len(found) != 1):
        cause = f"{unknown[0]!r:.60} is not understood; " if unknown else ""
        raise refusal(f"{cause}it must have one set of values named dB HL, or else sets named left and right")
    return table


def _ears(table: Table) -> Ears:
    hertz = [_hertz(cell) for cell in table.text("frequency")]
    for row, (cell, value) in enumerate(zip(table.text("frequency"), hertz, strict=True)):
        if value is None or value in hertz[:row]:
            fault = "not one such as 1000, 1k or 1000 Hz" if value is None else "there twice"
            raise table.fault(row, f"the frequency {cell!r:.40} is {fault}")
    ears: Ears = {}
    for name in [name for name in ("left", "right", "both") if name in table.columns]:
        if tested := [row for row, cell in enumerate(table.columns[name]) if cell.casefold() not in _UNTESTED]:
            cells: dict[str, list[str]] = {name: [_DECIBELS.sub("", table.columns[name][row]) for row in tested]}
            own = Table(table.path, table.separator, [table.lines[row] for row in tested], cells, {})
            ears[name] = {hertz[row] or 0.0: loss for row, loss in zip(tested, *own.numbers(name), strict=True)}
    if not ears:
        raise ValueError(f"{table.path} has no values in dB HL")
    return ears
