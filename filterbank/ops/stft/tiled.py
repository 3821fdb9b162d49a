"""The reference a tile of frames at a time, with a backward pass of its own.

A tile stays in a CPU's cache, and nothing as large as the frames is held without a gradient. Autograd's own backward
is slower: for a real FFT it is a complex one, and for overlapping frames a scatter.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from . import reference

CPU_TILE = 2**18  # samples of frames
DEVICE_TILE = 2**26


def _tiles(padded: Tensor, size: int, count: int) -> Iterator[tuple[slice, slice]]:
    """Items and frames."""
    room = max((CPU_TILE if padded.is_cpu else DEVICE_TILE) // size, 1)
    items, frames = max(room // count, 1), -(-count // -(-count // room))
    for item in range(0, len(padded), items):
        for first in range(0, count, frames):
            yield slice(item, item + items), slice(first, min(first + frames, count))


def forward(padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int, kept: list[Tensor] | None) -> Tensor:
    """As the reference. Each tile's spectra are added to ``kept``, if that is given."""
    frames, doubled = padded.unfold(1, len(taper), hop), weights.T.repeat_interleave(2, 0)
    out = padded.new_empty(len(padded), len(weights), count)
    for items, own in _tiles(padded, len(taper), count):
        spectra = torch.fft.rfft(frames[items, own] * taper)
        parts = torch.view_as_real(spectra).flatten(2)
        out[items, :, own] = ((parts.square_() if kept is None else parts.square()) @ doubled).mT
        if kept is not None:
            kept.append(spectra)
    return out


class Energy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int) -> Tensor:
        out = forward(padded, weights, taper, hop, count, kept := list[Tensor]())
        ctx.sizes = hop, count
        ctx.save_for_backward(padded, weights, taper, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (padded, weights, taper, *kept), (hop, count), wanted = ctx.saved_tensors, ctx.sizes, ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():
            grads = modes.differentiable_grads(
                lambda x, own: reference.energy(x, own, taper, hop, count), (padded, weights), wanted, grad
            )
            return *grads, None, None, None
        size, of_weights = len(taper), weights.new_zeros(len(weights), 2 * weights.size(1))
        # The audio's gradient as rows of one hop. The inverse transform counts each inner bin twice.
        of_audio = padded.new_zeros(len(padded) if wanted[0] else 0, count + -(-size // hop), hop)
        doubled = torch.cat([2 * weights[:, :1], weights[:, 1:-1], 2 * weights[:, -1:]], 1).repeat_interleave(2, 1)
        with modes.full_precision(grad):
            for (items, own), spectra in zip(_tiles(padded, size, count), kept, strict=True):
                rows, parts = grad[items, :, own].mT, torch.view_as_real(spectra).flatten(2)
                if wanted[1]:
                    of_weights.addmm_(rows.flatten(0, 1).T, parts.square().flatten(0, 1))
                if wanted[0]:
                    scaled = torch.view_as_complex((rows @ doubled).mul_(parts).unflatten(2, (-1, 2)))
                    frames = torch.fft.irfft(scaled, size, norm="forward")
                    for index, pair in enumerate(zip(frames.split(hop, 2), taper.split(hop), strict=True)):
                        of_audio[items, own.start + index : own.stop + index, : len(pair[1])].addcmul_(*pair)
        of_audio = functional.pad(of_audio.flatten(1), (0, padded.size(1) - of_audio.size(1) * hop))
        return *modes.only_wanted([of_audio, of_weights.unflatten(1, (-1, 2)).sum(2)], wanted), None, None, None
