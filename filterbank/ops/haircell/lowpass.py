"""A Butterworth low-pass, by the bilinear transform: as a sum of damped cosines, and as second-order sections."""

import cmath
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...backends.precision import widest


class Lowpass(NamedTuple):
    """The filter, in plain numbers.

    Attributes:
        sections: ``b0, b1, b2, a1, a2`` of each section in turn.
        terms: Size, decay, frequency and phase of each damped cosine. The response is their sum, plus
            that sum a sample later.
        size: The taps after which that has died out.
    """

    sections: list[float]
    terms: list[tuple[float, float, float, float]]
    size: int


def butterworth(order: int, cutoff: float) -> Lowpass:
    """``cutoff`` is in cycles per sample."""
    warped = math.tan(math.pi * cutoff)
    unit = [cmath.exp(1j * math.pi * (order + 1 + 2 * k) / (2 * order)) for k in range(order)]
    sections, terms = [], []
    for k, analogue in enumerate(unit[: (order + 1) // 2]):  # The others are their conjugates.
        pole, paired = (1 + warped * analogue) / (1 - warped * analogue), 2 * k + 1 < order
        if paired:
            gain = abs(1 - pole) ** 2 / 4
            sections += [gain, 2 * gain, gain, -2 * pole.real, abs(pole) ** 2]
        else:
            sections += [(1 - pole.real) / 2, (1 - pole.real) / 2, 0.0, -pole.real, 0.0]
        weight = (
            (1 + paired) * warped / (1 - warped * analogue) / math.prod(analogue - s for s in unit if s is not analogue)
        )
        terms.append((abs(weight), -math.log(max(abs(pole), 1e-20)), cmath.phase(pole), cmath.phase(weight)))
    return Lowpass(sections, terms, 2 + math.ceil(24 / min(decay for _, decay, _, _ in terms)))


def taps(lowpass: Lowpass, like: Tensor) -> Tensor:
    """``(size,)``, made on the device so that the host never waits."""
    n = torch.arange(lowpass.size, dtype=widest(like.device), device=like.device)
    total = torch.zeros_like(n)
    for size, decay, omega, phase in lowpass.terms:
        total = total + size * torch.exp((-decay * n).clamp(min=-50.0)) * torch.cos(omega * n + phase)
    return (total + torch.nn.functional.pad(total[:-1], (1, 0))).to(like.dtype)
