"""Batches whose items are padded to one length, and the margins that a spectrogram adds to each item."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ..backends import modes
from ..core import checks

Lengths = TypeVar("Lengths", int, Tensor)


def checked_counts(lengths: Lengths) -> Lengths:
    if not isinstance(lengths, Tensor):
        return lengths if isinstance(lengths, torch.SymInt) else checks.whole("lengths", lengths, 0)
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must count samples, as integers, got {lengths.dtype}")
    return lengths


def per_row(lengths: Tensor, x: Tensor) -> Tensor:
    """``(B, 1)`` lengths for the rows of ``(..., T)`` audio, from any beginning of its leading shape."""
    if not torch.jit.is_scripting():
        lengths = _checked(lengths, x)
    for _ in range(x.dim() - 1 - lengths.dim()):
        lengths = lengths.unsqueeze(-1)
    return lengths.long().expand(x.shape[:-1]).reshape(-1, 1)


def within(rows: Tensor, counts: Tensor) -> Tensor:
    """``(B, n)`` samples or ``(B, C, n)`` frames, with zeros past each item's ``(B, 1)`` count."""
    kept = torch.arange(rows.size(-1), dtype=torch.int64, device=rows.device) < counts
    return torch.where(kept if rows.dim() == 2 else kept[:, None], rows, 0.0)


def whole_windows(length: int, win: int, hop: int) -> int:
    """How many fit. ONNX rounds a quotient towards zero, so ``(length - win) // hop + 1`` would give 1 for too few."""
    return (length + hop - win) // hop


def extended(rows: Tensor, before: int, after: int, mode: str, lengths: Tensor | None = None) -> Tensor:
    """``(B, T)`` padded as by ``numpy.pad``, which unlike torch's reflects again and again where ``T`` is short.

    With ``(B, 1)`` lengths, past which the rows are zero, each gets its later margin at its own end.
    """
    if mode == "constant":
        return functional.pad(rows, (before, after))
    source = functional.pad(rows, (0, 1))  # Empty audio reads that zero.
    later = torch.arange(after, device=rows.device)
    places = torch.cat([torch.arange(-before, 0, device=rows.device), later])
    ends = torch.zeros_like(places) + rows.size(1) if lengths is None else lengths
    places, last = torch.where(places < 0, places, places + ends), (ends - 1).clamp(min=0)
    if mode == "edge":
        places = torch.minimum(places.clamp(min=0), last)
    elif mode == "wrap":
        places = places % (last + 1)
    else:
        period = (2 * last).clamp(min=1) if mode == "reflect" else 2 * last + 2
        places = torch.minimum(places % period, period - int(mode != "reflect") - places % period)
    if lengths is None:
        margins = source.index_select(1, places)
        return torch.cat([margins[:, :before], rows, margins[:, before:]], 1)
    margins = source.gather(1, places)
    return torch.cat(
        [margins[:, :before], functional.pad(rows, (0, after)).scatter(1, lengths + later, margins[:, before:])], 1
    )


@torch.jit.unused
def _checked(given: Tensor, x: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        return given
    lengths = checked_counts(given if isinstance(given, Tensor) else torch.as_tensor(given))
    if lengths.shape != x.shape[:-1][: lengths.dim()]:
        raise ValueError(
            f"lengths must have the audio's leading shape, {list(x.shape[:-1])}, or a beginning of it, "
            f"got {list(lengths.shape)}"
        )
    if lengths.is_cpu and not torch.compiler.is_compiling() and not modes.transformed():
        wrong = lengths[(lengths < 0) | (lengths > x.size(-1))]
        if len(wrong):
            raise ValueError(f"lengths must be from 0 to the audio's {x.size(-1)} samples, got {int(wrong[0])}")
    return lengths.to(x.device, non_blocking=x.is_cuda and lengths.is_cpu)  # MPS might read it once it is freed.
