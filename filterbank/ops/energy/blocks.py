"""Frame energies in plain tensor operations: exact for any taps, and free of sizes that are worked out in Python.

The convolution is cut into blocks of ``N`` samples, and each filter into parts of ``N`` taps. A block's spectrum is
then a short convolution along the blocks, one per bin, and a matrix takes it back to samples. For a filter of ``K``
taps that is ``8 K / N + 2 N`` multiply-adds a sample, in place of ``2 K``. A few filters go at a time, and each few
take only the parts that the longest of them needs, if that is known.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...core import gammatone
from ...core.filters import Recipe
from ..taps import reference as plain_taps
from .framing import Framing, runs, window


def energy(x: Tensor, recipe: Recipe, framing: Framing) -> Tensor:
    """Up to ``T // hop + 1`` frames of ``(B, T)`` audio. It is padded so that they end at multiples of the hop."""
    hop, lags = framing.hop, framing.lags
    ends = recipe.ends
    if torch.jit.is_scripting():  # A script looks at the values on each call, where a recorded graph can't.
        ends = gammatone.ends(recipe.filters, recipe.size)
    taps = plain_taps.parts(recipe, True).to(x.dtype)
    if len(lags) > 0:
        late = [functional.pad(taps[:, a:b], (lag, max(lags) - lag)) for a, b, lag in runs(lags, len(ends))]
        taps, ends = torch.cat(late, 1), [end + lags[c] for c, end in enumerate(ends)]
    skipped = (framing.end - 1) // hop
    frames = _causal(functional.pad(x, (-framing.end % hop, skipped * hop + 1)), taps, ends, hop, framing.win)
    return frames.index_select(2, torch.arange(framing.count, device=x.device) + skipped)


def _causal(x: Tensor, taps: Tensor, ends: list[int], hop: int, win: int) -> Tensor:
    """At least ``ceil(T / hop)`` frames, from the ``(2, C, K)`` parts of taps that end at ``ends``."""
    count = len(ends)
    ranked = sorted([end * count + c for c, end in enumerate(ends)])
    order = [key % count for key in ranked]
    size = _block_size(sum(ends) / count, hop, win)
    # The taps are transformed about the middle of an output block, which makes its even part cosines and its odd sines.
    forward, centred = _transform(size, 0, x), _transform(size, 3 * size - 1, x)
    back_even, back_odd = _inverse(size, x)

    taps = functional.pad(taps.index_select(1, torch.tensor(order, device=x.device)), (0, size))
    padded = functional.pad(x[:, None], (size, hop - 1 if _in_blocks(size, hop, win) else hop + size - 2))
    spectra = functional.conv1d(padded, forward.flatten(0, 1)[:, None], stride=size)

    frames: list[Tensor] = []
    few = max(3, (count + 3) // 4)
    for first in range(0, count, few):
        last = min(first + few, count)
        parts = (ranked[last - 1] // count + size - 1) // size
        real, imag = _spectra(taps[:, first:last, : parts * size].reshape(-1, parts, size), centred)
        blocks = functional.pad(spectra, (parts - 1, 0))
        even = _part(blocks, torch.stack([real, -imag], 2), back_even)
        odd = _part(blocks, torch.stack([imag, real], 2), back_odd)
        early, late = even - odd, even + odd
        frames.append(_pool(early * early, late * late, last - first, size, hop, win))
    back = [key % count for key in sorted([c * count + place for place, c in enumerate(order)])]
    return torch.cat(frames, 1).index_select(1, torch.tensor(back, device=x.device))


def _times(matrix: Tensor, batch: Tensor) -> Tensor:
    """``matrix @ batch``, which an export would tie to batches of more than one."""
    return functional.conv1d(batch, matrix[:, :, None])


def _in_blocks(size: int, hop: int, win: int) -> bool:
    """Can the frames be pooled from the blocks as they lie, without putting the samples in order?"""
    return hop % size == 0 and win <= size * size


def _block_size(mean_taps: float, hop: int, win: int) -> int:
    """The cheapest that suits the hop, or else 64."""
    best, least = 64, math.inf
    for size in range(24, 161):
        cost = 32 * mean_taps / size + 4 * size  # The short convolutions run at a quarter of the speed of the matrix.
        if _in_blocks(size, hop, win) and cost < least:
            best, least = size, cost
    return best


def _waves(size: int, half_samples: Tensor, like: Tensor) -> Tensor:
    """``(bins, 2, n)`` real and imaginary parts of the DFT of ``2 size`` samples, at these times."""
    turns = torch.arange(size + 1, device=like.device)[:, None] * half_samples
    angle = ((turns + 2 * size) % (4 * size) - 2 * size).to(like.dtype) * (math.pi / (2 * size))
    return torch.stack([angle.cos(), -angle.sin()], 1)


def _transform(size: int, origin: int, like: Tensor) -> Tensor:
    """The DFT about an ``origin`` that is given in half samples."""
    return _waves(size, 2 * torch.arange(2 * size, device=like.device) + (4 * size - origin), like)


def _inverse(size: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """From the real and from the imaginary parts to the later half of a block, whose middle is the origin."""
    share = torch.where(torch.arange(size + 1, device=like.device) % size == 0, 0.5, 1.0).to(like.dtype) / size
    waves = _waves(size, 2 * torch.arange((size + 1) // 2, device=like.device) + (1 - size % 2), like)
    return waves[:, 0].t() * share, waves[:, 1].t() * share


def _spectra(taps: Tensor, transform: Tensor) -> tuple[Tensor, Tensor]:
    """From ``(rows, parts, N)`` taps, the ``(bins, rows, parts)`` real and imaginary parts, last part first."""
    spectra = (taps.flip(1) @ transform[:, :, : taps.size(2)].flatten(0, 1).t()).permute(2, 0, 1).unflatten(0, (-1, 2))
    return spectra[:, 0], spectra[:, 1]


def _part(blocks: Tensor, weight: Tensor, inverse: Tensor) -> Tensor:
    """Convolve each bin along the blocks, and go back to samples."""
    mixed = functional.conv1d(blocks, weight.flatten(0, 1), groups=inverse.size(1))
    return _times(inverse, mixed.unflatten(1, (inverse.size(1), -1)).flatten(2))


def _pool(early: Tensor, late: Tensor, filters: int, size: int, hop: int, win: int) -> Tensor:
    """Frames from the squares in each half of a block, outwards from the middle: ``(B, n, 2 x filters x blocks)``."""
    hann, half = window(win, late), size // 2
    if _in_blocks(size, hop, win):
        pieces = (win + size - 1) // size
        weights = functional.pad(hann, (-win % size, 0)).reshape(pieces, size)
        before = functional.pad(weights[:, :half].flip(1), (size % 2, 0))  # An odd block's middle is in both halves.
        sums = _times(before, early) + _times(weights[:, half:], late)
        sums = functional.pad(sums.unflatten(2, (2, filters, -1)).sum(2), (pieces - hop // size, 0))
        diagonal = torch.eye(pieces, dtype=late.dtype, device=late.device)[None, :, None]
        return functional.conv2d(sums, diagonal, stride=(1, hop // size))[:, 0]
    power = torch.cat([early[:, size % 2 :].flip(1), late], 1)
    samples = functional.pad(power.unflatten(2, (2, filters, -1)).sum(2).permute(0, 2, 3, 1).flatten(2), (win - hop, 0))
    return functional.conv2d(samples[:, None], hann[None, None, None, :], stride=(1, hop))[:, 0]
