"""The gammatone's maths in plain torch, in the terms of :mod:`filterbank.core.filters`.

The *unit envelope* is ``n^(order - 1) exp(-decay n)`` scaled so that its sum stays near 1 for every order and
decay. With ``u = decay n / order`` its logarithm is ``order (log u - u + 1) - log n``, and the logarithm's slopes are
``log u`` in the order and ``(1 - u) order / decay`` in the decay. The back ends rely on those two slopes.
"""

import math

import torch
from torch import Tensor

from .filters import Filters


def sample_numbers(size: int, like: Tensor) -> Tensor:
    """``1 .. size``."""
    return torch.arange(1, size + 1, dtype=like.dtype, device=like.device)


def log_envelope(order: Tensor, decay: Tensor, n: Tensor) -> Tensor:
    """The logarithm of the unit envelope, ``(C, len(n))``."""
    offset = order * (torch.log(decay / order) + 1)
    return offset[:, None] + (order - 1)[:, None] * torch.log(n) - decay[:, None] * n


def log_unnormalised(order: Tensor, decay: Tensor, period: Tensor) -> Tensor:
    """The log of the factor that turns the unit envelope into ``t^(order - 1) exp(-decay n)``, t in seconds."""
    return (order - 1) * torch.log(period) - order * (torch.log(decay / order) + 1)


def envelope(order: Tensor, decay: Tensor, n: Tensor) -> tuple[Tensor, Tensor]:
    """The envelope with a peak of 1, and the log of the unit envelope's peak."""
    log = log_envelope(order, decay, n)
    peak = log.detach().amax(1)
    # Taps 400 dB down become exact zeros: as denormal numbers they would slow every engine.
    return torch.threshold(torch.exp((log - peak[:, None]).clamp(min=-50.0)), 1e-20, 0.0), peak


def angle(filters: Filters, n: Tensor) -> Tensor:
    """The carrier's angle, ``(C, len(n))``."""
    steady, chirp = filters.omega[:, None] * n + filters.phase[:, None], filters.chirp
    return steady if chirp is None else steady + chirp[:, None] * torch.log(n.clamp(min=1))


def peak_omega(filters: Filters) -> Tensor:
    """Where each response peaks, in radians per sample."""
    chirp = filters.chirp
    return filters.omega if chirp is None else filters.omega + chirp * filters.decay / filters.order


def needed_length(order: Tensor, decay: Tensor, share: float) -> Tensor:
    """The number of taps past which each envelope holds ``share`` of its energy."""
    low, high = torch.zeros_like(order), torch.full_like(order, 200.0)
    for _ in range(30):
        middle = (low + high) / 2
        short = torch.special.gammaincc(2 * order - 1, middle) > share
        low, high = torch.where(short, middle, low), torch.where(short, high, middle)
    return high / (2 * decay)


def ends(filters: Filters, size: int) -> list[int]:
    """For each filter, the number of taps after which its envelope stays 150 dB under its peak."""
    n = sample_numbers(size, filters.order)
    curve = envelope(filters.order.detach(), filters.decay.detach(), n)[0]
    found: list[int] = torch.where(curve < 3e-8, 1.0, n).amax(1).long().tolist()
    return found


def outgrown(order: Tensor, decay: Tensor, size: int) -> bool:
    """Does some envelope keep over 1e-11 of its energy past ``size`` taps?"""
    return bool(torch.special.gammaincc(2 * order - 1, decay * (2 * size)).max() > 1e-11)


def lost_energy(filters: Filters, size: int) -> Tensor:
    """The share of each filter's energy past tap ``size``: summed for a stretch, and integrated from there on."""
    order, decay, reach = filters.order, filters.decay, size + 4096
    n = sample_numbers(reach, order)
    energy = torch.exp(2 * log_envelope(order, decay, n)) * torch.cos(angle(filters, n)) ** 2
    shape = 2 * order - 1
    whole = torch.exp(2 * order * (1 - torch.log(order)) + torch.lgamma(shape) - shape * math.log(2)) * decay
    carried = torch.where(filters.omega == 0, 1.0, 0.5)
    rest = whole * torch.special.gammaincc(shape, 2 * decay * (reach + 0.5)) * carried
    return (energy[:, size:].sum(1) + rest) / (energy.sum(1) + rest)
