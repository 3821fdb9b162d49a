"""Convolution by conv1d. It is plain torch, so it also serves scripting, tracing and export."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Span(NamedTuple):
    """``length`` samples of the full convolution from ``start < K``, added over the filters if ``summed``."""

    start: int
    length: int
    summed: bool


def convolve(x: Tensor, taps: Tensor, span: Span, masked: bool = False) -> Tensor:
    """By one group per filter; or, if ``masked``, by a dense weight made anew from a ``(C, C)`` diagonal mask."""
    padded = functional.pad(x, (taps.size(1) - 1 - span.start, span.start + span.length - x.size(2)))
    if taps.is_complex():
        out = torch.complex(_real(padded, taps.real, masked), _real(padded, taps.imag, masked))
    else:
        out = _real(padded, taps, masked)
    return out.sum(1, keepdim=True) if span.summed else out


def summed(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    """Taking the filters as input channels of one output sums them without holding the bands."""
    padded = functional.pad(x, (taps.size(1) - 1 - span.start, span.start + span.length - x.size(2)))
    return functional.conv1d(padded, taps.flip(1)[None])


def _real(padded: Tensor, taps: Tensor, masked: bool) -> Tensor:
    weight = taps.flip(1)[:, None, :]
    if masked:
        mask = torch.eye(taps.size(0), dtype=taps.dtype, device=taps.device)
        return functional.conv1d(padded.expand(-1, taps.size(0), -1), mask[:, :, None] * weight)
    return functional.conv1d(padded, weight, groups=padded.size(1))
