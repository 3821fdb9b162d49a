"""The weighted STFT by its definition, and as convolutions for export. The audio starts with the first frame."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def energy(padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int) -> Tensor:
    """``(B, C, count)``. The taper is as long as the transform, and ends in zeros."""
    frames = padded.unfold(1, taper.size(0), hop)[:, :count]
    if frames.numel() == 0:  # The FFT refuses that. It is empty, but still part of the graph.
        return weights @ frames[..., : weights.size(1)].transpose(1, 2)
    spectra = torch.view_as_real(torch.fft.rfft(frames * taper))
    return weights @ (spectra[..., 0].square() + spectra[..., 1].square()).transpose(1, 2)


def by_convolution(padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int) -> Tensor:
    """The same, for a taper without its zeros. Every runtime has a quick conv1d, and few have a quick STFT."""
    bins, device = weights.size(1), padded.device
    turns = torch.arange(bins, device=device)[:, None] * torch.arange(taper.size(0), device=device) % (2 * bins - 2)
    angle = turns.to(taper.dtype) * (math.pi / (bins - 1))
    parts = functional.conv1d(padded[:, None], (torch.cat([angle.cos(), angle.sin()]) * taper)[:, None], stride=hop)
    out = functional.conv1d(parts * parts, torch.cat([weights, weights], 1)[:, :, None])
    return out.index_select(2, torch.arange(count, device=device))


def weights(folded: Tensor) -> Tensor:
    n_fft = folded.size(2)
    squares = torch.view_as_real(torch.fft.rfft(folded)).square().sum(0)
    power = squares[..., 0] + squares[..., 1]
    inner = torch.arange(n_fft // 2 + 1, device=folded.device) % (n_fft // 2) != 0
    return power * ((1 + inner).to(power.dtype) / n_fft)
