"""Saving a whole layer as JSON. docs/formats.md describes the file, and :mod:`.loading` reads it."""

from typing import Any

from torch import nn

from ..bank import file
from ..core import documents
from ..core.files import PathLike

FORMAT = "filterbank.Layer"
VERSION = 1


class Saveable(nn.Module):
    """A layer that can be built again from a few plain values, and from its bank and its PCEN if it has those."""

    def save(self, path: PathLike) -> None:
        """Write the layer, with all that it has learned, as one JSON file that :func:`filterbank.load` opens."""
        documents.write(path, self.document())

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that build it, but for the bank."""
        return {}

    def learned(self) -> dict[str, Any]:
        """What else it holds, which neither the arguments nor the bank give."""
        return {}

    def relearn(self, learned: dict[str, Any]) -> None:
        """Check such values, and take them on."""

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())

    def document(self) -> dict[str, Any]:
        kind = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}."))
        bank: Any = getattr(self, "bank", None)
        arguments = self.arguments()
        if arguments.get("engine") == "triton":  # The file must open on a machine without it.
            arguments["engine"] = "auto"
        fields = {"format": FORMAT, "format_version": VERSION, "layer": kind.__name__, "arguments": arguments}
        return fields | {"bank": bank and file.document(bank.settings()), "state": self.learned()}
