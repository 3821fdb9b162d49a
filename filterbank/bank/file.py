"""Bank files: JSON in physical units, described in docs/formats.md."""

from typing import Any

from ..core import documents
from ..core.files import PathLike
from .quantities import GAMMACHIRP, QUANTITIES

VERSION = 1
_SHARED = ("sample_rate", "kernel_size", "carrier", "norm", "samples_per_period", "trainable")
KEYS = {
    "filterbank.Gammatone": (*_SHARED, *QUANTITIES),
    "filterbank.Gammachirp": (*_SHARED, *(quantity.name for quantity in GAMMACHIRP)),
}


def document(settings: dict[str, Any]) -> dict[str, Any]:
    """A bank's settings, with the name and version of their format."""
    kind = next(name for name, keys in KEYS.items() if set(keys) == set(settings))
    return {"format": kind, "format_version": VERSION, **settings}


def write_settings(settings: dict[str, Any], path: PathLike) -> None:
    documents.write(path, document(settings))


def settings_in(fields: Any, path: PathLike) -> dict[str, Any]:
    """The keyword arguments of the bank in a document. The bank itself checks their values."""
    kind = fields.get("format") if isinstance(fields, dict) else None
    if kind == "filterbank.Layer":
        raise ValueError(f"{path} holds a whole layer, not only a bank; open it with filterbank.load or --front_end")
    if not isinstance(kind, str) or kind not in KEYS:
        raise ValueError(f'{path} is not a bank file: it lacks "format": "filterbank.Gammatone"')
    return documents.contents(fields, path, VERSION, KEYS[kind], nullable=["samples_per_period"])
