"""The PCEN scan and its backward, one program per row. The work is small, so it is done in float64."""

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
def _settings(values: tl.tensor, filters: tl.tensor) -> tl.tuple:
    at = values + tl.program_id(0) % filters
    keep, alpha = tl.maximum(1 - tl.load(at), 1e-30).to(tl.float64), tl.load(at + filters).to(tl.float64)
    return keep, alpha, tl.load(at + 2 * filters).to(tl.float64), tl.load(at + 3 * filters).to(tl.float64)


@triton.jit
def forward(
    out: tl.tensor, energy: tl.tensor, values: tl.tensor, filters: tl.tensor, frames: tl.tensor, eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    keep, alpha, delta, root = _settings(values, filters)
    carry = keep * 0
    for first in range(0, frames, BLOCK):
        t = first + tl.arange(0, BLOCK)
        e = tl.load(energy + row * frames + t, t < frames, 0.0).to(tl.float64)
        totals, carry = _scan(e, keep, carry, t < frames)
        level = eps + totals * (1 - keep) / (1 - tl.exp(tl.log(keep) * (t.to(tl.float64) + 1)))
        rise = tl.exp(root * tl.log(1 + e * tl.exp(-alpha * tl.log(level)) / delta)) - 1
        tl.store(out + row * frames + t, tl.exp(root * tl.log(delta)) * rise, t < frames)


@triton.jit
def backward(
    by_energy: tl.tensor, by_values: tl.tensor, kept: tl.tensor, grad: tl.tensor, energy: tl.tensor, values: tl.tensor,
    filters: tl.tensor, frames: tl.tensor, eps: tl.tensor, FOR_ENERGY: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    keep, alpha, delta, root = _settings(values, filters)
    carry, offset = keep * 0, tl.exp(root * tl.log(delta))
    for first in range(0, frames, BLOCK):
        t = first + tl.arange(0, BLOCK)
        totals, carry = _scan(
            tl.load(energy + row * frames + t, t < frames, 0.0).to(tl.float64), keep, carry, t < frames
        )
        tl.store(kept + row * frames + t, totals, t < frames)
    tl.debug_barrier()
    carry, by_keep, by_alpha, by_delta, by_root = keep * 0, keep * 0, keep * 0, keep * 0, keep * 0
    for first in range(0, frames, BLOCK):
        t = frames - 1 - first - tl.arange(0, BLOCK)
        at, n = row * frames + t, tl.maximum(t + 1, 1).to(tl.float64)
        e, g = tl.load(energy + at, t >= 0, 0.0).to(tl.float64), offset * tl.load(grad + at, t >= 0, 0.0)
        totals, earlier = tl.load(kept + at, t >= 0, 0.0), tl.load(kept + at - 1, t >= 1, 0.0)
        faded = tl.exp(tl.log(keep) * (n - 1))
        inverse, slope = (1 - keep) / (1 - faded * keep), 1 / (1 - keep) - n * faded / (1 - faded * keep)
        level = eps + totals * inverse
        gain = tl.exp(-alpha * tl.log(level)) / delta
        ratio = e * gain
        power = tl.exp(root * tl.log(1 + ratio))
        by_ratio = g * root * power / (1 + ratio)
        smoothed = -alpha * by_ratio * ratio * inverse / level
        later, carry = _scan(smoothed, keep, carry, t >= 0)
        if FOR_ENERGY:
            tl.store(by_energy + at, by_ratio * gain + later, t >= 0)
        by_keep += tl.sum(later * earlier - smoothed * slope * totals)
        by_alpha -= tl.sum(by_ratio * ratio * tl.log(level))
        by_delta += tl.sum(g * root * (power - 1) - by_ratio * ratio) / delta
        by_root += tl.sum(g * (tl.log(delta) * (power - 1) + tl.log(1 + ratio) * power))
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
