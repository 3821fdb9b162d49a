"""Frame energies by FFT, a tile of frames at a time, for any device and dtype. It never holds ``(B, C, T)``."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .. import kernels
from . import convolution, fft, taps
from .framing import Framing, pool, spread

CPU_TILE = 2**20  # complex samples, over all filters
DEVICE_TILE = 2**26


def _tiles(x: Tensor, filters: int, framing: Framing) -> Iterator[tuple[slice, slice, Framing]]:
    """Items and frames within the budget, but never so few frames that the overlap is most of the work."""
    size, hop, win, end, count = framing
    per_frame = max(hop, -(-win // hop))
    room = max((CPU_TILE if x.is_cpu else DEVICE_TILE) // (filters * per_frame), 2 * (size + win) // hop, 1)
    items = max(1, room // (count + (size + win) // hop))
    for item in range(0, len(x), items):
        for first in range(0, count, room):
            part = Framing(size, hop, win, end + first * hop, min(room, count - first))
            yield slice(item, item + items), slice(first, first + room), part


def _complex_taps(table: Tensor, size: int, dtype: torch.dtype, by_order: bool, by_shape: bool) -> list[Tensor]:
    """The taps, then their slopes in the order and in the decay, where asked for."""
    parts = taps.plain(table, size)
    u = (table[2] / table[1])[:, None] * kernels.sample_numbers(size, table)
    sets = [parts]
    if by_order:
        sets.append(parts * u.log())
    if by_shape:
        sets.append(parts * ((1 - u) * (table[1] / table[2])[:, None]))
    return [torch.complex(*pair.to(dtype)) for pair in sets]


def _heard(x: Tensor, tile: Framing) -> Tensor:
    return fft.stretch(x, tile.start - tile.size + 1, tile.span + tile.size - 1)[:, None]


def _real_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.real * b.real).addcmul_(a.imag, b.imag)


def energy(x: Tensor, table: Tensor, framing: Framing, by_order: bool, by_shape: bool) -> tuple[Tensor, Tensor]:
    """``(B, C, count)`` energies, and their slopes: in the order if asked, then in decay and omega if asked."""
    size, hop, win, _, count = framing
    engine, sets = convolution.backend("fft", x), _complex_taps(table, size, x.dtype, by_order, by_shape)
    out = x.new_empty(len(x), table.size(1), count)
    slopes = x.new_empty(by_order + 2 * by_shape, *out.shape)
    for items, frames, tile in _tiles(x, table.size(1), framing):
        heard = _heard(x[items], tile)
        bands = engine.convolve(heard, sets[0], size - 1, tile.span, False)
        out[items, :, frames] = pool(_real_product(bands, bands), hop, win)
        for index, other in enumerate(sets[1:]):
            change = engine.convolve(heard, other, size - 1, tile.span, False)
            slopes[index, items, :, frames] = 2 * pool(_real_product(bands, change), hop, win)
        if by_shape:
            # The slope in omega is -i times that in the decay, but for a turn of phase, which energy does not see.
            across = (bands.real * change.imag).addcmul_(bands.imag, change.real, value=-1)
            slopes[-1, items, :, frames] = 2 * pool(across, hop, win)
    return out, slopes


def input_gradient(grad: Tensor, x: Tensor, table: Tensor, framing: Framing, slopes: bool) -> Tensor:
    size, hop, win, _, _ = framing
    engine, (filters,) = convolution.backend("fft", x), _complex_taps(table, size, x.dtype, False, False)
    out = x.new_zeros(x.shape)
    for items, frames, tile in _tiles(x, table.size(1), framing):
        heard, begin = _heard(x[items], tile), tile.start - size + 1
        bands = engine.convolve(heard, filters, size - 1, tile.span, False)
        bands *= spread(2 * grad[items, :, frames], hop, win)
        found = engine.gradients(bands, heard, filters, size - 1, True, False)[0][:, 0]
        target = out[items, max(begin, 0) : max(begin + found.size(1), 0)]
        target += fft.stretch(found, max(-begin, 0), target.size(1))
    return out


def plain(x: Tensor, table: Tensor, framing: Framing) -> Tensor:
    """The energies in one piece, which autograd can differentiate to any order."""
    (filters,) = _complex_taps(table, framing.size, x.dtype, False, False)
    bands = fft.plain(_heard(x, framing), filters, framing.size - 1, framing.span, False)
    return pool(bands.real.square() + bands.imag.square(), framing.hop, framing.win)
