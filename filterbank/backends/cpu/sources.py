"""Which source files a kernel is built from. Numba's own cache watches only the file that defines it."""

import functools
import hashlib
import re
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (.*)", re.MULTILINE)


@functools.cache
def fingerprint(path: Path) -> str:
    """A hash of a module, and of the modules of this package that it imports, directly or through one another."""
    found, waiting = set(), [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imported(file)
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(found))).hexdigest()[:12]


@functools.cache
def _imported(path: Path) -> list[Path]:
    """A package's ``__init__.py`` is left out: kernels take their helpers and constants from the defining module."""
    candidates = []
    for dots, module, names in _RELATIVE_IMPORT.findall(path.read_text("utf-8")):
        place = path.parents[len(dots) - 1].joinpath(*module.split("."))
        candidates += [place.with_suffix(".py"), *(place / f"{name}.py" for name in re.findall(r"\w+", names))]
    return [file for file in candidates if file.is_file()]
