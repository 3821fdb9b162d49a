"""Events to audio in plain torch. This also serves scripting, tracing and export."""

import torch
from torch import Tensor

from ...core.events import Events


def render(events: Events, taps: Tensor, length: int) -> Tensor:
    """It holds ``(B, N, K)``. Taps that miss the output land in a margin that is cut off."""
    time, width = events.time, taps.size(1)
    position = (time.clamp(-width, length) + width)[:, :, None] + torch.arange(width, device=time.device)
    values = events.amplitude[:, :, None] * torch.nn.functional.embedding(events.channel, taps)
    out = values.new_zeros(time.size(0), length + 2 * width).scatter_add(1, position.flatten(1), values.flatten(1))
    return out[:, width : width + length]


def impulses(events: Events, filters: int, width: int, length: int) -> Tensor:
    """The events as dense ``(B, C, K - 1 + length)`` input, starting ``K - 1`` samples before the output does."""
    time, channel, amplitude = events
    span = length + width + 1
    position = channel * span + time.clamp(-width, length) + width
    dense = amplitude.new_zeros(time.size(0), filters * span).scatter_add(1, position, amplitude)
    return dense.unflatten(1, (filters, span))[:, :, 1:-1]
