"""Rules for every stored file: written whole or not at all, never over earlier work unasked, and versioned."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]
_ENCODINGS = ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden file beside ``path`` to write. It takes ``path``'s place only once it is whole and on disk."""
    target = Path(path)
    draft = target.with_name(f".{secrets.token_hex(6)}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(f"could not write {target}: {error.strerror or error}; any earlier file is intact") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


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
        raise FileExistsError(f"{path} already exists; choose another --out, or pass --overwrite")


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
    import chardet

    data = Path(path).read_bytes()
    found = chardet.detect(data.rstrip(b"\x1a"), max_bytes=limit, include_encodings=_ENCODINGS)["encoding"]
    text = "\0"
    with contextlib.suppress(UnicodeError):
        text = data.decode(found) if found else text
    if "\0" in text:
        raise ValueError(f"{path} is not a text file; if it is a workbook, save it as CSV")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
