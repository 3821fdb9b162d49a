"""Each stage of the ear in plain torch, on any device. Recursive filters are convolutions with their responses."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from ...backends.cache import constant
from . import model
from .rates import by_fft, within

RINGING = 7000  # samples, after which the narrowest filter has fallen by 300 dB


def _carriers() -> ndarray:
    """The impulse responses of ``(1 + 2 p / z)^2 / (1 - p / z)^4``, for each band's pole on the unit circle."""
    k = np.arange(RINGING)
    return (
        (k + 1) * ((k + 2) * (k + 3) + 4 * k * (k + 2) + 4 * k * (k - 1)) / 6 * np.exp(1j * np.outer(model.OMEGAS, k))
    )


def _control_taps() -> ndarray:
    return model.peak_gain(model.CONTROL[:, None]) * model.CONTROL[:, None] ** np.arange(RINGING) * _carriers()


def taps(x: Tensor, radius: Tensor | None) -> Tensor:
    """``(B, BANDS, K)`` complex taps for ``x``, with poles of these ``(B, BANDS)`` radii or of the control bank's."""
    kind, count = torch.promote_types(x.dtype, torch.complex64), min(x.size(1), RINGING)
    if radius is None:
        return constant(x, _control_taps, dtype=kind)[:, :count]
    each, k = radius[..., None], constant(x, np.arange, RINGING)[:count]
    return model.peak_gain(each) * (each.log() * k).exp() * constant(x, _carriers, dtype=kind)[:, :count]


def squared(bands: Tensor) -> Tensor:
    return torch.view_as_real(bands).square().sum(-1)


def power(x: Tensor, radius: Tensor) -> Tensor:
    """``(B, BANDS)``: the mean square of each band's envelope."""
    return squared(by_fft(x[:, None], taps(x, radius))).mean(2)


def _smoother() -> ndarray:
    return np.convolve([model.FEED] * 2, model.KEEP ** np.arange(200))


def gain(control: Tensor, law: Tensor) -> Tensor:
    """The compression's, for the control bank's power."""
    least, most, exponent, rest = law[..., None].unbind(1)
    return by_fft((control.clamp(least, most) / least) ** exponent, rest * constant(control, _smoother))


def compress(x: Tensor, radius: Tensor, law: Tensor, planes: int) -> Tensor:
    """``(B, planes, BANDS, T)``: the envelopes, and then perhaps the motions, under the control bank's gain."""
    control, bands = (by_fft(x[:, None], taps(x, each)) for each in (None, radius))
    return gain(squared(control), law)[:, None] * torch.stack([bands.abs(), bands.real][:planes], 1)


def shifted(rows: Tensor, shifts: Tensor) -> Tensor:
    """``rows[..., n + shifts]``, or 0 outside."""
    places = (torch.arange(1, rows.size(-1) + 1, device=rows.device) + shifts[..., None]).clamp(0, rows.size(-1) + 1)
    return functional.pad(rows, (1, 1)).gather(-1, places.expand_as(rows))


def _adaptation() -> ndarray:
    """The impulse response from the hair cell's drive to its output."""
    from scipy import signal

    above, below = signal.ss2tf(model.HOLD, model.DRIVE[:, None], model.HOLD[:1], model.DRIVE[:1, None])
    return 2 * (signal.unit_impulse(2**16) - signal.lfilter(above[0], below, signal.unit_impulse(2**16)))


def transduce(bands: Tensor, threshold: Tensor, shifts: Tensor, noise: Tensor) -> Tensor:
    """Envelopes in dB above their ``threshold``, adapted; and any motions, scaled to have those envelopes.

    Each plane is first advanced by its row of ``shifts``. The last row is the delay at the end.
    """
    length, least, precise = bands.size(3), threshold[..., None], bands.dtype == torch.float64
    heard, *moving = shifted(bands, shifts[:, :-1]).unbind(1)
    envelope = heard.clamp(min=least)
    response = constant(bands, _adaptation)[: min(length, 2**16 if precise else 2**15)]
    planes = [(by_fft((envelope / least).log10(), 20 * response) * (heard > least)).relu()]
    for motion in moving:  # Where the two shifts leave motion but no envelope, the motion passes as it is.
        rounding = (1e-14 if precise else 1e-7) * heard.detach().amax((1, 2), keepdim=True)  # the FFT's, in silence
        sounds = motion * (motion.detach().abs() > rounding)
        hiss = noise.mT.repeat(1, 1, math.ceil(length / noise.size(1)))[..., :length]
        planes.append(torch.where(heard <= rounding, sounds.detach(), sounds * (planes[0] / envelope)) + hiss)
    return shifted(torch.stack(planes, 1), -shifts[:, -1:])


def correlate(estimate: Tensor, target: Tensor, reach: int) -> Tensor:
    """``sum_n target[n] estimate[n + lag]`` in each row, for lags from ``-reach`` to ``reach - 1``."""
    size = 1 << (target.size(-1) + reach).bit_length()
    spectra = torch.fft.rfft(functional.pad(estimate, (reach, size - reach - estimate.size(-1))))
    return torch.fft.irfft(spectra * torch.fft.rfft(target, size).conj(), size)[..., : 2 * reach]


def _tile_table() -> ndarray:
    """For the first, a middle and the last tile: its window, which of its samples are real, and its overlaps."""
    windows, overlaps = model.tile_windows()
    return np.hstack([windows, np.arange(model.TILE) < np.array([[0.5], [1], [0.5]]) * model.TILE, overlaps])


def cohere(estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
    """``(B, 3, BANDS, frames)``: each tile's coherence, the target's amplitude, and the lag.

    The coherence is the greatest normalised correlation within ``TILE_REACH``. It is 0 where the target is not audible.
    """
    half, reach = model.TILE // 2, model.TILE_REACH
    frames = torch.arange(target.size(2) // half, device=target.device)[None]
    counts = frames.size(1) if lengths is None else lengths // half
    rows = constant(target, _tile_table)[frames.clamp(max=1) + (frames == counts - 1)][:, None]
    windows, inside, overlaps = rows.split([model.TILE, model.TILE, 2 * reach + 1], 3)
    shares = inside / inside.sum(3, keepdim=True)

    def tiled(motions: Tensor) -> tuple[Tensor, Tensor]:
        tiles = functional.pad(motions, (0, half)).unfold(2, model.TILE, half) * windows
        tiles = torch.addcmul(tiles, tiles.sum(3, keepdim=True), shares, value=-1)
        return tiles, tiles.square().sum(3) / overlaps[..., reach]

    (ours, own), (others, theirs) = tiled(estimate), tiled(target)
    best, lag = (correlate(ours, others, reach + 1)[..., 1:] / overlaps).abs().max(3)
    amplitude = within((2 * theirs).sqrt(), None if lengths is None else lengths // half)
    counted = (amplitude > model.AUDIBLE) & (own > 1e-30)
    found = (counted * best * torch.where(counted, own * theirs, 1.0).rsqrt()).clamp(max=1)
    return torch.stack([found, amplitude, counted * (lag - reach)], 1)
