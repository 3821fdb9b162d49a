"""Each frame's gains make one filter, which is applied to the two hops round it by FFT and faded in and out.

It is plain torch, so it also serves scripting, tracing and export.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ...backends import modes
from ...backends.precision import product
from ...core.sizes import fft_size
from .bands import inverse_rfft

CPU_TILE = 2**18  # samples of blocks, which then stay in cache
DEVICE_TILE = 2**26


def equalize(x: Tensor, gains: Tensor, bands: Tensor, hop: int) -> Tensor:
    width = bands.size(1)
    size = fft_size(width + 2 * hop - 1, [1])  # Runtimes are slow at other sizes.
    padded = functional.pad(x, (hop, size - width + 1 - hop))
    places = torch.arange(gains.size(2), device=x.device)[:, None] * hop + torch.arange(size, device=x.device)
    blocks = padded.index_select(1, places.flatten()).unflatten(1, (-1, size))
    response = product(gains.transpose(1, 2), _responses(bands, size))
    spectra = torch.view_as_real(torch.fft.rfft(blocks)) * response[..., None]
    return _faded(inverse_rfft(spectra), width // 2, hop)


def supports(x: Tensor) -> bool:
    return True


def eager(x: Tensor, gains: Tensor, bands: Tensor, hop: int) -> Tensor:
    """The same a tile at a time. Where blocks overlap so much that they would near the bands' size, none is kept."""
    width, hops = bands.size(1), gains.size(2) - 1
    if not len(x) or not hops:  # Empty, but still part of the graph.
        return (x.sum(1) + gains.sum((1, 2)) + bands.sum())[:, None].expand(-1, hops * hop)
    size = fft_size(width + 2 * hop - 1, [1, 3, 5])
    responses, room = _responses(bands, size), max((CPU_TILE if x.is_cpu else DEVICE_TILE) // size, 8)
    padded, items = functional.pad(x, (hop, size - width + 1 - hop)), max(room // (hops + 1), 1)

    def tile(samples: Tensor, frames: Tensor, responses: Tensor) -> Tensor:
        spectra = torch.fft.rfft(samples.unfold(1, size, hop)) * product(frames.transpose(1, 2), responses)
        return _faded(torch.fft.irfft(spectra, size), width // 2, hop)

    again = modes.wants_grad(x, gains, bands) and 4 * size > len(bands) * hop
    rows = []
    for samples, frames in zip(padded.split(items), gains.split(items), strict=True):
        parts = []
        for first in range(0, hops, room):
            own = (
                samples[:, first * hop : (first + room) * hop + size],
                frames[:, :, first : first + room + 1],
                responses,
            )
            parts.append(checkpoint(tile, *own, use_reentrant=False, preserve_rng_state=False) if again else tile(*own))
        rows.append(torch.cat(parts, 1))
    return torch.cat(rows)


def _responses(bands: Tensor, size: int) -> Tensor:
    """About their middle tap, where they are real."""
    delay = bands.size(1) // 2
    turned = torch.cat([functional.pad(bands[:, delay:], (0, size - 2 * delay - 1)), bands[:, :delay]], 1)
    return torch.view_as_real(torch.fft.rfft(turned))[..., 0].contiguous()


def _faded(blocks: Tensor, delay: int, hop: int) -> Tensor:
    """Each hop, from the end of one frame's block and the start of the next one's."""
    ramp = torch.arange(1, hop + 1, dtype=blocks.dtype, device=blocks.device) / hop
    valid = blocks[:, :, delay : delay + 2 * hop]
    return torch.lerp(valid[:, :-1, hop:], valid[:, 1:, :hop], ramp).flatten(1)
