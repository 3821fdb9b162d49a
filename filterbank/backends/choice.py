"""How an operation picks a back end for a call."""

import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core import checks
from . import notices

HAS_TRITON = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_CAN_BUILD = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))  # Triton compiles its launcher.
_verdicts: dict[tuple[torch.device, Any, str], bool] = {}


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

    One whose name starts with "cpu" or "triton" is not even imported where it could not run. Unless Triton is asked
    for by name, its back end must first pass its own ``check(device)``.
    """
    for name in find(engines, engine).backends:
        if (name.startswith("cpu") and not x.is_cpu) or (
            name.startswith("triton") and not _triton_runs(engine, x, load, name)
        ):
            continue
        if load(name).supports(x, *call):
            return name
    return "reference"


def _triton_runs(engine: str, x: Tensor, load: Callable[[str], Any], name: str) -> bool:
    if engine != "triton":
        if torch.compiler.is_dynamo_compiling():
            from .compiling import constant

            return constant(_trusted, x.device, load, name)
        return _trusted(x.device, load, name)
    if not x.is_cuda and not INTERPRETED:
        raise ValueError(f'engine="triton" runs on CUDA, but the bank is on {x.device}; move it, or use engine="auto"')
    return True


def _can_try(device: torch.device) -> bool:
    return device.type == "cuda" and HAS_TRITON and _CAN_BUILD and torch.cuda.is_available() and not torch.version.hip


def _capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _trusted(device: torch.device, load: Callable[[str], Any], name: str) -> bool:
    """Do this back end's kernels compile for the device, and agree there with the reference? It is found out once."""
    if not _can_try(device):
        return False
    if (key := (device, load, name)) not in _verdicts:
        if _capturing(device):
            return False  # The check would break the capture, so it waits for an ordinary call.
        notices.compiling("GPU")
        # A new thread has none of this one's modes, such as autocast, inference, fake tensors or a compiler's.
        with ThreadPoolExecutor(1) as thread:
            fault = thread.submit(lambda: load(name).check(device)).exception()
        _verdicts[key] = fault is None
        if fault is not None:
            reason = f"{type(fault).__name__}: {' '.join(str(fault).split()):.200}"
            operation = load.__module__.split(".")[2]
            warnings.warn(
                f"the Triton kernels for {operation} failed their check on {device} ({reason}), "
                "so slower code runs in their place",
                stacklevel=2,
            )
    return _verdicts[key]
