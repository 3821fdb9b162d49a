"""Convolution of whole signals, by whichever back end suits the call."""

import torch
from torch import Tensor

from ...backends import modes
from . import fft, op, reference
from .reference import Span


def convolve(x: Tensor, taps: Tensor, span: Span, engine: str) -> Tensor:
    """``(B, C, length)``, or ``(B, 1, length)`` if summed; complex if the taps are."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(x, taps, span, engine)
    return reference.summed(x, taps, span) if span.summed else reference.convolve(x, taps, span)


def unrecorded(x: Tensor, taps: Tensor, span: Span) -> op.Backend:
    """The "fft" engine's back end itself, for use inside another operation, where autograd does not look."""
    return op.DISPATCH.load(op.DISPATCH.supporting("fft", x, taps, span))


def _eager(x: Tensor, taps: Tensor, span: Span, engine: str) -> Tensor:
    name = op.DISPATCH.choose(engine, x, taps, span)
    with modes.full_precision(x):
        if x.size(0) == 0 or span.length == 0:
            nothing = taps.sum(1, keepdim=True) * x.sum(2, keepdim=True)  # Empty, but still part of the graph.
            return (nothing.sum(1, keepdim=True) if span.summed else nothing).expand(-1, -1, span.length)
        if name == "reference":
            return reference.convolve(x, taps, span, engine == "masked")
        if name == "transformed":
            return fft.differentiable(x, taps, span)
        return op.convolve(x, taps, span.start, span.length, span.summed, name)
