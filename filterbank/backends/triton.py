"""Starting a Triton kernel on the right device.

In every kernel, offsets into tensors are 64-bit. Only positions within one tile, or one filter's taps, are 32-bit.
"""

from typing import Any

import torch
from torch import Tensor

# Triton compiles anew for each pattern of ones and multiples of 16 among these, unless it is told not to.
SIZES = ("items", "filters", "length", "hop", "win", "end", "count")


def launch(kernel: Any, programs: int, /, **arguments: Any) -> None:
    """Run ``programs`` instances on the device of the first tensor, which Triton would not switch to by itself."""
    first = next(value for value in arguments.values() if isinstance(value, Tensor))
    with torch.cuda.device(first.device.index if first.is_cuda else -1):
        kernel[(programs,)](**arguments)
