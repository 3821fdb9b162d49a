"""Placing filters where recordings have something to tell: by their long-term spectra."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_WIDTH = 0.5  # a filter's bandwidth, over the width of its cell
_FLOOR = 0.15  # added to a spectrum, as a share of its mean


def spectrum(audio: Tensor, sample_rate: int) -> Tensor:
    """The long-term power spectrum of ``(T,)`` audio from 0 Hz to Nyquist, about 40 Hz a bin, scaled to sum to 1."""
    size = max(1 << (sample_rate // 50).bit_length(), 256)
    samples = functional.pad(audio.double() - audio.double().mean(), (0, max(size - len(audio), 0)))
    frames = samples.unfold(0, size, size // 2) * torch.hann_window(size, dtype=torch.float64)
    power = torch.fft.rfft(frames).abs().square().sum(0)
    return power / power.sum().clamp(min=1e-300)


def separation(spectra: Tensor, labels: Sequence[int]) -> Tensor:
    """At each frequency, the log of the log spectra's whole variance over that within classes, beyond chance.

    The floor hides each recorder's own hiss, which would otherwise draw filters to where nothing sounds. The
    logarithm keeps one very telling frequency from drawing them all.
    """
    logs, classes = (spectra + _FLOOR / spectra.size(1)).log(), torch.tensor(labels).unique(return_inverse=True)[1]
    count = int(classes.max()) + 1
    means = torch.stack([logs[classes == k].mean(0) for k in range(count)])[classes]
    ratio = (means - logs.mean(0)).square().mean(0) / ((logs - means).square().mean(0) + 1e-3)
    chance = (count - 1) / max(len(logs) - count, 1)
    return ((1 + ratio) / (1 + chance)).log().clamp(min=0)


def cells(weight: Tensor, count: int, nyquist: float, low: float, high: float) -> tuple[Tensor, Tensor]:
    """Centres and bandwidths for ``count`` cells from ``low`` to ``high`` Hz that hold equal shares of a weight.

    The weight is given from 0 Hz to Nyquist. Each centre is the median of its cell.
    """
    edges = torch.linspace(low, high, 4097, dtype=torch.float64)
    fine = weight[((edges[1:] + edges[:-1]) / 2 / nyquist * (len(weight) - 1)).round().long()]
    total = functional.pad((fine + 1e-3 * fine.mean() + 1e-300).cumsum(0), (1, 0))
    marks = total[-1] * torch.linspace(0, 1, 2 * count + 1, dtype=torch.float64)
    right = torch.searchsorted(total, marks).clamp(1, len(fine))
    hz = torch.lerp(edges[right - 1], edges[right], (marks - total[right - 1]) / (total[right] - total[right - 1]))
    return hz[1::2], (_WIDTH * hz[::2].diff()).clamp(min=nyquist / len(weight) / 4)
