"""Causal grouped convolution on tensor cores, with the sum over filters fused."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...backends.triton import agree, launch, sample
from . import reference
from .reference import Span
from .triton_toeplitz import WIDTH, filter_rows, narrow, reach, read, wide

_PROGRAMS = 2048  # Enough to fill a large GPU several times over.
TILE = {"ROWS": 128, "DEPTH": 32, "num_warps": 4, "num_stages": 1}  # Three stages are three times as slow.
TAPS_TILE = {"ROWS": 64, "num_warps": 4, "num_stages": 2}


@triton.jit
def measure(ends: tl.tensor, taps: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Where each filter falls under 1e-8 of its peak for good. Most are far shorter than the longest.

    The taps' gradient is left at zero past that point too: the bank multiplies it by the envelope, which has ended.
    A filter of zero gain keeps its full length, since its taps do not show where its envelope is.
    """
    c, k = tl.program_id(0), tl.arange(0, BLOCK)
    peak, end = 0.0, 0
    for first in range(0, size, BLOCK):
        peak = tl.maximum(peak, tl.max(tl.abs(tl.load(taps + c * size + first + k, first + k < size, 0.0))))
    for first in range(0, size, BLOCK):
        quiet = tl.abs(tl.load(taps + c * size + first + k, first + k < size, 0.0)) < 1e-8 * peak
        end = tl.maximum(end, tl.max(tl.where(quiet | (first + k >= size), 0, first + k + 1)))
    tl.store(ends + c, end)


