"""The ear for a whole padded batch at once, in the signals' own type: the way of a GPU.

Estimates and targets go through together, and each bank is filtered once. Nothing but the estimate is kept for
backward, which runs the ear on it again.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...backends import modes
from ...backends.cache import constant
from ...core.sizes import fft_size
from . import model, reference, whole
from .model import Hearing
from .rates import middle_ear, within

LONGEST = 30  # seconds, at which an item's bands take some 2 GB while they are worked on


def suits(x: Tensor, sample_rate: int) -> bool:
    """Should this audio go this way? Long items give a device enough to do one at a time."""
    return not x.is_cpu and 0 < x.size(-1) <= LONGEST * sample_rate


def _cochlea(x: Tensor, lengths: Tensor, table: Tensor, level: float, motion: bool) -> tuple[Tensor, ...]:
    """As ``whole.cochlea``: the bands, the radii, and the spectrum, which is empty without motions."""
    length, fft, inside = x.size(1), torch.fft.fft, within(torch.ones_like(x), lengths)[:, None]
    middle, shares = constant(x, middle_ear), inside / lengths[..., None]
    size = fft_size(length + min(length, reference.RINGING) + len(middle), [1, 3, 5])
    heard = fft(x[:, None], size) * fft(middle, size, norm="forward")

    def filtered(radius: Tensor | None) -> Tensor:
        return torch.fft.ifft(heard * fft(reference.taps(x, radius), size), norm="forward")[..., :length]

    power = reference.squared(filtered(None))
    control = whole.decibels((power * shares).sum(2), level)
    bands = filtered(radius := whole.radii(control, table))
    envelopes, gain = bands.abs(), (reference.gain(power, table[:, 6:]) * inside)[:, None]
    if not motion:
        return gain * envelopes[:, None], radius, table[:, 0, :0]
    spectrum = whole.spectrum(whole.decibels((envelopes.square() * shares).sum(2), level), control, table)
    return gain * torch.stack([envelopes, bands.real], 1), radius, spectrum


def envelopes(x: Tensor, hearing: Hearing, level: float) -> Tensor:
    """``(B, BANDS, T)`` for signals that fill their rows."""
    table, lengths = constant(x, model.table, hearing, level), x.new_full((len(x), 1), x.size(1), dtype=torch.int64)
    bands, radius, _ = _cochlea(x, lengths, table, level, False)
    delays = whole.delays(radius)
    shifts = torch.stack([0 * delays, delays], 1)
    return reference.transduce(bands, table[:, 5], shifts, constant(x, model.noise, None, level)).squeeze(1)


def pairs(
    estimate: Tensor, target: Tensor, lengths: Tensor, hearing: Hearing, level: float, motion: bool, noise: bool
) -> tuple[Tensor, ...]:
    """What the hair cells make of the estimates and their spectra, then the same for the targets.

    ``hearing`` is the estimates' and then the targets'.
    """
    items, table, shifts = len(target), constant(target, model.table, hearing, level), list[Tensor]()
    hisses = [constant(target, model.noise, seed if noise else None, level).expand(items, -1, -1) for seed in (0, 1)]

    def both(x: Tensor) -> tuple[Tensor, ...]:
        twice = torch.cat([lengths, lengths])
        bands, radius, spectra = _cochlea(torch.cat([x, target]), twice, table, level, motion)
        reach = min(model.REACH, x.size(1))
        early = reference.correlate(bands[:items].detach(), bands[items:], reach).argmax(-1) - reach
        delays = whole.delays(radius[items:])[:, None]
        shifts.extend(torch.cat([lags, delays], 1) for lags in (early, torch.zeros_like(early)))
        out = within(reference.transduce(bands, table[:, 5], torch.cat(shifts), torch.cat(hisses)), twice)
        return out[:items], spectra[:items], out[items:].detach(), spectra[items:].detach()

    def alone(x: Tensor) -> tuple[Tensor, Tensor]:
        bands, _, spectra = _cochlea(x, lengths, table[:items], level, motion)
        return within(reference.transduce(bands, table[:items, 5], shifts[0], hisses[0]), lengths), spectra

    return _Again.apply(estimate, both, alone) if modes.wants_grad(estimate) and modes.eager() else both(estimate)


class _Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, both: Callable[..., Any], alone: Callable[..., Any]) -> tuple[Tensor, ...]:
        out, ctx.alone = both(x), alone
        ctx.mark_non_differentiable(*out[2:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        again, (x,) = torch.is_grad_enabled(), ctx.saved_tensors
        with torch.enable_grad(), modes.full_precision(x):
            x = x.view_as(x)
            used = [(out, grad) for out, grad in zip(ctx.alone(x), grads, strict=False) if grad is not None]
        outs, given = zip(*used, strict=True)
        return torch.autograd.grad(outs, x, given, create_graph=again)[0], None, None
