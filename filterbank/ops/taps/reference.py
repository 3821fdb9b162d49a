"""Taps and norms in plain torch. This also serves scripting, tracing and export."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...backends.precision import floored
from ...core import gammatone
from ...core.filters import Recipe


def _norm(recipe: Recipe, curve: Tensor, angle: Tensor, n: Tensor) -> Tensor:
    filters = recipe.filters
    if recipe.norm == "analytic" and filters.chirp is None:
        return curve.sum(1) / 2
    probe = gammatone.peak_omega(filters)[:, None] * n
    if recipe.norm == "analytic":
        weights, probe = curve / 2, angle - probe
    else:
        weights = curve * torch.cos(angle)
    if recipe.norm == "energy":
        return torch.sqrt(floored((weights * weights).sum(1), 1e-36))
    return torch.sqrt(
        floored((weights * torch.cos(probe)).sum(1) ** 2 + (weights * torch.sin(probe)).sum(1) ** 2, 1e-36)
    )


def log_norm(recipe: Recipe) -> Tensor:
    """``log Z`` of the unit envelope times its carrier, for a norm other than "none". See ``evened`` for "even"."""
    filters = recipe.filters
    n = gammatone.sample_numbers(recipe.size, filters.order)
    curve, peak = gammatone.envelope(filters.order, filters.decay, n)
    angle = gammatone.angle(filters, n)
    log = torch.log(_norm(recipe, curve, angle, n))
    if recipe.norm == "even":
        off = torch.log(_norm(Recipe(filters, recipe.size, "analytic", recipe.ends, None), curve, angle, n)) - log
        log = log + off * (off.abs() * (20 / math.log(10) / 0.4) - 1).clamp(0, 1)
    return peak + log


def parts(recipe: Recipe, analytic: bool) -> Tensor:
    """``(1, C, K)`` taps; if ``analytic``, ``(2, C, K)`` real and imaginary parts."""
    filters = recipe.filters
    n = gammatone.sample_numbers(recipe.size, filters.order)
    curve, peak = gammatone.envelope(filters.order, filters.decay, n)
    angle = gammatone.angle(filters, n)
    if recipe.norm == "none":
        scale = filters.amplitude * torch.exp(peak)
    else:
        scale = filters.amplitude / _norm(recipe, curve, angle, n)
    real = scale[:, None] * (curve * torch.cos(angle))
    return torch.stack([real, scale[:, None] * curve * torch.sin(angle)]) if analytic else real[None]


def folded(taps: Tensor, period: int) -> Tensor:
    return functional.pad(taps, (0, -taps.size(2) % period)).unflatten(2, (-1, period)).sum(2)