@triton.jit
def apply(
    out: tl.tensor, x: tl.tensor, taps: tl.tensor, ends: tl.tensor, items: tl.tensor, inputs: tl.tensor,
    outputs: tl.tensor, filters: tl.tensor, size: tl.tensor, samples: tl.tensor, length: tl.tensor, start: tl.tensor,
    ADJOINT: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Output row ``o`` sums filters ``o``, ``o + outputs`` and so on. The first filters, the longest, start first."""
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(wide(length), ROWS * WIDTH)
    begin, item = program % tiles * (ROWS * WIDTH), program // tiles % items
    row = (program // tiles // items).to(tl.int32)
    rows = tl.arange(0, ROWS) * WIDTH
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for c in range(row, filters, outputs):
        signal = x + (item * inputs + c % inputs) * samples
        total = filter_rows(
            total, signal, samples, begin + start, rows, taps + c * size, tl.load(ends + c), ADJOINT, DEPTH
        )
    places = rows[:, None] + tl.arange(0, WIDTH)[None, :]
    tl.store(out + (item * outputs + row) * length + begin + places, total, places < narrow(length - begin))


@triton.jit
def correlate(
    out: tl.tensor, grad: tl.tensor, x: tl.tensor, ends: tl.tensor, items: tl.tensor, inputs: tl.tensor,
    outputs: tl.tensor, lags: tl.tensor, splits: tl.tensor, samples: tl.tensor, length: tl.tensor, start: tl.tensor,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of lags of one filter, over a share of the time: signal times gradient, summed by diagonals."""
    program = tl.program_id(0).to(tl.int64)
    lag, split, c = program % lags * WIDTH, program // lags % splits, program // lags // splits
    j, rows = tl.arange(0, WIDTH), tl.arange(0, ROWS) * WIDTH
    total = tl.zeros((WIDTH, WIDTH), tl.float32)
    tiles = tl.cdiv(wide(length), ROWS * WIDTH)
    if lag <= reach(tl.load(ends + c)):
        for unit in range(split, items * tiles, splits):
            item, begin = unit // tiles, unit % tiles * (ROWS * WIDTH)
            places = rows[:, None] + j[None, :]
            left = read(x + (item * inputs + c % inputs) * samples, samples, begin + start - lag, places)
            right = read(grad + (item * outputs + c % outputs) * length, length, begin, places)
            total = tl.dot(tl.trans(left), right, total, input_precision="tf32x3")
    # total[m, j] belongs to tap lag + j - m. Each row is turned so that those line up in columns.
    turned = j[None, :] + j[:, None]
    skewed = tl.gather(total, turned % WIDTH, 1)
    tl.store(out + program * 2 * WIDTH + j, tl.sum(tl.where(turned < WIDTH, skewed, 0.0), 0))
    tl.store(out + program * 2 * WIDTH + WIDTH + j, tl.sum(tl.where(turned < WIDTH, 0.0, skewed), 0))


def _real(taps: Tensor) -> tuple[Tensor, Tensor]:
    """Real taps, with any imaginary parts as further filters, and where each ends."""
    taps = torch.cat([taps.real, taps.imag]) if taps.is_complex() else taps.contiguous()
    ends = taps.new_empty(len(taps), dtype=torch.int32)
    launch(measure, len(taps), ends=ends, taps=taps, size=taps.size(1), BLOCK=1024)
    return taps, ends


def _apply(x: Tensor, taps: Tensor, ends: Tensor, span: Span, adjoint: bool) -> Tensor:
    start, length, summed = span
    programs = len(x) * triton.cdiv(length, TILE["ROWS"] * WIDTH.value)
    # A small batch would leave most of the GPU idle, so its sum is made in a few parts.
    outputs = min(len(taps), triton.cdiv(_PROGRAMS, programs)) if summed else len(taps)
    out = x.new_empty(len(x), outputs, length)
    sizes = {"items": len(x), "inputs": x.size(1), "outputs": outputs, "filters": len(taps), "size": taps.size(1)}
    sizes |= {"samples": x.size(2), "length": length, "start": start}
    launch(apply, programs * outputs, out=out, x=x, taps=taps, ends=ends, **sizes, ADJOINT=adjoint, **TILE)
    return out.sum(1, keepdim=True) if summed and outputs > 1 else out


def supports(x: Tensor, taps: Tensor, span: Span) -> bool:
    return x.dtype == torch.float32


def pays(x: Tensor, taps: Tensor, span: Span) -> bool:
    """It starts sooner, and cuFFT wins on large inputs."""
    if torch.compiler.is_compiling():  # A choice by size would compile the model again for each size.
        return False
    return x.size(0) * span.length * taps.numel() <= 2**33


def convolve(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    out = _apply(x.contiguous(), *_real(taps), span, False)
    return torch.complex(*out.chunk(2, 1)) if taps.is_complex() else out


def gradients(
    grad: Tensor, x: Tensor, taps: Tensor, *, start: int, for_x: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    grad = torch.cat([grad.real, grad.imag], 1) if taps.is_complex() else grad.contiguous()
    x, (real, ends) = x.contiguous(), _real(taps)
    grad_x, grad_taps = x.new_empty(0), taps.new_empty(0)
    if for_x:
        back = Span(-start, x.size(2), x.size(1) < len(real))
        grad_x = _apply(grad, real, ends, back, True) if x.numel() else x.clone()
    if for_taps:
        width, lags = WIDTH.value, triton.cdiv(real.size(1), WIDTH.value) + 1
        splits = min(
            len(x) * triton.cdiv(grad.size(2), TAPS_TILE["ROWS"] * width), triton.cdiv(16 * _PROGRAMS, len(real) * lags)
        )
        parts = x.new_empty(len(real), splits, lags, 2, width)
        sizes = {"items": len(x), "inputs": x.size(1), "outputs": grad.size(1), "lags": lags, "splits": splits}
        sizes |= {"samples": x.size(2), "length": grad.size(2), "start": start}
        launch(correlate, len(real) * splits * lags, out=parts, grad=grad, x=x, ends=ends, **sizes, **TAPS_TILE)
        parts = parts.sum(1)
        grad_taps = (parts[:, :-1, 0] + parts[:, 1:, 1]).flatten(1)[:, : real.size(1)].contiguous()
        if taps.is_complex():
            grad_taps = torch.complex(*grad_taps.chunk(2))
    return grad_x, grad_taps


def check(device: torch.device) -> None:
    """Raise unless the kernels agree with the reference on this device."""
    x, taps, grad, span = sample(2, 1, 150), sample(2, 70), sample(2, 2, 150), Span(0, 150, False)
    there = x.to(device), taps.to(device)
    found = convolve(*there, span), *gradients(grad.to(device), *there, start=0, for_x=True, for_taps=True)
    leaves = x.double().requires_grad_(), taps.double().requires_grad_()
    want = reference.convolve(*leaves, span)
    agree(found, [want, *torch.autograd.grad(want, leaves, grad.double())], 1e-5)
