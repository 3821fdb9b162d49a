"""The JSON that banks and layers are saved as: versioned, with one key to a line."""

import json
import zipfile
from collections.abc import Collection
from typing import Any

from . import limits
from .files import PathLike, check_version, existing_file, read_text, write_text


def write(path: PathLike, fields: dict[str, Any]) -> None:
    try:
        text = _laid_out(fields, "")
    except ValueError:
        raise ValueError(f"the parameters hold NaN or infinity, so {path} was not written") from None
    write_text(path, text + "\n")


def read(path: PathLike) -> Any:
    if zipfile.is_zipfile(existing_file(path)):
        raise ValueError(
            f"{path} is a checkpoint or another archive; give a JSON file, such as a run's bank.json "
            "(in Python, a checkpoint opens with its task's load_from_checkpoint)"
        )
    text = read_text(path, limits.BANK_FILE_BYTES)
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a bank file or a saved layer, or is damaged: {error}") from None


def contents(
    fields: dict[str, Any], path: PathLike, newest: int, keys: Collection[str], nullable: Collection[str] = ()
) -> dict[str, Any]:
    """A document's fields without its format, once its version is known and it has exactly these keys."""
    check_version(path, fields.get("format_version"), newest)
    rest = {key: value for key, value in fields.items() if key not in ("format", "format_version")}
    return exactly(rest, path, keys, nullable)


def exactly(fields: Any, path: PathLike, keys: Collection[str], nullable: Collection[str] = ()) -> dict[str, Any]:
    """``fields``, if it has these keys and no others. A default must never stand in for a key that was lost."""
    if not isinstance(fields, dict):
        raise ValueError(f"{path} is damaged: it has {fields!r:.40} in place of the keys {', '.join(keys)}")
    for key in fields:
        if key not in keys:
            raise ValueError(f"{path} has the unknown key {key!r:.60}; the keys are {', '.join(keys)}")
    for key in keys:
        if key not in fields or (fields[key] is None and key not in nullable):
            raise ValueError(f"{path} is damaged: it has no value for {key!r}")
    return fields


def _laid_out(value: Any, indent: str) -> str:
    if not isinstance(value, dict) or not value:
        return json.dumps(value, allow_nan=False)
    lines = (f"{indent}  {json.dumps(key)}: {_laid_out(entry, indent + '  ')}" for key, entry in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields
