"""Gammatone taps from per-sample quantities.

Everything here counts time in samples, ``n = 1 .. K``. ``decay`` is 2 pi bandwidth and ``omega`` is 2 pi centre
frequency, each times the filter's sample period. A filter without a carrier has ``omega = phase = 0``.

The *unit envelope* is ``n^(order - 1) exp(-decay n)`` scaled so that its sum stays near 1 for every order and
decay. With ``u = decay n / order`` its logarithm is ``order (log u - u + 1) - log n``, and the logarithm's slopes are
``log u`` in the order and ``(1 - u) order / decay`` in the decay. The fused engines rely on those two slopes.
"""

import math

import torch
from torch import Tensor


def sample_numbers(size: int, like: Tensor) -> Tensor:
    """``1 .. size``."""
    return torch.arange(1, size + 1, dtype=like.dtype, device=like.device)


def log_envelope(order: Tensor, decay: Tensor, n: Tensor) -> Tensor:
    """The logarithm of the unit envelope, ``(C, len(n))``."""
    offset = order * (torch.log(decay / order) + 1)
    return offset[:, None] + (order - 1)[:, None] * torch.log(n) - decay[:, None] * n


def log_unnormalised(order: Tensor, decay: Tensor, period: Tensor) -> Tensor:
    """The log of the factor that turns the unit envelope into ``t^(order - 1) exp(-decay n)``, t in seconds."""
    return (order - 1) * torch.log(period) - order * (torch.log(decay / order) + 1)


def envelope(order: Tensor, decay: Tensor, n: Tensor) -> tuple[Tensor, Tensor]:
    """The envelope with a peak of 1, and the log of the unit envelope's peak."""
    log = log_envelope(order, decay, n)
    peak = log.detach().amax(1)
    # Taps 400 dB down become exact zeros: as denormal numbers they would slow every engine.
    return torch.threshold(torch.exp((log - peak[:, None]).clamp(min=-50.0)), 1e-20, 0.0), peak


def _norm(real: Tensor, cos: Tensor, sin: Tensor, norm: str) -> Tensor:
    if norm == "energy":
        return torch.sqrt((real * real).sum(1) + 1e-36)
    return torch.sqrt((real * cos).sum(1) ** 2 + (real * sin).sum(1) ** 2 + 1e-36)


def log_norm(order: Tensor, decay: Tensor, omega: Tensor, phase: Tensor, size: int, norm: str) -> Tensor:
    """``log Z`` of the unit envelope times its carrier, for ``norm`` "peak" or "energy"."""
    n = sample_numbers(size, order)
    curve, peak = envelope(order, decay, n)
    angle = omega[:, None] * n + phase[:, None]
    cos = torch.cos(angle)
    return peak + torch.log(_norm(curve * cos, cos, torch.sin(angle), norm))


def taps(
    gain: Tensor, order: Tensor, decay: Tensor, omega: Tensor, phase: Tensor, period: Tensor, size: int, norm: str,
    analytic: bool,
) -> Tensor:  # fmt: skip
    """``(C, size)`` taps; if ``analytic``, ``(2 C, size)``: the real parts, then the imaginary parts."""
    n = sample_numbers(size, order)
    curve, peak = envelope(order, decay, n)
    angle = omega[:, None] * n + phase[:, None]
    cos = torch.cos(angle)
    sin = torch.sin(angle) if analytic or norm == "peak" else cos
    real = curve * cos
    if norm == "none":
        scale = gain * torch.exp(peak + log_unnormalised(order, decay, period))
    else:
        scale = gain / _norm(real, cos, sin, norm)
    if analytic:
        return torch.cat([scale[:, None] * real, scale[:, None] * curve * sin])
    return scale[:, None] * real


def needed_length(order: Tensor, decay: Tensor, share: float) -> Tensor:
    """The number of taps past which each envelope holds ``share`` of its energy."""
    low, high = torch.zeros_like(order), torch.full_like(order, 200.0)
    for _ in range(30):
        middle = (low + high) / 2
        short = torch.special.gammaincc(2 * order - 1, middle) > share
        low, high = torch.where(short, middle, low), torch.where(short, high, middle)
    return high / (2 * decay)


def lost_energy(order: Tensor, decay: Tensor, omega: Tensor, phase: Tensor, size: int) -> Tensor:
    """The share of each filter's energy past tap ``size``: summed for a stretch, and integrated from there on."""
    reach = size + 4096
    n = sample_numbers(reach, order)
    energy = torch.exp(2 * log_envelope(order, decay, n)) * torch.cos(omega[:, None] * n + phase[:, None]) ** 2
    shape = 2 * order - 1
    whole = torch.exp(2 * order * (1 - torch.log(order)) + torch.lgamma(shape) - shape * math.log(2)) * decay
    rest = whole * torch.special.gammaincc(shape, 2 * decay * (reach + 0.5)) * torch.where(omega == 0, 1.0, 0.5)
    return (energy[:, size:].sum(1) + rest) / (energy.sum(1) + rest)
