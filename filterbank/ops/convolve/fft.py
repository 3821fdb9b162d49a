"""Overlap-save convolution and its gradients, a tile of blocks at a time.

On a CPU a tile is about one block of every filter, so that its spectrum stays in cache. On other devices it is as
many blocks as fit a memory budget, usually all of them. No ``(B, C, T)`` spectrum is ever kept.
"""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .reference import Span

CPU_TILE = 2**18  # samples, over all filters
DEVICE_TILE = 2**27


@functools.lru_cache(maxsize=256)
def block_size(taps: int, length: int) -> int:
    """The FFT size that covers ``length`` outputs most cheaply."""
    sizes = [factor << shift for factor in (4, 5, 6) for shift in range(3, 24)]
    sizes = [size for size in sizes if taps < size <= max(8 * taps, 4096)]

    def cost(size: int) -> float:
        penalty = 1.0 if size & (size - 1) == 0 else 1.15
        return math.ceil(length / (size - taps + 1)) * (size * math.log2(size) * penalty + 2000)

    return min(sizes, key=cost)


def tiles(x: Tensor, blocks: int, block_samples: int) -> Iterator[tuple[slice, int, int]]:
    """Split items and blocks within the budget: each tile's items, first block and number of blocks."""
    room = max(1, (CPU_TILE if x.device.type == "cpu" else DEVICE_TILE) // block_samples)
    items = max(1, room // max(blocks, 1))
    for item in range(0, x.size(0), items):
        for block in range(0, blocks, room):
            yield slice(item, item + items), block, min(room, blocks - block)


def stretch(x: Tensor, begin: int, length: int) -> Tensor:
    """``length`` samples from ``begin``, with zeros wherever ``x`` has none."""
    inside = x[..., max(begin, 0) : max(begin + length, 0)]
    before = min(max(-begin, 0), length)
    after = length - before - inside.size(-1)
    return functional.pad(inside, (before, after)) if before or after else inside


def _spectra(x: Tensor, begin: int, count: int, *, step: int, width: int, size: int, full: bool) -> Tensor:
    blocks = stretch(x, begin, (count - 1) * step + width).unfold(-1, width, step)
    return torch.fft.fft(blocks, size) if full else torch.fft.rfft(blocks, size)


def _samples(spectrum: Tensor, size: int, full: bool) -> Tensor:
    """The inverse transform without its 1 / size, which is cheaper to put on the taps."""
    return torch.fft.ifft(spectrum, norm="forward") if full else torch.fft.irfft(spectrum, size, norm="forward")


def _response(taps: Tensor, size: int) -> Tensor:
    return (torch.fft.fft if taps.is_complex() else torch.fft.rfft)(taps / size, size)[:, None]


def store(out: Tensor, begin: int, blocks: Tensor) -> None:
    """Lay ``(b, C, count, step)`` blocks end to end into ``out``, as far as it reaches."""
    count, step = blocks.shape[-2:]
    whole = min(count, (out.size(-1) - begin) // step)
    end = begin + whole * step
    if whole:
        out[..., begin:end].unflatten(-1, (whole, step)).copy_(blocks[..., :whole, :])
    if whole < count:
        out[..., end:].copy_(blocks[..., whole, : out.size(-1) - end])


def supports(x: Tensor, taps: Tensor, span: Span) -> bool:
    return True


def convolve(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    """``(B, C, length)``, or ``(B, 1, length)`` if ``summed``. Complex taps give complex output."""
    (filters, width), (start, length, summed) = taps.shape, span
    size = block_size(width, length)
    step, full = size - width + 1, taps.is_complex()
    response = _response(taps, size)
    out = taps.new_empty(x.size(0), 1 if summed else filters, length)
    for items, block, count in tiles(x, -(-length // step), filters * size):
        begin = start + block * step - width + 1
        spectrum = _spectra(x[items], begin, count, step=step, width=size, size=size, full=full)
        spectrum = spectrum.mul_(response) if x.size(1) == filters else spectrum * response
        if summed:
            spectrum = spectrum.sum(1, keepdim=True)
        store(out[items], block * step, _samples(spectrum, size, full)[..., width - 1 :])
    return out


def gradients(
    grad: Tensor, x: Tensor, taps: Tensor, *, start: int, for_x: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of :func:`convolve`, which share one transform of ``grad``. One not asked for is empty."""
    filters, width = taps.shape
    size = block_size(width, x.size(-1))
    step, full = size - width + 1, taps.is_complex()
    response = _response(taps, size).conj().resolve_conj()
    grad_x = x.new_empty(x.shape if for_x else (0,))
    cross = torch.zeros_like(response[:, 0])
    for items, block, count in tiles(x, -(-x.size(-1) // step), filters * size):
        spectrum = _spectra(grad[items], block * step - start, count, step=step, width=size, size=size, full=full)
        if for_taps:
            source = _spectra(
                x[items], block * step, count, step=step, width=step, size=size, full=full
            ).conj_physical_()
            if source.size(0) * count == 1:
                cross.addcmul_(spectrum[0, :, 0], source[0, :, 0])
            else:
                cross += (spectrum * source).sum((0, 2))
        if for_x:
            spectrum = spectrum.mul_(response) if grad.size(1) == filters else spectrum * response
            if x.size(1) < filters:
                spectrum = spectrum.sum(1, keepdim=True)
            store(grad_x[items], block * step, _samples(spectrum, size, full).real[..., :step])
    grad_taps = (_samples(cross, size, full)[:, :width] / size).contiguous() if for_taps else taps.new_empty(0)
    return grad_x, grad_taps


def differentiable(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    """:func:`convolve` as one whole-signal transform that autograd can differentiate to any order."""
    start, length, summed = span
    size = 1 << max(x.size(-1) + taps.size(1), start + length).bit_length()
    forward, inverse = (torch.fft.fft, torch.fft.ifft) if taps.is_complex() else (torch.fft.rfft, torch.fft.irfft)
    spectrum = forward(x, size) * forward(taps, size)
    return inverse(spectrum.sum(1, keepdim=True) if summed else spectrum, size)[..., start : start + length]
