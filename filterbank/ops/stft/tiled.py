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


def forward(
    padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int, powers: list[Tensor] | None = None,
    spectra: list[Tensor] | None = None,
) -> Tensor:  # fmt: skip
    """As the reference. Each tile's powers and spectra are added to those lists, if they are given."""
    frames, out = padded.unfold(1, len(taper), hop), padded.new_empty(len(padded), len(weights), count)
    for items, own in _tiles(padded, len(taper), count):
        found = torch.fft.rfft(frames[items, own] * taper)
        squares = torch.view_as_real(found).square_() if spectra is None else torch.view_as_real(found).square()
        power = torch.add(*squares.unbind(3))
        torch.bmm(weights.expand(len(power), -1, -1), power.mT, out=out[items, :, own])
        for kept, part in ((powers, power), (spectra, found)):
            if kept is not None:
                kept.append(part)
    return out


class Energy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padded: Tensor, weights: Tensor, taper: Tensor, hop: int, count: int) -> Tensor:
        spectra, powers = (list[Tensor]() if wanted else None for wanted in ctx.needs_input_grad[:2])
        out = forward(padded, weights, taper, hop, count, powers, spectra)
        ctx.sizes = hop, count
        ctx.save_for_backward(padded, weights, taper, *powers or (), *spectra or ())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (padded, weights, taper, *kept), (hop, count), wanted = ctx.saved_tensors, ctx.sizes, ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():
            grads = modes.differentiable_grads(
                lambda x, own: reference.energy(x, own, taper, hop, count), (padded, weights), wanted, grad
            )
            return *grads, None, None, None
        size, of_weights = len(taper), torch.zeros_like(weights)
        # The audio's gradient as rows of one hop. The inverse transform counts each inner bin twice.
        of_audio = padded.new_zeros(len(padded) if wanted[0] else 0, count + -(-size // hop), hop)
        if wanted[0]:
            doubled = torch.cat([2 * weights[:, :1], weights[:, 1:-1], 2 * weights[:, -1:]], 1).repeat_interleave(2, 1)
        with modes.full_precision(grad):
            for tile, (items, own) in enumerate(tiles := list(_tiles(padded, size, count))):
                if wanted[1]:
                    of_weights.addmm_(grad[items, :, own].transpose(0, 1).flatten(1), kept[tile].flatten(0, 1))
                if wanted[0]:
                    parts = torch.view_as_real(kept[tile - len(tiles)]).flatten(2)
                    scaled = torch.view_as_complex((grad[items, :, own].mT @ doubled).mul_(parts).unflatten(2, (-1, 2)))
                    frames = torch.fft.irfft(scaled, size, norm="forward")
                    for index, pair in enumerate(zip(frames.split(hop, 2), taper.split(hop), strict=True)):
                        of_audio[items, own.start + index : own.stop + index, : len(pair[1])].addcmul_(*pair)
        of_audio = functional.pad(of_audio.flatten(1), (0, padded.size(1) - of_audio.size(1) * hop))
        return of_audio if wanted[0] else None, of_weights if wanted[1] else None, None, None, None


class Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, folded: Tensor) -> Tensor:
        spectra, n_fft = torch.fft.rfft(folded), folded.size(2)
        ctx.save_for_backward(folded, spectra)
        power = torch.add(*torch.view_as_real(spectra).square().sum(0).unbind(2)).mul_(2 / n_fft)
        power[:, :: n_fft // 2] /= 2
        return power

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor | None:  # type: ignore[override]
        folded, spectra = ctx.saved_tensors
        if torch.is_grad_enabled():
            return modes.differentiable_grads(reference.weights, [folded], [True], grad)[0]
        return torch.fft.irfft(spectra * (2 * grad), folded.size(2))
