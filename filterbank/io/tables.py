"""Delimited text as people and spreadsheets save it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..core import limits
from ..core.files import PathLike, atomic, read_text

SEPARATORS = ",;\t| "
HEADER_ROWS = 100  # How far down the header may be.
_UNIT = re.compile(r"(.*?)\s*[(\[]\s*([^)\]]*?)\s*[)\]]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SPACED = re.compile(r"(?<=\d)['\u2019 \u00a0\u202f](?=\d{3}(\D|$))")


@dataclass
class Table:
    """The wanted columns of a file as text, with each row's line number and each column's unit, if it names one."""

    path: PathLike
    separator: str
    lines: list[int]
    columns: dict[str, list[str]]
    units: dict[str, str]

    def fault(self, row: int, message: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.lines[row]}: {message}")

    def text(self, name: str) -> list[str]:
        """A column that must be filled in, without the apostrophes that :func:`write_table` adds."""
        cells = self.columns[name]
        if "" in cells:
            raise self.fault(cells.index(""), f"{name} is empty; fill it in or delete the row")
        return [cell[1:] if cell[0] == "'" and _FORMULA.match(cell) else cell for cell in cells]

    def numbers(self, *names: str) -> list[list[float]]:
        """Columns as finite floats. The decimal mark is judged once, from all of them."""
        columns = [[_SPACED.sub("", cell.lstrip("'")).replace("\u2212", "-") for cell in self.text(n)] for n in names]
        mark = self._decimal_mark(columns)
        other = "," if mark == "." else "."
        for name, cells in zip(names, columns, strict=True):
            for row, cell in enumerate(cells):
                if other in cell and _GROUPED[other].fullmatch(cell.partition(mark)[0]):
                    cell = cell.replace(other, "")
                cells[row] = cell = cell.replace(mark, ".") if other not in cell else ""
                if not _NUMBER.fullmatch(cell) or math.isinf(float(cell)):
                    raise self.fault(row, f"{name} is {self.columns[name][row]!r:.40}, which is not a finite number")
        return [list(map(float, cells)) for cells in columns]

    def _decimal_mark(self, columns: list[list[str]]) -> str:
        proof: dict[str, tuple[int, str]] = {}
        doubt: dict[str, tuple[int, str]] = {}
        for cells in columns:
            for row, cell in enumerate(cells):
                place = max(cell.rfind("."), cell.rfind(","))
                if place >= 0 and cell[place] not in proof and cell.count(cell[place]) == 1:
                    (doubt if _GROUPED[cell[place]].fullmatch(cell) else proof).setdefault(cell[place], (row, cell))
        if len(proof) == 2:
            (_, first), (row, second) = sorted(proof.values())
            raise self.fault(row, f"{second!r:.40} and {first!r:.40} use different decimal marks; use one throughout")
        if proof:
            return next(iter(proof))
        if "," in doubt and (self.separator != ";" or "." in doubt):
            row, cell = doubt[","]
            raise self.fault(
                row, f"the comma in {cell!r} may mark decimals or thousands; write it with a point, or none"
            )
        return "," if "," in doubt else "."


def split_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    reader = csv.reader(io.StringIO(text + "\n\0"), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        # A quote left open swallows the rest of the file into one cell, and would silently drop those rows.
        if cells and cells[-1].endswith("\0"):
            if cells != ["\0"]:
                raise csv.Error("the file ends inside quotes")
            return
        yield reader.line_num, [cell.strip().strip("\ufeff\u200b") for cell in cells]


def heading(cell: str, aliases: Mapping[str, str]) -> tuple[str, str]:
    """A header cell's column name and unit: "Time (ms)" is ``("time", "ms")``."""
    name, unit = cell.casefold().lstrip("# ").rstrip(":*"), ""
    if len(name) < 80 and (match := _UNIT.fullmatch(name)):
        name, unit = match.groups()
    name = "_".join(name.replace("-", " ").split())
    return aliases.get(name, name), unit


def read_table(path: PathLike, required: Sequence[str], optional: Sequence[str], aliases: Mapping[str, str]) -> Table:
    """Find the header, by the required names, under any titles and with any common separator; read what follows."""
    text = read_text(path, limits.TABLE_FILE_BYTES)
    best = None
    for separator in SEPARATORS:
        rows = split_rows(text, separator)
        try:
            for line, header in itertools.islice(rows, HEADER_ROWS):
                if set(required) <= {heading(cell, aliases)[0] for cell in header}:
                    # Words of a title can look like a header split by spaces, so spaces are the last resort.
                    if best is None or (line < best[0] and separator != " "):
                        best = line, header, separator, rows
                    break
        except csv.Error:
            continue
    if best is None:
        start = text.strip().partition("\n")[0]
        raise ValueError(f"{path} has no header row with the columns {' and '.join(required)}; it starts {start!r:.60}")

    line, header, separator, rows = best
    table, places = Table(path, separator, [], {}, {}), {}
    for place, (name, unit) in enumerate(heading(cell, aliases) for cell in header):
        if name in places:
            raise ValueError(f"{path}, line {line}: two columns mean {name}; rename or delete one")
        if name in required or name in optional:
            places[name], table.columns[name], table.units[name] = place, [], unit
    try:
        for line, cells in rows:
            if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if any(cells[len(header) :]):
                raise ValueError(
                    f"{path}, line {line}: {len(cells)} values under {len(header)} headings; "
                    "if numbers have decimal commas, quote them or separate the columns with semicolons"
                )
            table.lines.append(line)
            for name, place in places.items():
                table.columns[name].append(cells[place] if place < len(cells) else "")
    except csv.Error as error:
        raise ValueError(f"{path}, after line {line}: {error}; look for an unclosed quote") from None
    return table


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        for row in itertools.chain([header], rows):
            writer.writerow(["'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row])
