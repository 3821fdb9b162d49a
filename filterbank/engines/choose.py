"""The rules behind ``engine="auto"``. docs/performance.md has the measurements that they rest on."""

import torch
from torch import Tensor

CONVOLUTION_ENGINES = ("auto", "masked", "grouped", "fft")
FRAME_ENGINES = (*CONVOLUTION_ENGINES, "recursive")


def convolution(x: Tensor, taps: Tensor, start: int, length: int) -> str:
    """The engine for ``Analysis`` and ``Synthesis``."""
    if x.is_cpu and taps.dtype == torch.float32 and start > 0 and x.size(0) * length <= 512 and start + length <= x.size(2):
        return "short"
    return "fft"


def frames(engine: str, x: Tensor) -> str:
    """The engine for ``Cochleagram``."""
    return "recursive" if engine == "auto" else engine
