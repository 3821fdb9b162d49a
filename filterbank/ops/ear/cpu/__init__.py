"""The ear's stages on a CPU, in float32, with one band in each vector lane."""

from typing import Any

import torch
from torch import Tensor

from ....backends.cpu.runtime import array
from . import cells, compare, filters

_STAGES: dict[str, tuple[Any, Any]] = {
    "power": (filters.power, filters.power_gradients),
    "compress": (filters.compress, filters.compress_gradients),
    "transduce": (cells.transduce, cells.gradients),
    "correlate": (compare.correlate, None),
    "cohere": (compare.cohere, compare.cohere_gradients),
}


def supports(signal: Tensor) -> bool:
    return signal.dtype == torch.float32


def _arrays(*values: Any) -> list[Any]:
    return [array(value)[0] if isinstance(value, Tensor) else value for value in values]


def forward(name: str, signal: Tensor, other: Tensor, rest: list[Any]) -> Tensor:
    return torch.from_numpy(_STAGES[name][0](*_arrays(signal, other, *rest))[None])


def gradients(
    name: str, grad: Tensor, out: Tensor, signal: Tensor, other: Tensor, rest: list[Any]
) -> tuple[Tensor, Tensor]:
    own, radii = _STAGES[name][1](*_arrays(grad, out, signal, other, *rest))
    return torch.from_numpy(own[None]), other.new_empty(0) if radii is None else torch.from_numpy(radii[None])
