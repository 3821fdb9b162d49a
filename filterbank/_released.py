"""Module paths of earlier releases. Pickles name them, and programs import from them."""

import sys
import types
from typing import Any

from .algorithms import identification, inversion, pursuit
from .core import events, scales
from .layers import detach

MOVED = {
    module.__name__.rpartition(".")[2]: module
    for module in (detach, events, identification, inversion, pursuit, scales)
}
sys.modules.update({f"{__package__}.{name}": module for name, module in MOVED.items()})


class _Unused:
    """A part of a pickled stream state that only saved time."""

    def __new__(cls, *fields: Any) -> "_Unused":
        return super().__new__(cls)


for _path, _names in {"cpu": "_Frames _Bands _Gains", "reference": "Frames Bands Gains", "state": "Compressor"}.items():
    _module = sys.modules[f"{__package__}.ops.stream.{_path}"] = types.ModuleType(f"{__package__}.ops.stream.{_path}")
    vars(_module).update(dict.fromkeys(_names.split(), _Unused))
