"""Taps and norms with their slopes, one program per filter.

The kernels' ``table`` is packed :class:`Filters`, and their ``shape`` is the same without the row of amplitudes.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...backends.triton import agree, launch, sample, sample_filters
from ...core.filters import Recipe, unpack
from . import reference

BLOCK = tl.constexpr(512)
_PER_NEPER = tl.constexpr(20 / math.log(10) / 0.4)  # steps of 0.4 dB


@triton.jit
def log_envelope(order: tl.tensor, decay: tl.tensor, n: tl.tensor) -> tl.tensor:
    return order * (tl.log(decay / order) + 1) + (order - 1) * tl.log(n) - decay * n


@triton.jit
def log_peak(order: tl.tensor, decay: tl.tensor, size: tl.tensor) -> tl.tensor:
    return log_envelope(order, decay, tl.minimum(tl.maximum((order - 1) / decay, 1.0), size * 1.0))


@triton.jit
def _waves(shape: tl.tensor, filters: tl.tensor, size: tl.tensor, k: tl.tensor) -> tl.tuple:
    """At taps ``k``: ``n``, the envelope over its peak, and the carrier's cosine and sine."""
    order, decay = tl.load(shape), tl.load(shape + filters)
    n = (k + 1).to(tl.float64)
    log = log_envelope(order, decay, n) - log_peak(order, decay, size)
    angle = tl.load(shape + 2 * filters) * n + tl.load(shape + 3 * filters)
    return n, tl.where((k >= size) | (log < -46.0), 0.0, tl.exp(log)), tl.cos(angle), tl.sin(angle)


@triton.jit
def norms(
    out: tl.tensor, slopes: tl.tensor, shape: tl.tensor, filters: tl.tensor, size: tl.tensor, NORM: tl.constexpr
) -> None:
    c = tl.program_id(0)
    order, decay = tl.load(shape + c), tl.load(shape + filters + c)
    zero = tl.zeros((BLOCK,), tl.float64)
    a, b, s, an, bn, sn, al, bl, sl = zero, zero, zero, zero, zero, zero, zero, zero, zero
    for first in range(0, size, BLOCK):
        n, w, cos, sin = _waves(shape + c, filters, size, first + tl.arange(0, BLOCK))
        if NORM == "energy":
            w = w * w
        even, odd = w * cos * cos, w * cos * sin
        a, b, s, an, bn, sn = a + even, b + odd, s + w, an + n * even, bn + n * odd, sn + n * w
        al, bl, sl = al + tl.log(n) * even, bl + tl.log(n) * odd, sl + tl.log(n) * w
    a, b, s, an, bn, sn = tl.sum(a), tl.sum(b), tl.sum(s), tl.sum(an), tl.sum(bn), tl.sum(sn)
    al, bl, sl = tl.sum(al), tl.sum(bl), tl.sum(sl)
    if NORM == "energy":
        square, by_order, by_decay, by_omega, by_phase = a + 1e-36, al, -an, -bn, -b
    else:
        square, by_order, by_decay = a * a + b * b + 1e-36, a * al + b * bl, -a * an - b * bn
        by_omega, by_phase = b * (2 * an - sn) - 2 * a * bn, -b * s
    # The analytic norm is half the envelope's sum. `share` of the way to it is taken, which has the slope `pull`.
    off = tl.log(s / 2) - 0.5 * tl.log(square)
    ramp = tl.abs(off) * _PER_NEPER if NORM == "even" else off * 0 + 2 * (NORM == "analytic")
    share = tl.minimum(tl.maximum(ramp - 1, 0.0), 1.0)
    pull = share + tl.where((ramp > 1) & (ramp < 2), ramp, 0.0)
    own = (1 - pull) / square
    tl.store(out + c, log_peak(order, decay, size) + 0.5 * tl.log(square) + share * off)
    tl.store(slopes + c, 0.0)
    tl.store(slopes + filters + c, by_order * own + pull * sl / s + tl.log(decay / order))
    tl.store(slopes + 2 * filters + c, by_decay * own - pull * sn / s + order / decay)
    tl.store(slopes + 3 * filters + c, by_omega * own)
    tl.store(slopes + 4 * filters + c, by_phase * own)


