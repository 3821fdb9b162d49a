"""The rows that an unfinished ``score`` has worked out. Each is on disk as soon as it is known, so no kill loses it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.files import append_line


class Journal:
    """A hidden file beside the table, with a line of JSON for each row. Without a table, it keeps nothing.

    A row is known by the settings and by its files' paths, sizes and times, so one that is out of date is not found.
    """

    def __init__(self, table: Path | None, settings: Any) -> None:
        self.table, self.settings, self.rows = table, settings, dict[str, Any]()
        self.path = table and table.with_name(f".{table.name}.progress")
        for line in self.path.read_bytes().splitlines() if self.path and self.path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A kill may have cut the last line short.
                self.rows.update(json.loads(line))

    def find(self, files: Sequence[Any]) -> Any:
        return self.rows.get(self._key(files)) if self.rows and all(files) and all(map(os.path.exists, files)) else None

    def add(self, files: Sequence[Any], row: Any) -> None:
        if self.path:
            append_line(self.path, json.dumps({self._key(files): row}))

    def note_the_table(self) -> None:
        """The table is this run's own unfinished one, which it may replace."""
        self.add([self.table], True)

    def wrote_the_table(self) -> bool:
        return bool(self.find([self.table]))

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _key(self, files: Sequence[Any]) -> str:
        stamps = [(os.path.abspath(file), (status := os.stat(file)).st_size, status.st_mtime_ns) for file in files]
        return hashlib.sha256(json.dumps([self.settings, stamps]).encode()).hexdigest()
