"""Taps and norms in plain torch. This also serves scripting, tracing and export."""

import torch
from torch import Tensor

from ...core import gammatone
from ...core.filters import Recipe


def _norm(real: Tensor, cos: Tensor, sin: Tensor, norm: str) -> Tensor:
    if norm == "energy":
        return torch.sqrt((real * real).sum(1) + 1e-36)
    return torch.sqrt((real * cos).sum(1) ** 2 + (real * sin).sum(1) ** 2 + 1e-36)


def log_norm(recipe: Recipe) -> Tensor:
    """``log Z`` of the unit envelope times its carrier, for a norm other than "none"."""
    filters = recipe.filters
    n = gammatone.sample_numbers(recipe.size, filters.order)
    curve, peak = gammatone.envelope(filters.order, filters.decay, n)
    angle = gammatone.angle(filters, n)
    cos = torch.cos(angle)
    return peak + torch.log(_norm(curve * cos, cos, torch.sin(angle), recipe.norm))


def parts(recipe: Recipe, analytic: bool) -> Tensor:
    """``(1, C, K)`` taps; if ``analytic``, ``(2, C, K)`` real and imaginary parts."""
    filters = recipe.filters
    n = gammatone.sample_numbers(recipe.size, filters.order)
    curve, peak = gammatone.envelope(filters.order, filters.decay, n)
    angle = gammatone.angle(filters, n)
    cos = torch.cos(angle)
    sin = torch.sin(angle) if analytic or recipe.norm == "peak" else cos
    real = curve * cos
    if recipe.norm == "none":
        scale = filters.amplitude * torch.exp(peak)
    else:
        scale = filters.amplitude / _norm(real, cos, sin, recipe.norm)
    if analytic:
        return torch.stack([scale[:, None] * real, scale[:, None] * curve * sin])
    return (scale[:, None] * real)[None]
