"""The records in which a bank hands its filters to the operations. Time is counted in samples, ``n = 1 .. K``."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Filters(NamedTuple):
    """One ``(C,)`` tensor per parameter of ``amplitude * envelope(order, decay) * exp(i angle)``.

    The angle is ``omega n + chirp ln n + phase``, and a gammatone's ``chirp`` is ``None``.

    ``decay`` is 2 pi bandwidth and ``omega`` is 2 pi centre frequency, each times the filter's sample period. Without
    a carrier, ``omega = phase = 0``. :mod:`filterbank.core.gammatone` defines the envelope.
    """

    amplitude: Tensor
    order: Tensor
    decay: Tensor
    omega: Tensor
    phase: Tensor
    chirp: Tensor | None = None


class Recipe(NamedTuple):
    """All that makes a bank's taps: ``size`` samples of each filter, over the ``Z`` that ``norm`` names.

    ``ends`` says how many of those each filter can ever need: all, unless the bank has been fixed for export.

    Under ``torch.compile`` a recipe may be *open*. Its ``size`` is then 0, and the true one is in ``found``, a number
    on the CPU that only a custom operation can read. So the graph serves whatever length the filters come to need.
    """

    filters: Filters
    size: int
    norm: str
    ends: list[int]
    found: Tensor | None = None


def rows(filters: Filters) -> list[Tensor]:
    """The fields that are there."""
    return [row for row in filters if row is not None]


def mapped(filters: Filters, change: Callable[[Tensor], Tensor]) -> Filters:
    """The filters with each of those changed."""
    return Filters(*map(change, rows(filters)))


def pack(filters: Filters) -> Tensor:
    """One row per field, since a ``torch.library`` operation and a Triton kernel take only tensors."""
    return torch.stack(rows(filters))


def unpack(packed: Tensor) -> Filters:
    """The inverse of :func:`pack`."""
    return Filters(*packed.unbind())
