"""Strided filtering of whole signals, by whichever way is quickest for the call."""

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...backends.precision import for_products
from ..convolve import Span, convolve
from . import op, reference

_SHORT = 384  # Up to this many taps, a CPU is quicker by conv1d than by FFT.
_SMALL = 4  # Up to this stride, longer filters are quicker at the full rate.


def analyse(x: Tensor, taps: Tensor, start: int, tail: int, stride: int, engine: str) -> Tensor:
    """The bands of ``(B, T)`` audio at every ``stride``-th sample from ``start``, up to ``T + tail``."""
    width, length = taps.size(1), x.size(1) + tail - start
    rows = (torch.cat([taps.real, taps.imag]) if taps.is_complex() else taps).flip(1)
    if not torch.jit.is_scripting() and not modes.portable():
        if not x.size(0) or length <= 0 or _at_full_rate(x, width, stride, engine):
            span = Span(min(start, width - 1), max(length, 0), False)
            return convolve(x[:, None, start - span.start :], taps, span, engine)[..., ::stride].contiguous()
        spare, last = -width % stride, start + (length - 1) // stride * stride
        padded = functional.pad(x, (width + spare - 1 - start, last + 1 - x.size(1)))
        out = _eager(padded, functional.pad(rows, (spare, 0)), stride, False, engine)
    else:
        out = reference.down(functional.pad(x, (width - 1 - start, tail)), rows, stride)
    if not taps.is_complex():
        return out
    real, imag = out.chunk(2, 1)
    return torch.complex(real, imag)


def synthesise(y: Tensor, taps: Tensor, start: int, length: int, stride: int, engine: str) -> Tensor:
    """``length`` samples of audio from ``start < K``, for ``(B, C, M)`` input whose samples stand ``stride`` apart."""
    if not torch.jit.is_scripting() and not modes.portable():
        if not y.numel() or _at_full_rate(y, taps.size(1), stride, engine):
            return convolve(spread(y, stride), taps, Span(start, length, True), engine)[:, 0]
        out = _eager(y, functional.pad(taps, (0, -taps.size(1) % stride)), stride, True, engine)
    else:
        out = reference.up(y, taps, stride)
    return functional.pad(out, (-start, start + length - out.size(1)))


def gradients(
    grad: Tensor, given: Tensor, taps: Tensor, stride: int, upwards: bool, wanted: list[bool]
) -> tuple[Tensor, Tensor]:
    """Those of the input and the taps, for either function above from sample 0 and without tails."""
    width, spare = taps.size(1), -taps.size(1) % stride
    if upwards:
        whole = functional.pad(grad.flatten(1), (0, (given.size(2) - 1) * stride + width + spare - grad.size(-1)))
        of_given, of_taps = op.strided_backward(whole, given, functional.pad(taps, (0, spare)), stride, True, *wanted)
        return of_given, of_taps[..., :width]
    early, late = width + spare - 1, (grad.size(2) - 1) * stride + 1 - given.size(1)
    rows, parts = ((torch.cat([a.real, a.imag], axis) if a.is_complex() else a) for axis, a in enumerate((taps, grad)))
    padded = functional.pad(given, (early, late)), functional.pad(rows.flip(1), (spare, 0))
    of_given, of_taps = op.strided_backward(parts, *padded, stride, False, *wanted)
    if wanted[1]:
        of_taps = of_taps[:, spare:].flip(1)
        of_taps = torch.complex(*of_taps.chunk(2)) if taps.is_complex() else of_taps
    return functional.pad(of_given, (-early, -late)) if wanted[0] else of_given, of_taps


def spread(y: Tensor, stride: int) -> Tensor:
    """``stride - 1`` zeros after each sample."""
    return functional.pad(y.unsqueeze(-1), (0, stride - 1)).flatten(-2)


def _direct(x: Tensor, width: int, engine: str) -> bool:
    if engine != "auto" or not x.is_cpu or x.dtype != torch.float32 or width > _SHORT:
        return False
    return torch.compiler.is_compiling() or for_products(x) == x.dtype


def _at_full_rate(x: Tensor, width: int, stride: int, engine: str) -> bool:
    if engine in ("masked", "grouped", "triton"):
        return True
    return engine == "auto" and stride <= _SMALL and not _direct(x, width, engine)


def _eager(given: Tensor, taps: Tensor, stride: int, upwards: bool, engine: str) -> Tensor:
    with modes.full_precision(given):
        if modes.transformed() or _direct(given, taps.size(1), engine):
            return reference.by_phases(given, taps, stride, upwards)
        return op.strided(given, taps, stride, upwards)
