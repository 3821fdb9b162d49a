"""Frame energies by FFT, a tile of frames at a time, for any device and dtype. It never holds ``(B, C, T)``."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...core import gammatone
from ...core.filters import Recipe, unpack
from .. import convolve
from ..convolve import Span, fft
from ..taps import reference as plain_taps
from .framing import Framing, Slopes, pool, spread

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


def _complex_taps(packed: Tensor, size: int, dtype: torch.dtype, slopes: Slopes) -> list[Tensor]:
    """The taps, then their slopes in the order and in the decay, where asked for."""
    filters = unpack(packed)
    sets = [parts := plain_taps.parts(Recipe(filters, size, "none", []), True)]
    u = (filters.decay / filters.order)[:, None] * gammatone.sample_numbers(size, packed)
    if slopes.order:
        sets.append(parts * u.log())
    if slopes.shape:
        sets.append(parts * ((1 - u) * (filters.order / filters.decay)[:, None]))
    return [torch.complex(*pair.to(dtype)) for pair in sets]


def _input_of(x: Tensor, tile: Framing) -> tuple[Tensor, Span]:
    """The samples that a tile's frames depend on, and the part of their convolution that the frames cover."""
    samples = fft.stretch(x, tile.start - tile.size + 1, tile.span + tile.size - 1)[:, None]
    return samples, Span(tile.size - 1, tile.span, False)


def _real_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.real * b.real).addcmul_(a.imag, b.imag)


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    return True


def energy(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> tuple[Tensor, Tensor]:
    hop, win, sets = framing.hop, framing.win, _complex_taps(packed, framing.size, x.dtype, slopes)
    out = x.new_empty(len(x), packed.size(1), framing.count)
    planes = x.new_empty(slopes.planes, *out.shape)
    for items, frames, tile in _tiles(x, packed.size(1), framing):
        samples, span = _input_of(x[items], tile)
        backend = convolve.unrecorded(samples, sets[0], span)
        bands = backend.convolve(samples, sets[0], span)
        out[items, :, frames] = pool(_real_product(bands, bands), hop, win)
        for index, other in enumerate(sets[1:]):
            change = backend.convolve(samples, other, span)
            planes[index, items, :, frames] = 2 * pool(_real_product(bands, change), hop, win)
        if slopes.shape:
            # The slope in omega is -i times that in the decay, but for a turn of phase, which energy does not see.
            across = (bands.real * change.imag).addcmul_(bands.imag, change.real, value=-1)
            planes[-1, items, :, frames] = 2 * pool(across, hop, win)
    return out, planes


def input_gradient(grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> Tensor:
    (taps,), out = _complex_taps(packed, framing.size, x.dtype, Slopes()), x.new_zeros(x.shape)
    for items, frames, tile in _tiles(x, packed.size(1), framing):
        (samples, span), begin = _input_of(x[items], tile), tile.start - tile.size + 1
        backend = convolve.unrecorded(samples, taps, span)
        bands = backend.convolve(samples, taps, span)
        bands *= spread(2 * grad[items, :, frames], tile.hop, tile.win)
        found = backend.gradients(bands, samples, taps, start=span.start, for_x=True, for_taps=False)[0][:, 0]
        target = out[items, max(begin, 0) : max(begin + found.size(1), 0)]
        target += fft.stretch(found, max(-begin, 0), target.size(1))
    return out


def differentiable(x: Tensor, packed: Tensor, framing: Framing) -> Tensor:
    """The energies in one piece, which autograd can differentiate to any order."""
    (taps,), (samples, span) = _complex_taps(packed, framing.size, x.dtype, Slopes()), _input_of(x, framing)
    bands = fft.differentiable(samples, taps, span)
    return pool(bands.real.square() + bands.imag.square(), framing.hop, framing.win)
