"""Bands that follow a bank's filters and sum to an impulse."""

import math

import torch
from torch import Tensor


def bands(taps: Tensor, delay: int) -> Tensor:
    """``(C, 2 delay + 1)``: each filter's share of the bank's power at zero phase, cut to ``delay`` either side.

    The shares sum to 1 at every frequency, and the window is 1 at the middle tap, so the cut does not spoil the sum.
    """
    size = 2
    while size < max(taps.size(1), 4 * delay):
        size *= 2
    power = torch.view_as_real(torch.fft.rfft(taps, size)).square().sum(2)
    power = power / power.detach().max().clamp(min=1e-30)
    power = power.clamp(min=1e-24)  # Where no filter reaches, all share alike.
    whole = torch.fft.irfft(power / power.sum(0), size)
    distance = torch.arange(-delay, delay + 1, device=taps.device).abs()
    taper = (2 * distance.to(taps.dtype) / (delay + 1) - 1).clamp(min=0)  # a Tukey window whose middle half is 1
    return whole.index_select(1, distance) * (0.5 + 0.5 * torch.cos(math.pi * taper))
