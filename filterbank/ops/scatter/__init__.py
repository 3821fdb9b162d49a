"""Events to audio: each event adds its filter's taps, scaled, at its time. The events are ``(B, N)``."""

import torch
from torch import Tensor

from ...backends import modes
from ...core.events import Events
from .. import convolve
from . import op, reference

_PIECE = 2**24  # taps to lay out at once, where no gradient needs them all


def render(events: Events, taps: Tensor, length: int, engine: str) -> Tensor:
    """``(B, length)`` audio. The engine is a convolution's, and events are scattered under all but "masked"."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(events, taps, length, engine)
    return reference.render(events, taps, length)


def _eager(events: Events, taps: Tensor, length: int, engine: str) -> Tensor:
    backend, (filters, width) = op.DISPATCH.choose("auto", taps), taps.shape
    if engine != "masked":
        if backend not in ("reference", "transformed"):
            return op.scatter(events.time, events.channel, events.amplitude, taps, length, backend)
        if not modes.transformed() and not modes.wants_grad(events.amplitude, taps):
            return reference.render(events, taps, length, _PIECE)
        if 2 * events.time.size(1) * width <= filters * (length + width):  # There the two need about the same memory.
            return reference.render(events, taps, length)
    dense, span = reference.impulses(events, filters, width, length), convolve.Span(width - 1, length, True)
    return convolve.convolve(dense, taps, span, "masked" if engine == "masked" else "auto")[:, 0]
