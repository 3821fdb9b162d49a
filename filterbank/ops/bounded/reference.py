"""The maps that keep a trained value within its bounds, in plain torch."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...backends.precision import widest
from ...core import scales
from . import start


class Leaf(NamedTuple):
    """How a *position*, which is any real number, maps to a quantity: by a sigmoid into ``(low, high)`` on ``scale``.

    On the scale "free", the position is the quantity itself.
    """

    name: str
    scale: str
    low: float
    high: float


def positions(raws: list[Tensor], table: Tensor) -> list[Tensor]:
    """In the widest type that the device has: a float32 carrier would drift over a long kernel."""
    origins, units = start.decoded(table, widest(table.device))
    rows = zip(origins.unbind(), units.unbind(), raws)  # noqa: B905 (TorchScript's zip has no strict)
    return [torch.addcmul(origin, unit, raw) for origin, unit, raw in rows]


def value_at(position: Tensor, leaf: Leaf) -> Tensor:
    """Physical values."""
    if leaf.scale == "free":
        return position
    value = position.sigmoid() * (leaf.high - leaf.low) + leaf.low
    if leaf.scale == "erb":
        return scales.erb_rate_to_hz(value)
    return value.exp() if leaf.scale == "log" else value


def values(raws: list[Tensor], table: Tensor, maps: list[Leaf]) -> list[Tensor]:
    return [value_at(position, leaf) for position, leaf in zip(positions(raws, table), maps)]  # noqa: B905
