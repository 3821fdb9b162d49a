"""Each stage of the ear in plain torch, on any device. Recursive filters are convolutions with their responses."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..convolve import Span
from ..convolve.fft import differentiable
from . import model

_RINGING = 7000  # samples, after which the narrowest filter has fallen by 300 dB
_ROUNDING = 1e-14  # of the peak: what the FFT leaves in digital silence


def _like(values: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(values, device="cpu").to(like.dtype).to(like.device)


def _causal(rows: Tensor, taps: Tensor) -> Tensor:
    return differentiable(rows[None], taps, Span(0, rows.size(1), False))[0]


def _bands(x: Tensor, radius: Tensor) -> Tensor:
    """The complex output of ``(1 + 2 p / z)^2 / (1 - p / z)^4`` for each band's pole ``p``."""
    k = torch.arange(min(x.size(0), _RINGING), dtype=x.dtype, device=x.device)
    shape = (k + 1) * ((k + 2) * (k + 3) + 4 * k * (k + 2) + 4 * k * (k - 1)) / 6
    envelope = model.peak_gain(radius)[:, None] * shape * (radius.log()[:, None] * k).exp()
    angle = _like(model.OMEGAS, x)[:, None] * k
    return _causal(x[None], torch.complex(envelope * angle.cos(), envelope * angle.sin()))


def _power(bands: Tensor) -> Tensor:
    return bands.real.square() + bands.imag.square()


def power(x: Tensor, radius: Tensor) -> Tensor:
    """``(BANDS,)``: the mean square of each band's envelope."""
    return _power(_bands(x, radius)).mean(1)


def compress(x: Tensor, radius: Tensor, law: Tensor, planes: int) -> Tensor:
    """``(planes, BANDS, T)``: the envelopes, and then perhaps the motions, under the control bank's gain.

    The rows of ``law`` are the least and the most power that moves the gain, its exponent, and the gain at the least.
    """
    least, most, exponent, rest = law[:, :, None]
    gain = rest * (_power(_bands(x, _like(model.CONTROL, x))).clamp(least, most) / least) ** exponent
    taps = np.convolve([model.FEED] * 2, model.KEEP ** np.arange(200))
    gain, bands = _causal(gain, _like(taps, x)[None]), _bands(x, radius)
    return gain * torch.stack([bands.abs(), bands.real][:planes])


def shifted(rows: Tensor, shifts: Tensor) -> Tensor:
    """``rows[..., n + shifts]``, or 0 outside."""
    places = torch.arange(rows.size(-1), device=rows.device) + shifts[..., None]
    found = rows.gather(-1, places.clamp(0, rows.size(-1) - 1).expand_as(rows))
    return found * ((places >= 0) & (places < rows.size(-1)))


def transduce(bands: Tensor, threshold: Tensor, shifts: Tensor, noise: Tensor) -> Tensor:
    """Envelopes in dB above their ``threshold``, adapted; and any motions, scaled to have those envelopes.

    Each plane is first advanced by its row of ``shifts``. The last row is the delay at the end.
    """
    from scipy import signal

    bands, length = shifted(bands, shifts[: len(bands)]), bands.size(2)
    heard = bands[0] > threshold[:, None]
    envelope = torch.where(heard, bands[0], threshold[:, None])
    drive = 20 * (envelope / threshold[:, None]).log10()
    above, below = signal.ss2tf(model.HOLD, model.DRIVE[:, None], model.HOLD[:1], model.DRIVE[:1, None])
    response = signal.lfilter(above[0], below, signal.unit_impulse(min(length, 2**16)))
    out = torch.where(heard, 2 * (drive - _causal(drive, _like(response, bands)[None])), 0 * bands[0]).relu()
    planes = [out]
    if len(bands) > 1:  # Where the two shifts leave motion but no envelope, the motion passes as it is.
        sounds = bands * (bands.abs() > _ROUNDING * bands[0].max())
        motion = torch.where(sounds[0] == 0, sounds[1].detach(), sounds[1] * out / envelope)
        planes.append(motion + noise.T.repeat(1, math.ceil(length / len(noise)))[:, :length])
    return shifted(torch.stack(planes), -shifts[-1])


def correlate(estimate: Tensor, target: Tensor, reach: int) -> Tensor:
    """``sum_n target[n] estimate[n + lag]`` in each row, for lags from ``-reach`` to ``reach - 1``."""
    size = 1 << (target.size(-1) + reach).bit_length()
    circle = torch.fft.irfft(torch.fft.rfft(estimate, size) * torch.fft.rfft(target, size).conj(), size)
    return torch.cat([circle[..., size - reach :], circle[..., :reach]], -1)


def cohere(estimate: Tensor, target: Tensor) -> Tensor:
    """``(3, BANDS, frames)``: each tile's coherence, the target's amplitude, and the lag.

    The coherence is the greatest normalised correlation within ``TILE_REACH``. It is 0 where the target is not audible.
    """
    half, reach = model.TILE // 2, model.TILE_REACH
    kinds = [0, *[1] * (target.size(1) // half - 2), 2]
    windows, overlaps = (_like(table[kinds], target) for table in model.tile_windows())
    inside = _like(np.arange(model.TILE) < np.where(np.equal(kinds, 1), model.TILE, half)[:, None], target)
    tiles = functional.pad(torch.stack([estimate, target]), (0, half)).unfold(2, model.TILE, half) * windows
    tiles = (tiles - tiles.sum(3, keepdim=True) / inside.sum(1, keepdim=True)) * inside
    own, theirs = tiles.square().sum(3) / overlaps[:, reach]
    best, lag = (correlate(tiles[0], tiles[1], reach + 1)[..., 1:] / overlaps).abs().max(2)
    amplitude = (2 * theirs).sqrt()
    counted = (amplitude > model.AUDIBLE) & (own > 1e-30)
    found = torch.where(counted, best / torch.where(counted, own * theirs, 1.0).sqrt(), 0.0).clamp(max=1)
    return torch.stack([found, amplitude, counted * (lag - reach)])
