"""The PCEN scan and its backward, one program per row. It is all float32, as most GPUs are slow in float64."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...backends.triton import agree, launch, sample
from . import reference

BLOCK = 512


@triton.jit
def _compose(keep_a: tl.tensor, total_a: tl.tensor, keep_b: tl.tensor, total_b: tl.tensor) -> tl.tuple:
    return keep_a * keep_b, total_a * keep_b + total_b


@triton.jit
def _scan(values: tl.tensor, keep: tl.tensor, carry: tl.tensor, valid: tl.tensor) -> tl.tuple:
    """Running totals, and the last of them."""
    kept, totals = tl.associative_scan((tl.where(valid, keep, 1.0), values), 0, _compose)
    totals += kept * carry
    return totals, tl.sum(tl.where(tl.arange(0, values.shape[0]) == values.shape[0] - 1, totals, 0.0))


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """By the series of atanh, where the sum with 1 would lose digits."""
    u = x / (2 + x)
    return tl.where(tl.abs(x) < 0.25, 2 * u * (1 + u * u * (1 / 3 + u * u * (1 / 5 + u * u / 7))), tl.log(1 + x))


@triton.jit
def _bend(x: tl.tensor) -> tl.tensor:
    """``1 / x - 1 / expm1(x)``, which is 1/2 at 0."""
    near = 0.5 - x * (1 / 12 - x * x * (1 / 720 - x * x / 30240))
    far = tl.where(tl.abs(x) < 0.5, 1.0, x)
    return tl.where(tl.abs(x) < 0.5, near, 1 / far - 1 / (tl.exp(tl.minimum(far, 80.0)) - 1))


@triton.jit
def _expm1(x: tl.tensor) -> tl.tensor:
    near = tl.where(tl.abs(x) < 0.5, x, 0.0)
    return tl.where(tl.abs(x) < 0.5, near / (1 - near * _bend(near)), tl.exp(x) - 1)


@triton.jit
def _settings(values: tl.tensor, filters: tl.tensor) -> tl.tuple:
    """What the smoother keeps of its total at each frame, the rate of its decay, and the other three values."""
    at = values + tl.program_id(0) % filters
    keep = tl.maximum(1 - tl.load(at), 1e-30)
    rate = -tl.where(keep > 0.5, _log1p(tl.maximum(keep, 0.5) - 1), tl.log(keep))
    return keep, rate, tl.load(at + filters), tl.load(at + 2 * filters), tl.load(at + 3 * filters)


@triton.jit
def forward(
    out: tl.tensor, energy: tl.tensor, values: tl.tensor, filters: tl.tensor, frames: tl.tensor, eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    keep, rate, alpha, delta, root = _settings(values, filters)
    carry = keep * 0
    for first in range(0, frames, BLOCK):
        t = first + tl.arange(0, BLOCK)
        e = tl.load(energy + row * frames + t, t < frames, 0.0)
        totals, carry = _scan(e, keep, carry, t < frames)
        level = eps + totals * (keep - 1) / _expm1(-rate * (t + 1))
        rise = _expm1(root * _log1p(e * tl.exp(-alpha * tl.log(level)) / delta))
        tl.store(out + row * frames + t, tl.exp(root * tl.log(delta)) * rise, t < frames)


@triton.jit
def backward(
    by_energy: tl.tensor, by_values: tl.tensor, kept: tl.tensor, grad: tl.tensor, energy: tl.tensor, values: tl.tensor,
    filters: tl.tensor, frames: tl.tensor, eps: tl.tensor, FOR_ENERGY: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    keep, rate, alpha, delta, root = _settings(values, filters)
    carry, offset = keep * 0, tl.exp(root * tl.log(delta))
    for first in range(0, frames, BLOCK):
        t = first + tl.arange(0, BLOCK)
        totals, carry = _scan(tl.load(energy + row * frames + t, t < frames, 0.0), keep, carry, t < frames)
        tl.store(kept + row * frames + t, totals, t < frames)
    tl.debug_barrier()
    carry, by_keep, by_alpha, by_delta, by_root = keep * 0, keep * 0, keep * 0, keep * 0, keep * 0
    for first in range(0, frames, BLOCK):
        t = frames - 1 - first - tl.arange(0, BLOCK)
        at, n = row * frames + t, tl.maximum(t + 1, 1).to(tl.float32)
        e, g = tl.load(energy + at, t >= 0, 0.0), offset * tl.load(grad + at, t >= 0, 0.0)
        totals, earlier = tl.load(kept + at, t >= 0, 0.0), tl.load(kept + at - 1, t >= 1, 0.0)
        # The weights' sum is 1 / inverse, and its logarithm has this slope in keep. The plain form cancels near 1.
        inverse = (keep - 1) / _expm1(-rate * n)
        plain = (1 - n * tl.exp(-rate * (n - 1)) * inverse) / (1 - keep)
        slope = tl.where(keep > 0.9, (n * _bend(n * rate) - _bend(rate)) / keep, plain)
        level = eps + totals * inverse
        gain = tl.exp(-alpha * tl.log(level)) / delta
        ratio = e * gain
        rise = _expm1(root * _log1p(ratio))
        power = 1 + rise
        by_ratio = g * root * power / (1 + ratio)
        smoothed = -alpha * by_ratio * ratio * inverse / level
        later, carry = _scan(smoothed, keep, carry, t >= 0)
        if FOR_ENERGY:
            tl.store(by_energy + at, by_ratio * gain + later, t >= 0)
        by_keep += tl.sum(later * earlier - smoothed * slope * totals)
        by_alpha -= tl.sum(by_ratio * ratio * tl.log(level))
        by_delta += tl.sum(g * root * rise - by_ratio * ratio) / delta
        by_root += tl.sum(g * (tl.log(delta) * rise + _log1p(ratio) * power))
    target = by_values + row // filters * 4 * filters + row % filters
    tl.store(target, -by_keep)
    tl.store(target + filters, by_alpha)
    tl.store(target + 2 * filters, by_delta)
    tl.store(target + 3 * filters, by_root)


def _shared(energy: Tensor, values: Tensor, eps: float) -> dict[str, Any]:
    tensors = {"energy": energy.contiguous(), "values": values.contiguous()}
    return {**tensors, "filters": energy.size(1), "frames": energy.size(2), "eps": eps, "BLOCK": BLOCK}


def supports(energy: Tensor) -> bool:
    return energy.dtype == torch.float32


def normalise(energy: Tensor, values: Tensor, eps: float) -> Tensor:
    out = energy.new_empty(energy.shape)
    launch(forward, len(energy) * energy.size(1), out=out, **_shared(energy, values, eps))
    return out


def gradients(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, *, for_energy: bool, for_values: bool
) -> tuple[Tensor, Tensor]:
    kept, by_values = energy.new_empty(energy.shape), energy.new_empty(len(energy), *values.shape)
    by_energy = energy.new_empty(energy.shape) if for_energy else kept
    own = {"by_energy": by_energy, "by_values": by_values, "kept": kept, "grad": grad.contiguous()}
    launch(backward, len(energy) * energy.size(1), **own, **_shared(energy, values, eps), FOR_ENERGY=for_energy)
    return by_energy if for_energy else energy.new_empty(0), by_values.sum(0) if for_values else values.new_empty(0)


def check(device: torch.device) -> None:
    """Raise unless the kernels agree with the reference on this device."""
    energy, grad, values = sample(1, 2, 20).exp(), sample(1, 2, 20).flip(2), 0.2 + 0.6 * sample(4, 2).sigmoid()
    there = energy.to(device), values.to(device), 1e-10
    found = normalise(*there), *gradients(grad.to(device), *there, for_energy=True, for_values=True)
    leaves = energy.double().requires_grad_(), values.double().requires_grad_()
    want = reference.normalise(*leaves, 1e-10, 20)
    agree(found, [want, *torch.autograd.grad(want, leaves, grad.double())], 1e-4)
