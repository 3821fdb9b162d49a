"""Starting a Triton kernel on the right device, and what the checks of the kernels share.

In every kernel, offsets into tensors are 64-bit. Only positions within one tile, or one filter's taps, are 32-bit.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..core.filters import Filters, pack

# Triton compiles anew for each pattern of ones and multiples of 16 among these, unless it is told not to.
SIZES = ("items", "filters", "length", "hop", "win", "end", "count")


def launch(kernel: Any, programs: int, /, **arguments: Any) -> None:
    """Run ``programs`` instances on the device of the first tensor, which Triton would not switch to by itself."""
    first = next(value for value in arguments.values() if isinstance(value, Tensor))
    with torch.cuda.device(first.device.index if first.is_cuda else -1):
        kernel[(programs,)](**arguments, enable_fp_fusion=True)  # Triton 3.10 no longer fuses unless it is asked.


def sample(*shape: int) -> Tensor:
    """Noise for a check, on the CPU, that leaves torch's own generator as it was."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)), dtype=torch.float32, device="cpu")


def sample_filters(order: float, decay: float) -> Tensor:
    """Two packed filters for a check, on the CPU. The first has this order and decay."""
    rows = Filters(
        *torch.tensor(
            [[0.7, -1.2], [order, 3.3], [decay, 0.45], [0.9, 2.0], [0.3, 1.0]], dtype=torch.float64, device="cpu"
        )
    )
    return pack(rows)


def agree(found: Iterable[Tensor], wanted: Iterable[Tensor], tolerance: float) -> None:
    """Raise unless each result is within this relative RMS error of its reference."""
    for got, want in zip(found, wanted, strict=True):
        error = float((got.cpu().to(want.dtype) - want.detach()).norm() / want.detach().norm())
        if not error <= tolerance:
            raise ArithmeticError(f"a result is {error:.2g} off, over {tolerance:g}")
