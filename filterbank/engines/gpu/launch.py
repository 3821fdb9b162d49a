"""Starting a kernel on the right device."""

from typing import Any

import torch
from torch import Tensor

# Triton compiles anew for each pattern of ones and multiples of 16 among these, unless it is told not to.
SIZES = ("items", "filters", "length", "hop", "win", "end", "count")


def launch(kernel: Any, programs: int, first: Tensor, *args: Any, **options: Any) -> None:
    """Run ``programs`` instances on the device of ``first``, which Triton would not switch to by itself."""
    with torch.cuda.device(first.device.index if first.is_cuda else -1):
        kernel[(programs,)](first, *args, **options)
