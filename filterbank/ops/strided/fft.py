"""Strided filtering by FFT at the low rate, a tile of blocks at a time.

Audio is split into its ``stride`` phases. At each frequency, one matrix then takes the phases to the bands.
"""

import torch
from torch import Tensor

from ...backends.precision import for_products
from ..convolve.fft import store, stretch, tiles


def _spectra(rows: Tensor, first: int, count: int, step: int, width: int, size: int) -> Tensor:
    """From ``(b, channels, time)`` to ``(bins, b count, channels)``."""
    blocks = stretch(rows, first * step, (count - 1) * step + width).unfold(-1, width, step)
    return torch.fft.rfft(blocks.transpose(1, 2), size).flatten(0, 1).permute(2, 0, 1).contiguous()


def _samples(spectra: Tensor, count: int, size: int) -> Tensor:
    """Back again, to ``(b, channels, count, size)``."""
    return torch.fft.irfft(spectra.permute(1, 2, 0), size).unflatten(0, (-1, count)).transpose(1, 2)


def products(x: Tensor, taps: Tensor, y: Tensor, stride: int, wanted: list[bool]) -> list[Tensor]:
    """The gradients of ``sum(y * down(x, taps))`` in each of the three. One that is not wanted is empty.

    ``stride`` must divide the taps' length. No gradient needs its own argument's values, only its shape.
    """
    (batch, filters, frames), width, dtype = y.shape, taps.size(1) // stride, for_products(x)
    size = 1 << (min(3 * width, width + frames) - 1).bit_length()
    step, blocks = size - width + 1, -(-frames // (size - width + 1))
    response = torch.fft.rfft(taps.to(dtype).unflatten(1, (width, stride)), size, 1).transpose(0, 1).contiguous()
    phases, adjoint = (
        x.unflatten(1, (-1, stride)).mT,
        response.mH.contiguous().resolve_conj() if wanted[2] else response,
    )
    for_x = x.new_zeros(batch if wanted[0] else 0, stride, (blocks + 1) * step + size)
    cross, for_y = torch.zeros_like(response), y.new_empty(y.shape if wanted[2] else (0,))
    for items, block, count in tiles(y, blocks, max(filters, stride) * size):
        if wanted[1] or wanted[2]:
            audio = _spectra(phases[items].to(dtype), block, count, step, size, size)
        if wanted[2]:
            store(for_y[items], block * step, _samples(audio @ adjoint, count, size)[..., :step])
        if wanted[0] or wanted[1]:
            bands = _spectra(y[items].to(dtype), block, count, step, step, size)
        if wanted[1]:
            cross.baddbmm_(bands.mT, audio.conj_physical())
        if wanted[0]:
            found = _samples(bands @ response, count, size)
            for start in range(0, size, step):  # Overlap and add.
                part = found[..., start : start + step]
                target = for_x[items, :, block * step + start :][..., : count * step].unflatten(-1, (count, step))
                target[..., : part.size(-1)] += part
    for_taps = torch.fft.irfft(cross.conj(), size, 0)[:width].transpose(0, 1) if wanted[1] else cross.real[:0]
    return [for_x[..., : phases.size(2)].mT.flatten(1), for_taps.flatten(1).to(taps.dtype), for_y]
