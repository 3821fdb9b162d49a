"""Names in the pickles of earlier releases that have since moved or gone."""

import sys
import types
from typing import Any

from .algorithms import identification
from .core import events
from .layers import cochleagram, compressed, detach, streaming

for _module in (detach, events, identification):
    sys.modules[f"{__package__}.{_module.__name__.rpartition('.')[2]}"] = _module


class _Gone:
    """The state of a stream, or a part of one. It can't go on, but a pickle that has one beside a model still opens."""

    def __new__(cls, *fields: Any) -> "_Gone":
        return super().__new__(cls)


vars(cochleagram)["State"] = compressed.State
vars(streaming)["StreamState"] = _Gone
for _path, _names in {"cpu": "_Frames _Bands _Gains", "reference": "Frames Bands Gains", "state": "Compressor"}.items():
    _module = sys.modules[f"{__package__}.ops.stream.{_path}"] = types.ModuleType(f"{__package__}.ops.stream.{_path}")
    vars(_module).update(dict.fromkeys(_names.split(), _Gone))
