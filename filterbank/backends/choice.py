"""How an operation picks a back end for a call."""

import importlib.util
import os
import shutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core import checks

HAS_TRITON = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_CAN_BUILD = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))  # Triton compiles its launcher.
# Compute capabilities on which `make gpu-check` has shown the Triton kernels right and faster.
_MEASURED: tuple[tuple[int, int], ...] = ((9, 0),)


class Engine(NamedTuple):
    """What a value of ``engine=`` means to one operation.

    Attributes:
        backends: Modules in the operation's folder, tried in this order. The reference takes what none supports.
        helpers: The engine for the small operations around this one, which are the taps and PCEN.
    """

    backends: tuple[str, ...]
    helpers: str = "auto"


def find(engines: Mapping[str, Engine], engine: str) -> Engine:
    """The entry for ``engine``, which must exist."""
    checks.choice("engine", engine, list(engines))
    return engines[engine]


def check_installed(engine: str) -> None:
    if engine == "triton" and not HAS_TRITON:
        raise ImportError(
            'engine="triton" needs the triton package, which is missing; install it, or use engine="auto"'
        )


def choose(engines: Mapping[str, Engine], engine: str, load: Callable[[str], Any], x: Tensor, *call: Any) -> str:
    """The first of the engine's back ends whose ``supports(x, *call)`` is true, or else "reference".

    One whose name starts with "cpu" or "triton" is not even imported where it could not run.
    """
    for name in find(engines, engine).backends:
        if (name.startswith("cpu") and not x.is_cpu) or (name.startswith("triton") and not _triton_runs(engine, x)):
            continue
        if load(name).supports(x, *call):
            return name
    return "reference"


def _triton_runs(engine: str, x: Tensor) -> bool:
    if engine != "triton":
        return _measured(x.device)
    if not x.is_cuda and not INTERPRETED:
        raise ValueError(f'engine="triton" runs on CUDA, but the bank is on {x.device}; move it, or use engine="auto"')
    return True


def _measured(device: torch.device) -> bool:
    if not (device.type == "cuda" and HAS_TRITON and _CAN_BUILD and torch.cuda.is_available()):
        return False
    return torch.version.hip is None and torch.cuda.get_device_capability(device) in _MEASURED


# torch.compile can't trace that question. This is assume_constant_result, without its slow import of the compiler.
_measured._dynamo_marked_constant = True  # type: ignore[attr-defined]
