"""Rules for every stored file: written whole or not at all, never over earlier work unasked, and versioned."""

import contextlib
import contextvars
import math
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_waiting: contextvars.ContextVar[list[tuple[Path, Path]] | None] = contextvars.ContextVar("waiting", default=None)


@contextlib.contextmanager
def atomic(path: PathLike, suffix: str | None = None) -> Iterator[Path]:
    """Yield a hidden file beside ``path`` to write. It takes ``path``'s place only once it is whole and on disk.

    The draft's name ends in ``suffix``; by default in that of ``path``, by which some writers choose a format.
    """
    target = Path(path)
    with together():
        waiting, entry = _waiting.get(), (_beside(target, suffix), target)
        assert waiting is not None
        try:
            with _naming(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                yield entry[0]
                with entry[0].open("rb+") as written:
                    os.fsync(written.fileno())
        except BaseException:
            _remove([entry[0]])
            raise
        waiting.append(entry)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The files written inside take their places at the end: all of them or, after any failure, none."""
    if _waiting.get() is not None:
        yield
        return
    token = _waiting.set(waiting := list[tuple[Path, Path]]())
    try:
        yield
        _move_in(waiting)
    finally:
        _waiting.reset(token)
        _remove(draft for draft, _ in waiting)


def _move_in(waiting: list[tuple[Path, Path]]) -> None:
    spares = {target: _beside(target) for _, target in waiting[:-1] if target.exists()}
    try:
        for target, spare in spares.items():
            with _naming(target):
                shutil.copy2(target, spare)
        for draft, target in waiting:
            with _naming(target):
                _replace(draft, target)
    except BaseException:
        if any(draft.exists() for draft, _ in waiting):  # Or an interrupt has come just after the last move.
            for target in (target for draft, target in waiting if not draft.exists()):
                _replace(spares.pop(target), target) if target in spares else target.unlink()
        raise
    finally:
        _remove(spares.values())


def _replace(draft: Path, target: Path) -> None:
    """Windows refuses while a virus scanner or a viewer has the old file open, which is often only for a moment."""
    for pause in (0.02, 0.08, 0.3):
        with contextlib.suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)


def _beside(target: Path, suffix: str | None = None) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}.part{target.suffix if suffix is None else suffix}")


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _naming(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise type(error)(f"could not write {target}: {error.strerror or error}; any earlier file is intact") from None


def relative(path: PathLike, root: PathLike) -> str:
    """With forward slashes, so that patterns and tables mean the same on every system."""
    return os.path.relpath(path, root).replace(os.sep, "/")


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def append_line(path: Path, line: str) -> None:
    """Add a line to a record, and see it onto the disk. It starts afresh, in case the last one was cut short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(b"\n" + line.encode())
        file.flush()
        os.fsync(file.fileno())


def existing_file(path: PathLike) -> Path:
    """``path``, if it is a file."""
    found = Path(path)
    if found.is_dir():
        raise IsADirectoryError(f"{found} is a folder; give the path of a file")
    if not found.is_file():
        raise FileNotFoundError(f"{found} does not exist; check the path")
    return found


def refuse_overwrite(path: PathLike, overwrite: bool) -> None:
    if not overwrite and Path(path).exists():
        raise FileExistsError(
            f"{path} already exists; choose another name, or pass --overwrite (in Python, overwrite=True)"
        )


def check_version(path: PathLike, version: Any, newest: int) -> None:
    """Refuse a format version that this release does not know."""
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r:.40}, not a whole number from 1")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {newest}; upgrade filterbank"
        )


def read_text(path: PathLike, limit: int) -> str:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark, with plain line ends."""
    size = existing_file(path).stat().st_size
    if size > limit:
        raise ValueError(f"{path} is {size:,} bytes, over the limit of {limit:,} for this kind of file")
    import charset_normalizer

    # Without a threshold, any table of symbols passes for text. The detector ranks short files badly, so UTF-8 and then
    # Windows-1252 come first: in those, a table in a wide encoding has NULs.
    found = charset_normalizer.from_bytes(Path(path).read_bytes(), threshold=math.inf, cp_isolation=_ENCODINGS)
    ranked = sorted(found, key=lambda each: [name not in each.could_be_from_charset for name in _ENCODINGS[:2]])
    texts = map(str, ranked)
    if (text := next((text for text in texts if "\0" not in text), None)) is None:
        raise ValueError(f"{path} is not a text file; if it is a workbook, save it as CSV")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
