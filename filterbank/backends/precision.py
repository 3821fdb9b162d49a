"""Arithmetic that must keep its precision on every device and through every exporter."""

import torch
from torch import Tensor

from . import modes


def widest(device: torch.device) -> torch.dtype:
    """Float64 on the devices that are known to have it. Apple's MPS does not."""
    return torch.float64 if device.type in ["cpu", "cuda", "meta"] else torch.float32


def floored(x: Tensor, floor: float) -> Tensor:
    """``x + floor``. The ONNX optimiser takes a small constant for zero and drops the sum, so it is shown none."""
    if modes.portable():
        return x.clamp(min=floor) + x.clamp(max=floor)
    return x + floor
