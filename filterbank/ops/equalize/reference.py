"""The equalizer by its definition. It holds every band."""

import torch
from torch import Tensor
from torch.nn import functional


def equalize(x: Tensor, gains: Tensor, bands: Tensor, hop: int) -> Tensor:
    ramp = torch.arange(1, hop + 1, dtype=x.dtype, device=x.device) / hop
    glide = torch.lerp(gains[:, :, :-1, None], gains[:, :, 1:, None], ramp).flatten(2)
    return (glide * functional.conv1d(x[:, None], bands.flip(1)[:, None])).sum(1)
