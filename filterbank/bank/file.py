"""Bank files: JSON in physical units, described in docs/formats.md."""

import json
import zipfile
from typing import Any

from ..core import limits
from ..core.files import PathLike, check_version, existing_file, read_text, write_text
from .quantities import QUANTITIES

FORMAT = "filterbank.Gammatone"
VERSION = 1
_KEYS = ("sample_rate", "kernel_size", "carrier", "norm", "samples_per_period", "trainable", *QUANTITIES)


def write_settings(settings: dict[str, Any], path: PathLike) -> None:
    fields = {"format": FORMAT, "format_version": VERSION, **settings}
    try:
        lines = [f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in fields.items()]
    except ValueError:
        raise ValueError(f"the bank holds NaN or infinity, so {path} was not written") from None
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields


def read_settings(path: PathLike) -> dict[str, Any]:
    """The keyword arguments of the bank in a file. The bank itself checks their values."""
    if zipfile.is_zipfile(existing_file(path)):
        raise ValueError(f"{path} is a checkpoint or another archive; a bank file is JSON, such as a run's bank.json")
    text = read_text(path, limits.BANK_FILE_BYTES)
    try:
        fields = json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a bank file, or is damaged: {error}") from None
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise ValueError(f'{path} is not a bank file: it lacks "format": "{FORMAT}"')
    check_version(path, fields.pop("format_version", None), VERSION)
    for key in fields:
        if key not in _KEYS:
            raise ValueError(f"{path} has the unknown key {key!r:.60}; the keys are {', '.join(_KEYS)}")
    for key in _KEYS:
        if key not in fields or (fields[key] is None and key != "samples_per_period"):
            raise ValueError(f"{path} is damaged: it has no value for {key!r}")
    return fields
