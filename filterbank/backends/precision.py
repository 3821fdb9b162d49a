"""Arithmetic that must keep its precision on every device and through every exporter."""

from typing import Any

import torch
from torch import Tensor

from . import modes


def widest(device: torch.device) -> torch.dtype:
    """Float64 on the devices that are known to have it. Apple's MPS does not."""
    return torch.float64 if device.type in ["cpu", "cuda", "meta"] else torch.float32


def for_products(x: Tensor) -> torch.dtype:
    """A type in which a matrix product keeps the precision of ``x``, where float32's might be rounded to TF32."""
    if x.is_cpu and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu"):
        backends: Any = torch.backends
        if backends.mkldnn.matmul.fp32_precision in ("none", "ieee"):
            return x.dtype
    return widest(x.device)


def floored(x: Tensor, floor: float) -> Tensor:
    """``x + floor``. The ONNX optimiser takes a small constant for zero and drops the sum, so it is shown none."""
    if modes.portable():
        return x.clamp(min=floor) + x.clamp(max=floor)
    return x + floor


def product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` in their own precision, which TF32 and autocast would lower. A recorded graph has the plain product."""
    if not torch.jit.is_scripting() and not modes.portable():
        with modes.full_precision(a):
            wide = for_products(a)
            return (a.to(wide) @ b.to(wide)).to(a.dtype)
    return a @ b