@triton.jit
def fill(out: tl.tensor, table: tl.tensor, filters: tl.tensor, size: tl.tensor, ANALYTIC: tl.constexpr) -> None:
    c, k = tl.program_id(0) % filters, tl.program_id(0) // filters * BLOCK + tl.arange(0, BLOCK)
    _, envelope, cos, sin = _waves(table + filters + c, filters, size, k)
    peak = log_peak(tl.load(table + filters + c), tl.load(table + 2 * filters + c), size)
    envelope *= tl.load(table + c) * tl.exp(peak)
    tl.store(out + c * size + k, envelope * cos, k < size)
    if ANALYTIC:
        tl.store(out + (filters + c) * size + k, envelope * sin, k < size)


@triton.jit
def reduce(
    out: tl.tensor, grad: tl.tensor, table: tl.tensor, filters: tl.tensor, size: tl.tensor, ANALYTIC: tl.constexpr
) -> None:
    c = tl.program_id(0)
    order, decay = tl.load(table + filters + c), tl.load(table + 2 * filters + c)
    zero = tl.zeros((BLOCK,), tl.float64)
    along, by_order, by_decay, by_omega, by_phase = zero, zero, zero, zero, zero
    for first in range(0, size, BLOCK):
        k = first + tl.arange(0, BLOCK)
        n, envelope, cos, sin = _waves(table + filters + c, filters, size, k)
        real = envelope * tl.load(grad + c * size + k, k < size, 0.0)
        imag = envelope * tl.load(grad + (filters + c) * size + k, k < size, 0.0) if ANALYTIC else zero
        p, q = real * cos + imag * sin, imag * cos - real * sin
        along, by_order, by_decay = (
            along + p,
            by_order + p * tl.log(n * decay / order),
            by_decay + p * (order / decay - n),
        )
        by_omega, by_phase = by_omega + n * q, by_phase + q
    level = tl.exp(log_peak(order, decay, size))
    scale = level * tl.load(table + c)
    tl.store(out + c, level * tl.sum(along))
    tl.store(out + filters + c, scale * tl.sum(by_order))
    tl.store(out + 2 * filters + c, scale * tl.sum(by_decay))
    tl.store(out + 3 * filters + c, scale * tl.sum(by_omega))
    tl.store(out + 4 * filters + c, scale * tl.sum(by_phase))


def supports(x: Tensor, recipe: Recipe) -> bool:
    return x.dtype == torch.float64 and recipe.filters.chirp is None


def log_norm(packed: Tensor, size: int, norm: str) -> tuple[Tensor, Tensor]:
    count = packed.size(1)
    out, slopes = packed.new_empty(count), packed.new_empty(packed.shape)
    tensors = {"out": out, "slopes": slopes, "shape": packed[1:].contiguous()}
    launch(norms, count, **tensors, filters=count, size=size, NORM=norm, num_warps=16)
    return out, slopes


def taps(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype) -> Tensor:
    count = packed.size(1)
    out, programs = packed.new_empty(1 + analytic, count, size, dtype=dtype), count * triton.cdiv(size, BLOCK.value)
    launch(fill, programs, out=out, table=packed.contiguous(), filters=count, size=size, ANALYTIC=analytic)
    return out


def gradients(grad: Tensor, packed: Tensor) -> Tensor:
    out, (parts, count, size) = packed.new_empty(packed.shape), grad.shape
    tensors = {"out": out, "grad": grad.contiguous(), "table": packed.contiguous()}
    launch(reduce, count, **tensors, filters=count, size=size, ANALYTIC=parts == 2, num_warps=16)
    return out


def check(device: torch.device) -> None:
    """Raise unless the kernels agree with the reference on this device."""
    packed, grad = sample_filters(2.5, 0.2).requires_grad_(), sample(1, 2, 64)
    there = packed.detach().to(device)
    want = reference.log_norm(Recipe(unpack(packed), 64, "even", []))
    agree(log_norm(there, 64, "even"), [want, *torch.autograd.grad(want.sum(), packed)], 1e-6)
    want = reference.parts(Recipe(unpack(packed), 64, "none", []), False)
    found = taps(there, 64, False, torch.float32), gradients(grad.to(device), there)
    agree(found, [want, *torch.autograd.grad(want, packed, grad.double())], 1e-6)
