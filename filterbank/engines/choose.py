"""The rules behind ``engine="auto"``. docs/performance.md has the measurements that they rest on."""

import importlib.util
import os
import shutil

import torch
from torch import Tensor

CONVOLUTION_ENGINES = ("auto", "masked", "grouped", "fft", "triton")
FRAME_ENGINES = (*CONVOLUTION_ENGINES, "recursive")

HAS_TRITON = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_CAN_BUILD = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))  # Triton compiles its launcher.
# Compute capabilities on which `make gpu-check` has shown the Triton kernels right and faster.
_MEASURED: tuple[tuple[int, int], ...] = ((9, 0),)


def check_installed(engine: str) -> None:
    if engine == "triton" and not HAS_TRITON:
        raise ImportError(
            'engine="triton" needs the triton package, which is missing; install it, or use engine="auto"'
        )


def triton(engine: str, x: Tensor) -> bool:
    """Should Triton kernels run on this tensor's device?"""
    if engine == "triton":
        if not x.is_cuda and not INTERPRETED:
            raise ValueError(
                f'engine="triton" runs on CUDA, but the bank is on {x.device}; move it, or use engine="auto"'
            )
        return True
    return engine == "auto" and _measured(x.device)


def _measured(device: torch.device) -> bool:
    if not (device.type == "cuda" and HAS_TRITON and _CAN_BUILD and torch.cuda.is_available()):
        return False
    return torch.version.hip is None and torch.cuda.get_device_capability(device) in _MEASURED


# torch.compile can't trace that question. This is assume_constant_result, without its slow import of the compiler.
_measured._dynamo_marked_constant = True  # type: ignore[attr-defined]


def fused(engine: str, x: Tensor) -> str:
    """What builds the taps and runs PCEN: "triton", "numba", or "" for plain torch."""
    if triton(engine, x):
        return "triton"
    return "numba" if x.is_cpu and engine not in ("masked", "grouped") else ""


def convolution(x: Tensor, taps: Tensor, start: int, length: int) -> str:
    """The engine for ``Analysis`` and ``Synthesis``. Triton starts sooner, and cuFFT wins on large inputs."""
    if x.is_cpu and taps.dtype == torch.float32 and start > 0 and x.size(0) * length <= 512:
        return "short"
    if x.dtype == torch.float32 and triton("auto", x) and not torch.compiler.is_compiling():
        return "triton" if x.size(0) * length * taps.numel() <= 2**33 else "fft"
    return "fft"


def frames(engine: str, x: Tensor) -> str:
    """The engine for ``Cochleagram``."""
    if triton(engine, x):
        return "triton"
    return "recursive" if engine == "auto" else engine
