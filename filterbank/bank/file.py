"""Bank files: JSON in physical units, described in docs/formats.md."""

from typing import Any

from ..core import checks, documents
from ..core.files import PathLike
from .quantities import GAMMACHIRP, QUANTITIES

VERSION = 2
AUTOMATIC = "automatic_kernel"
ADDED = (AUTOMATIC, "even_frames")  # the keys that version 1 lacks
FITTED_FOR = "events_per_second"  # in a file that `fit` wrote. It is no setting of the bank.
_SHARED = ("sample_rate", "kernel_size", "carrier", "norm", "samples_per_period", "trainable")
KEYS = {
    "filterbank.Gammatone": (*_SHARED, *QUANTITIES),
    "filterbank.Gammachirp": (*_SHARED, *(quantity.name for quantity in GAMMACHIRP)),
}


def document(settings: dict[str, Any]) -> dict[str, Any]:
    """A bank's settings, with the name and version of their format. Those in an old checkpoint are of version 1."""
    kind = next(name for name, keys in KEYS.items() if set(keys) == set(settings) - {*ADDED, FITTED_FOR})
    return {"format": kind, "format_version": VERSION if AUTOMATIC in settings else 1, **settings}


def write_settings(settings: dict[str, Any], path: PathLike) -> None:
    documents.write(path, document(settings))


def settings_in(fields: Any, path: PathLike) -> dict[str, Any]:
    """The keyword arguments of the bank in a document. The bank itself checks their values."""
    kind = fields.get("format") if isinstance(fields, dict) else None
    if kind == "filterbank.Layer":
        raise ValueError(f"{path} holds a whole layer, not only a bank; open it with filterbank.load or --front_end")
    if not isinstance(kind, str) or kind not in KEYS:
        raise ValueError(f'{path} is not a bank file: it lacks "format": "filterbank.Gammatone"')
    keys = KEYS[kind] if fields.get("format_version") == 1 else (*KEYS[kind], *ADDED)
    fields = {key: value for key, value in fields.items() if key != FITTED_FOR}
    return documents.contents(fields, path, VERSION, keys, nullable=["samples_per_period"])


def fitted_for(path: PathLike) -> float | None:
    """The events a second that the bank in this file was fitted for, if it says."""
    rate = documents.read(path).get(FITTED_FOR)
    return None if rate is None else checks.number(f"{FITTED_FOR} in {path}", rate, 0)
