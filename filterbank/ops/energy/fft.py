"""Frame energies by FFT, a tile of frames at a time, for any device and dtype. It never holds ``(B, C, T)``."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...backends.precision import widest
from ...core import gammatone
from ...core.filters import Recipe, unpack
from .. import convolve
from ..convolve import Span, fft
from ..taps import reference as plain_taps
from .framing import Framing, Slopes, pool, spread, steep

CPU_TILE = 2**20  # complex samples, over all filters
DEVICE_TILE = 2**26
_LOUD = 1.5  # Under this peak, float32's rounding noise stays far below the floor of any compression.


def _tiles(x: Tensor, filters: int, framing: Framing) -> Iterator[tuple[slice, slice, slice, Framing]]:
    """Items, filters and frames within the budget, but never so few frames that the overlap is most of the work."""
    for which, (size, hop, win, end, count, _) in framing.split(filters):
        per_frame = max(hop, -(-win // hop)) * (which.stop - which.start) * (x.element_size() // 4)
        room = max((CPU_TILE if x.is_cpu else DEVICE_TILE) // per_frame, 2 * (size + win) // hop, 1)
        items = max(1, room // (count + (size + win) // hop))
        for item in range(0, len(x), items):
            for first in range(0, count, room):
                part = Framing(size, hop, win, end + first * hop, min(room, count - first), [])
                yield slice(item, item + items), which, slice(first, first + room), part


def _precise(x: Tensor, slopes: Slopes) -> Tensor:
    """The audio in float64, if its gradient needs that. Off the CPU, finding out would stall the device."""
    return x.to(widest(x.device)) if slopes.audio and (not x.is_cpu or steep(x, _LOUD).any()) else x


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


def _silent(samples: Tensor, span: Span) -> Tensor:
    """Where the taps cover only zeros. Compression is steep enough there to lift even float64's rounding noise."""
    counts = torch.nn.functional.pad((samples != 0).cumsum(2), (1, 0))
    return counts[:, :, span.start + 1 :] == counts[:, :, : span.length]


def _real_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.real * b.real).addcmul_(a.imag, b.imag)


def _imaginary_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.real * b.imag).addcmul_(a.imag, b.real, value=-1)


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    return True


def energy(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> tuple[Tensor, Tensor]:
    out, x = x.new_empty(len(x), packed.size(1), framing.count), _precise(x, slopes)
    planes, (taps, *others) = (
        out.new_empty(slopes.planes(packed), *out.shape),
        _complex_taps(packed, framing.size, x.dtype, slopes),
    )
    # But for a turn of phase, which energy does not see, the slope in the chirp is i times that in the order, and the
    # slope in omega is -i times that in the decay.
    turns = [-2 * (unpack(packed).chirp is not None)] * slopes.order + [2] * slopes.shape
    for items, which, frames, tile in _tiles(x, packed.size(1), framing):
        samples, span = _input_of(x[items], tile)
        backend, targets = convolve.unrecorded(samples, taps, span), iter(planes[:, items, which, frames])
        bands = backend.convolve(samples, taps[which], span)
        out[items, which, frames] = pool(_real_product(bands, bands), tile.hop, tile.win)
        for other, turn in zip(others, turns, strict=True):
            change = backend.convolve(samples, other[which], span)
            next(targets).copy_(2 * pool(_real_product(bands, change), tile.hop, tile.win))
            if turn:
                next(targets).copy_(turn * pool(_imaginary_product(bands, change), tile.hop, tile.win))
    return out, planes


def input_gradient(grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> Tensor:
    out, x = x.new_zeros(x.shape), _precise(x, slopes)
    (taps,) = _complex_taps(packed, framing.size, x.dtype, Slopes())
    for items, which, frames, tile in _tiles(x, packed.size(1), framing):
        (samples, span), begin = _input_of(x[items], tile), tile.start - tile.size + 1
        backend = convolve.unrecorded(samples, taps, span)
        bands = backend.convolve(samples, taps[which], span)
        bands *= spread(2 * grad[items, which, frames], tile.hop, tile.win).masked_fill_(_silent(samples, span), 0)
        found = backend.gradients(bands, samples, taps[which], start=span.start, for_x=True, for_taps=False)[0][:, 0]
        target = out[items, max(begin, 0) : max(begin + found.size(1), 0)]
        target += fft.stretch(found, max(-begin, 0), target.size(1))
    return out


def differentiable(x: Tensor, packed: Tensor, framing: Framing) -> Tensor:
    """The energies with every sub-band held, which autograd can differentiate to any order."""
    wide, parts = x.to(widest(x.device)), []
    (taps,) = _complex_taps(packed, framing.size, wide.dtype, Slopes())
    for which, own in framing.split(len(taps)):
        samples, span = _input_of(wide, own)
        bands = fft.differentiable(samples, taps[which], span)
        bands = bands - bands.detach() * _silent(samples, span)
        parts.append(pool(bands.real.square() + bands.imag.square(), own.hop, own.win))
    return torch.cat(parts, 1).to(x.dtype)
