"""Saving a whole layer as JSON. docs/formats.md describes the file, and :mod:`.loading` reads it."""

from typing import Any

from ..bank import file
from ..bank.state import Persistent
from ..core import documents
from ..core.files import PathLike

FORMAT = "filterbank.Layer"
VERSION = 2  # Version 1 did not say which of PCEN's values train.


class Saveable(Persistent):
    """A layer that can be built again from a few plain values, and from its bank and its PCEN if it has those."""

    def save(self, path: PathLike) -> None:
        """Write the layer, with all that it has learned, as one JSON file that :func:`filterbank.load` opens."""
        documents.write(path, document(self))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())


def document(layer: Saveable) -> dict[str, Any]:
    kind = next(kind for kind in type(layer).__mro__ if kind.__module__.startswith(f"{__package__}."))
    layer.check_rebuildable(kind)
    bank, arguments = getattr(layer, "bank", None), layer.arguments()
    if arguments.get("engine") == "triton":  # The file must open on a machine without it.
        arguments["engine"] = "auto"
    fields = {"format": FORMAT, "format_version": VERSION, "layer": kind.__name__, "arguments": arguments}
    return fields | {"bank": bank and file.document(bank.arguments()), "state": state(layer)}


def pcen_of(layer: Any) -> Any:
    """The layer's PCEN, which may be the layer itself, or ``None``."""
    return layer if hasattr(layer, "raw_smoothing") else getattr(layer, "pcen", None)


def state(layer: Saveable) -> dict[str, Any]:
    """What the arguments and the bank do not give."""
    found = {name.removeprefix("stored_"): value for name, value in layer.stored().items()}
    if (pcen := pcen_of(layer)) is not None:
        found |= pcen.learned()
        found |= {} if pcen is layer else {"eps": pcen.eps}
    return found
