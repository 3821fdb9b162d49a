"""The values that a module's parameters are counted from, as integers.

A parameter ``raw`` stands for the position ``origin + unit * raw``. Those two must come through ``.bfloat16()``, reach
the other ranks of DDP, travel with ``functional_call`` and be in the state dict. An integer buffer does all four. It is
in fixed point, so that averaging it, as an EMA does, leaves it where it was.

Its shape is ``(3, quantities, filters)``. Divided by 2^48, the rows ``m``, ``e`` and ``u`` give ``origin = m exp(e)``
and ``unit = exp(u)``. ``e`` is 0 unless the origin is too large or too small for fixed point, as a gain may be.
"""

import torch
from torch import Tensor


def encoded(origin: Tensor, unit: Tensor) -> Tensor:
    """From float64 values."""
    logs = origin.abs().log()
    exponent = torch.where((logs.abs() > 5) & (origin != 0), logs.clamp(min=-700), 0.0)
    return (torch.stack([origin / exponent.exp(), exponent, unit.log()]) * 2.0**48).round().long()


def decoded(start: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The origins and the units."""
    mantissa, exponent, unit = (start.to(dtype) * 2.0**-48).unbind()
    return mantissa * exponent.exp(), unit.exp()
