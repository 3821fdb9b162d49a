"""The conv1d engines. They are plain torch, so they also serve scripting, tracing and export.

Every convolution engine takes ``x`` as ``(B, 1, T)``, shared by all filters, or ``(B, C, T)``, and returns samples
``start`` to ``start + length`` of the full convolution with ``(C, K)`` taps, where ``start`` is at most ``K - 1``.
"""

import torch
from torch import Tensor
from torch.nn import functional


def masked(padded: Tensor, taps: Tensor, mask: Tensor) -> Tensor:
    """The reference: a dense ``(C, C, K)`` weight, made anew by multiplying the taps with a diagonal mask."""
    weight = mask.to(taps.dtype)[:, :, None] * taps.flip(1)[:, None, :]
    return functional.conv1d(padded.expand(-1, mask.size(0), -1), weight)


def grouped(padded: Tensor, taps: Tensor, shared: bool) -> Tensor:
    """The same sum without the zeros: one group per filter, or a single one where the filters share their input."""
    return functional.conv1d(padded, taps.flip(1)[:, None, :], groups=1 if shared else padded.size(1))


def pool(power: Tensor, window: Tensor, hop: int) -> Tensor:
    """Weighted sums of ``(B, C, T)`` over each whole window, every ``hop`` samples."""
    return torch.nn.functional.conv2d(power[:, None], window[None, None, None, :], stride=(1, hop))[:, 0]
