"""Frequency scales, among them Glasberg and Moore's ERB (1990)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LEAST_ERB, ERB_SLOPE = 24.7, 4.37e-3  # TorchScript reads no globals, so the functions below spell them out.


def erb(hz: Tensor) -> Tensor:
    """Equivalent rectangular bandwidth, in Hz, of the auditory filter at ``hz``."""
    return 24.7 * (4.37e-3 * hz + 1)


def hz_to_erb_rate(hz: Tensor) -> Tensor:
    """The number of ERBs below ``hz``."""
    return torch.log1p(4.37e-3 * hz) / (24.7 * 4.37e-3)


def erb_rate_to_hz(rate: Tensor) -> Tensor:
    """The inverse of :func:`hz_to_erb_rate`."""
    return torch.expm1(rate * (24.7 * 4.37e-3)) / 4.37e-3


# From Hz and back. Equal steps do not depend on a scale's factor or offset, so those are left out.
SCALES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "erb": (hz_to_erb_rate, erb_rate_to_hz),
    "mel": (lambda hz: torch.log1p(hz / 700), lambda mel: 700 * torch.expm1(mel)),  # HTK's
    "bark": (lambda hz: hz / (1960 + hz), lambda bark: 1960 * bark / (1 - bark)),  # Traunmüller's
    "log": (torch.log, torch.exp),
    "linear": (torch.clone, torch.clone),
}


def erb_space(f_min: float, f_max: float, count: int) -> Tensor:
    """``count`` frequencies at equal steps of ERB rate, with both ends included."""
    return space("erb", f_min, f_max, count)


def space(scale: str, f_min: float, f_max: float, count: int) -> Tensor:
    """``count`` frequencies at equal steps of one of ``SCALES``, with both ends included."""
    onto, back = SCALES[scale]
    low, high = onto(torch.tensor([f_min, f_max], dtype=torch.float64, device="cpu")).tolist()
    return back(torch.linspace(low, high, count, dtype=torch.float64, device="cpu"))


def bandwidth_of(width: Tensor, order: Tensor) -> Tensor:
    """The ``bandwidth`` at which a gammatone of this order has this equivalent rectangular bandwidth."""
    return width * torch.exp(torch.lgamma(order) - torch.lgamma(order - 0.5)) / math.sqrt(math.pi)


def erb_bandwidth(hz: Tensor, order: Tensor) -> Tensor:
    """The ``bandwidth`` at which a gammatone of this order is one ERB wide."""
    return bandwidth_of(erb(hz), order)
