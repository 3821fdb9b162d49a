"""Events to audio in plain torch. This also serves scripting, tracing and export."""

import torch
from torch import Tensor

from ...core.events import Events


def render(events: Events, taps: Tensor, length: int, most: int = 0) -> Tensor:
    """It holds ``(B, N, K)``, or ``most`` of those at a time. Taps that miss the output land in a margin."""
    items, width = events.time.size(0), taps.size(1)
    out = events.amplitude.new_zeros(items, length + 2 * width)
    if most == 0:
        position, values = _laid_out(events, taps, length)
        out = out.scatter_add(1, position, values)
    else:
        step = max(most // max(items * width, 1), 1)
        for first in range(0, events.time.size(1), step):
            time, channel, amplitude = [part[:, first : first + step] for part in list(events)]
            position, values = _laid_out(Events(time, channel, amplitude), taps, length)
            out.scatter_add_(1, position, values)
    return out[:, width : width + length]


def _laid_out(events: Events, taps: Tensor, length: int) -> tuple[Tensor, Tensor]:
    time, width = events.time, taps.size(1)
    position = (time.clamp(-width, length) + width)[:, :, None] + torch.arange(width, device=time.device)
    values = events.amplitude[:, :, None] * torch.nn.functional.embedding(events.channel, taps)
    return position.flatten(1), values.flatten(1)


def impulses(events: Events, filters: int, width: int, length: int) -> Tensor:
    """The events as dense ``(B, C, K - 1 + length)`` input, starting ``K - 1`` samples before the output does."""
    time, channel, amplitude = events
    span = length + width + 1
    position = channel * span + time.clamp(-width, length) + width
    dense = amplitude.new_zeros(time.size(0), filters * span).scatter_add(1, position, amplitude)
    return dense.unflatten(1, (filters, span))[:, :, 1:-1]
