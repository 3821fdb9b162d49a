"""Bands that follow a bank's filters and sum to an impulse."""

import math

import torch
from torch import Tensor

from ...backends import modes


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
    whole = inverse_rfft(torch.stack([power / power.sum(0), torch.zeros_like(power)], 2))
    distance = torch.arange(-delay, delay + 1, device=taps.device).abs()
    taper = (2 * distance.to(taps.dtype) / (delay + 1) - 1).clamp(min=0)  # a Tukey window whose middle half is 1
    return whole.index_select(1, distance) * (0.5 + 0.5 * torch.cos(math.pi * taper))


def inverse_rfft(parts: Tensor) -> Tensor:
    """``irfft`` of ``(..., bins, 2)`` real and imaginary parts.

    Before version 1.27, onnxruntime refuses the one-sided inverse or gets it wrong. So a recorded graph uses the
    Hartley transform, the real less the imaginary part of the forward FFT, which is its own inverse.
    """
    if not modes.portable():
        return torch.fft.irfft(torch.view_as_complex(parts))
    hartley = _hartley(parts)
    return _hartley(torch.view_as_real(torch.fft.rfft(hartley))) / hartley.size(-1)


def _hartley(parts: Tensor) -> Tensor:
    """The whole Hartley spectrum of a real signal, from the parts of its one-sided Fourier spectrum."""
    real, imag = parts.unbind(-1)
    return torch.cat([real - imag, (real + imag)[..., 1:-1].flip(-1)], -1)
