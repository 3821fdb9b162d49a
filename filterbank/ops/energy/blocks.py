"""Frame energies in plain tensor operations: exact for any taps, and free of sizes that are worked out in Python.

The convolution is cut into blocks of ``N`` samples, and each filter into parts of ``N`` taps. A block's spectrum is
then a short convolution along the blocks, one per bin, and a matrix takes it back to samples. For a filter of ``K``
taps that is ``8 K / N + 4 N`` multiply-adds a sample, in place of ``2 K``. A few filters go at a time, and each few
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
    forward, backward = _transforms(size, x)

    taps = functional.pad(taps.index_select(1, torch.tensor(order, device=x.device)), (0, size))
    padded = functional.pad(x[:, None], (size, hop - 1 if _in_blocks(size, hop, win) else hop + size - 2))
    spectra = functional.conv1d(padded, forward[:, None], stride=size)

    frames: list[Tensor] = []
    few = max(3, (count + 7) // 8)
    for first in range(0, count, few):
        last = min(first + few, count)
        parts = (ranked[last - 1] // count + size - 1) // size
        weight = _weight(taps[:, first:last, : parts * size].reshape(-1, parts, size), forward)
        mixed = functional.conv1d(functional.pad(spectra, (parts - 1, 0)), weight, groups=size + 1)
        bands = _times(backward, mixed.unflatten(1, (2 * size + 2, -1)).flatten(2))
        frames.append(_pool(bands * bands, last - first, size, hop, win, x))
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


def _transforms(size: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The real DFT of ``2 size`` samples, a row per bin and part; and its inverse for the last ``size`` of them."""
    bins, n = torch.arange(size + 1, device=like.device), torch.arange(2 * size, device=like.device)
    angle = ((bins[:, None] * n + size) % (2 * size) - size).to(like.dtype) * (math.pi / size)
    forward = torch.stack([angle.cos(), -angle.sin()], 1)
    share = torch.where(bins % size == 0, 0.5, 1.0).to(like.dtype) / size
    return forward.flatten(0, 1), (forward[:, :, size:] * share[:, None, None]).flatten(0, 1).t()


def _weight(taps: Tensor, forward: Tensor) -> Tensor:
    """From ``(rows, parts, N)`` taps, the conv1d weight that multiplies by their spectra: bin, then part, then row."""
    spectra = (taps.flip(1) @ forward[:, : taps.size(2)].t()).permute(2, 0, 1).unflatten(0, (-1, 2))
    real, imag = spectra[:, 0], spectra[:, 1]
    return torch.stack([torch.stack([real, -imag], 2), torch.stack([imag, real], 2)], 1).flatten(0, 2)


def _pool(power: Tensor, filters: int, size: int, hop: int, win: int, x: Tensor) -> Tensor:
    """Frames from ``(B, N, 2 x filters x blocks)`` squares of the real and the imaginary parts."""
    if _in_blocks(size, hop, win):
        pieces = (win + size - 1) // size
        sums = _times(functional.pad(window(win, x), (-win % size, 0)).reshape(pieces, size), power)
        sums = functional.pad(sums.unflatten(2, (2, filters, -1)).sum(2), (pieces - hop // size, 0))
        diagonal = torch.eye(pieces, dtype=x.dtype, device=x.device)[None, :, None]
        return functional.conv2d(sums, diagonal, stride=(1, hop // size))[:, 0]
    samples = power.unflatten(2, (2, filters, -1)).sum(2).permute(0, 2, 3, 1).flatten(2)
    frames = functional.conv2d(
        functional.pad(samples, (win - hop, 0))[:, None], window(win, x)[None, None, None, :], stride=(1, hop)
    )
    return frames[:, 0]
