"""How an operation picks a back end for a call."""

import functools
import importlib.util
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor

from ..core import checks, private_torch

HAS_TRITON = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_CAN_BUILD = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))  # Triton compiles its launcher.
_REFERENCES = ("masked", "grouped", "reference")
_ENGINES = (*_REFERENCES, "auto", "fast", "fft", "recursive", "triton", "cpu")  # of all the operations together
_verdicts: dict[tuple[Any, ...], bool] = {}
Backend = TypeVar("Backend")


class Dispatcher(Generic[Backend]):
    """Picks among one operation's back ends, which are modules in its folder.

    Args:
        module: The name of any module in that folder.
        engines: For each value of ``engine=``, the back ends to try in order. Another operation's engine means "auto",
            and "masked", "grouped" and "reference" mean none.
    """

    def __init__(self, module: str, engines: Mapping[str, tuple[str, ...]]) -> None:
        self.package, self.engines = ".".join(module.split(".")[:3]), engines

    def choose(self, engine: str, x: Tensor, *call: Any) -> str:
        """As :meth:`supporting`; but "transformed" under ``torch.func``, which has no rules for custom operations."""
        name = self.supporting(engine, x, *call)
        return "transformed" if name != "reference" and private_torch.transformed() else name

    def supporting(self, engine: str, x: Tensor, *call: Any) -> str:
        """The first of the engine's back ends whose ``supports(x, *call)`` is true, or else "reference".

        One whose name starts with "cpu" or "triton" is not even imported where it could not run. Unless Triton is asked
        for by name, its back end must also find that it ``pays``, if it has that function, and pass its own ``check``.
        If it names the call's ``variant``, only that is checked.
        """
        if engine not in _ENGINES:
            checks.choice("engine", engine, list(self.engines))
        for name in () if engine in _REFERENCES else self.engines.get(engine, self.engines["auto"]):
            on_trial = name.startswith("triton") and engine != "triton"
            if name.startswith("triton") and not on_trial and not x.is_cuda and not INTERPRETED:
                raise ValueError(
                    f'engine="triton" runs on CUDA, but the bank is on {x.device}; move it, or use engine="auto"'
                )
            if (name.startswith("cpu") and not (x.is_cpu and now(has_kernels))) or (
                on_trial and not _can_try(x.device)
            ):
                continue
            backend: Any = self.load(name)
            if not backend.supports(x, *call) or (on_trial and hasattr(backend, "pays") and not backend.pays(x, *call)):
                continue
            variant = backend.variant(x, *call) if on_trial and hasattr(backend, "variant") else ()
            if not on_trial or now(_trusted, x.device, backend.__name__, *variant):
                return name
        return "reference"

    def load(self, name: str) -> Backend:
        """A back end's module, imported on first use."""
        now(_imported, f"{self.package}.{name}")
        # Through its package, since torch.compile reads sys.modules once, and would miss what was imported since.
        return cast(Backend, getattr(sys.modules[self.package], name))


def now(question: Callable[..., bool], *arguments: Any) -> bool:
    """Ask something that ``torch.compile`` can't trace."""
    if torch.compiler.is_dynamo_compiling():
        from .compiling import constant

        return constant(question, *arguments)
    return question(*arguments)


def has_kernels() -> bool:
    """Can Numba compile here? Bundled applications often switch it off or leave it out."""
    return _tried_numba()


@functools.cache
def _tried_numba() -> bool:
    fault = "NUMBA_DISABLE_JIT is set"
    try:
        if importlib.import_module(f"{__package__}.cpu.trial").passes():
            return True
    except Exception as error:  # A compiler that does not suit its machine can fail in any way.
        fault = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
    warnings.warn(f"Numba can't compile here ({fault}), so slower code runs in its place", stacklevel=2)
    return False


def _imported(module: str) -> bool:
    return importlib.import_module(module) is not None


def check_installed(engine: str) -> None:
    if engine == "triton" and not HAS_TRITON:
        raise ImportError(
            'engine="triton" needs the triton package, which is missing; install it, or use engine="auto"'
        )


def _can_try(device: torch.device) -> bool:
    if device.type != "cuda" or not torch.cuda.is_available():
        return False
    return now(_has_triton, device)


def _has_triton(device: torch.device) -> bool:
    lack = "Triton is not installed" if not HAS_TRITON else "Triton finds no C compiler" if not _CAN_BUILD else ""
    lack = "the Triton kernels are written for NVIDIA's GPUs" if torch.version.hip else lack
    if not lack and torch.cuda.get_device_capability(device) < (8, 0):
        lack = "Triton supports no GPU older than Ampere"
    if lack:
        _announce_fft(lack)
    return not lack


def capturing(device: torch.device) -> bool:
    """Is a CUDA graph being recorded?"""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _trusted(device: torch.device, module: str, *variant: Any) -> bool:
    """Do this back end's kernels compile for the device, and agree there with the reference? It is found out once."""
    if (key := (device, module, *variant)) not in _verdicts:
        if capturing(device):
            return False  # The check would break the capture, so it waits for an ordinary call.
        announce_compiling("GPU")
        # A new thread has none of this one's modes, such as autocast, inference, fake tensors or a compiler's.
        with ThreadPoolExecutor(1) as thread:
            fault = thread.submit(sys.modules[module].check, device, *variant).exception()
        _verdicts[key] = fault is None
        if fault is not None:
            reason = f"{type(fault).__name__}: {' '.join(str(fault).split()):.200}"
            operation = module.split(".")[2]
            warnings.warn(
                f"the Triton kernels for {operation} failed their check on {device} ({reason}), "
                "so slower code runs in their place",
                stacklevel=2,
            )
    return _verdicts[key]


@functools.cache
def announce_compiling(kind: str) -> None:
    """Say once, and only on a terminal, why this call is slow."""
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"filterbank: compiling {kind} kernels; this takes a while, once, and is then cached", file=sys.stderr)


@functools.cache
def _announce_fft(reason: str) -> None:
    """Say once what a GPU runs the filters by, if it is not our kernels."""
    warnings.warn(f"{reason}, so filters run by FFT on this GPU, which is as right and slower", stacklevel=2)
