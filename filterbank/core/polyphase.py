"""A bank at a stride as one small matrix for each frequency of the low rate, from the audio's phases to the bands."""

import torch
from torch import Tensor
from torch.nn import functional

from . import checks, limits


def checked_stride(stride: int) -> int:
    return checks.samples("stride", stride, 1, limits.STRIDE)


def stride_argument(stride: int) -> dict[str, int]:
    """A layer's file names its stride only where that is not 1, so files without one mean what they did."""
    return {"stride": stride} if stride > 1 else {}


def matrices(taps: Tensor, stride: int, size: int) -> Tensor:
    """``(size // 2 + 1, C, stride)`` for ``(C, K)`` taps. Complex taps count as ``2 C`` real ones.

    Column ``p`` acts on the audio's samples ``n stride - p``.
    """
    rows = torch.cat([taps.real, taps.imag]) if taps.is_complex() else taps
    phases = functional.pad(rows, (0, -rows.size(1) % stride)).unflatten(1, (-1, stride))
    return torch.fft.rfft(phases, size, 1).transpose(0, 1)


def frame_operator(taps: Tensor, stride: int, size: int) -> Tensor:
    """``(size // 2 + 1, stride, stride)``. Its least and greatest eigenvalues are the frame bounds."""
    found = matrices(taps, stride, size)
    return found.mH @ found
