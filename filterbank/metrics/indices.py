"""The three indices, from what the ear made of an estimate and of its target. docs/hearing.md has the references."""

import functools
import json
import math
from importlib import resources
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from ..backends.precision import for_products
from ..core.sizes import fft_size
from ..ops import ear
from ..ops.ear.model import AUDIBLE, TILE
from .listening import Heard, Summary
from .pairs import Inaudible, Index

_MODULATIONS = (2, 6, 10, 16, 25, 40, 64, 100, 160, 256)  # Hz
_NOMINAL_RATE = 2560  # HASPI designs its filters for this rate, though every ninth sample makes 2,667 a second.
_DITHER = 0.1  # dB
# The seconds of the target that must be audible. docs/hearing.md shows what the scores come to on less.
_LEAST_FOR_INTELLIGIBILITY, _LEAST_FOR_QUALITY = 0.5, 0.2
_AT_ONCE = 2**17  # frames, past which HASPI's modulation filters go one at a time


def _for_haspi(estimate: Heard, target: Heard) -> dict[str, tuple[Tensor, int]]:
    def smoothed(rows: Tensor) -> Tensor:
        frames = _pooled(functional.pad(rows, (25, 37)), np.pad(np.hanning(54)[1:-1], (0, 2)), 9)
        return frames[:, : -(-rows.size(1) // 9)]

    return {name: (frames, 9) for name, frames in _cepstra(estimate, target, smoothed).items()}


def _for_quality(estimate: Heard, target: Heard, hop: int) -> dict[str, tuple[Tensor, int]]:
    assert estimate.motions is not None
    assert target.motions is not None
    found = _cepstra(estimate, target, functools.partial(_frames, hop=hop))
    coherence, amplitude = ear.coherence(estimate.motions, target.motions, "auto")
    tiles = {"coherence": (coherence, TILE // 2), "amplitude": (amplitude, TILE // 2)}
    return {name: (frames, hop) for name, frames in found.items()} | tiles


def _haspi(summary: Summary, noise: bool) -> Tensor:
    cepstra = _loud_cepstra(summary, 9, _LEAST_FOR_INTELLIGIBILITY)
    draw = _beside(cepstra, _DITHER * np.random.RandomState(2).standard_normal(cepstra.shape)) if noise else None

    def correlated(filters: ndarray) -> Tensor:
        bands = _modulations(cepstra, filters)
        if draw is None:
            return _correlations(bands).mean(1)
        # One draw is both added and taken away, which leaves the noise's mean effect without its scatter.
        dither = _modulations(draw, filters)
        return (_correlations(bands + dither) + _correlations(bands - dither)).mean(1) / 2

    groups = np.split(_haspi_filters(), len(_MODULATIONS) if cepstra.size(2) > _AT_ONCE else 1)
    correlations = torch.cat(list(map(correlated, groups)))
    networks = _networks()
    hidden, output = (_beside(correlations, networks[name]) for name in ("hidden", "output"))
    units = (hidden[:, 0] + (correlations[:, None] * hidden[:, 1:]).sum(1)).sigmoid()
    return (output[:, 0] + (units * output[:, 1:]).sum(1)).sigmoid().mean() / networks["divisor"]


def _hasqi(summary: Summary, noise: bool) -> Tensor:
    envelope = _correlations(_loud_cepstra(summary, 192, _LEAST_FOR_QUALITY)).mean()
    own, theirs = map(_shares, summary.spectra)
    linear = 0.579 * _closeness(own - theirs, 2.5) + 0.421 * _closeness((own - theirs).diff(), 1.0)
    return envelope**2 * _synchrony(summary) * linear


def _haaqi(summary: Summary, noise: bool) -> Tensor:
    cepstra = _loud_cepstra(summary, 96, _LEAST_FOR_QUALITY)
    envelope = _correlations(_modulations(cepstra, _haaqi_filters())).mean()
    own, theirs = map(_shares, summary.spectra)
    nonlinear = 0.754 * envelope**3 + 0.246 * _synchrony(summary)
    linear = 0.329 * _closeness(own - theirs, 2.5) + 0.671 * _closeness((own - theirs) / (own + theirs), 25.0)
    return 0.336 * nonlinear + 0.001 * linear + 0.501 * nonlinear**2 + 0.161 * linear**2


haspi = Index(_for_haspi, _haspi)
hasqi = Index(functools.partial(_for_quality, hop=192), _hasqi)
haaqi = Index(functools.partial(_for_quality, hop=96), _haaqi)


def _beside(like: Tensor, values: Any) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return (a.to(for_products(a)) @ b.to(for_products(a))).to(a.dtype)


def _pooled(rows: Tensor, window: ndarray, hop: int) -> Tensor:
    """The weighted mean in each whole window, whose length is a multiple of the hop."""
    parts, hops = len(window) // hop, rows.size(1) // hop
    weights = _beside(rows, window.reshape(parts, hop) / window.sum())
    sums = _product(weights, rows[:, : hops * hop].reshape(-1, hop).T).view(parts, len(rows), hops)
    return torch.stack([part[:, k : hops - parts + 1 + k] for k, part in enumerate(sums)]).sum(0)


def _frames(rows: Tensor, hop: int) -> Tensor:
    """Hann frames that overlap by half. The first and the last hop have half windows."""
    window, whole = np.hanning(2 * hop), rows[:, : rows.size(1) // hop * hop]
    ends = _pooled(whole[:, :hop], window[hop:], hop), _pooled(whole[:, -hop:], window[:hop], hop)
    return torch.cat([ends[0], _pooled(whole, window, hop)[:, 1:], ends[1]], 1)


def _is_loud(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 20)).exp().mean(0) > 10 ** (AUDIBLE / 20)


def _cepstra(estimate: Heard, target: Heard, smoothed: Any) -> dict[str, Tensor]:
    """Both signals' ``(2, 5, frames)`` cepstra, and which of those frames are loud in the target."""
    theirs = smoothed(target.envelopes)
    cosines = np.cos(np.pi * np.outer(range(1, 6), np.linspace(0, 1, ear.BANDS)))
    basis = _beside(theirs, cosines / np.linalg.norm(cosines, axis=1, keepdims=True))
    both = torch.stack([smoothed(_product(basis, estimate.envelopes)), _product(basis, theirs)])
    return {"cepstra": both, "loud": _is_loud(theirs)}


def _loud_cepstra(summary: Summary, hop: int, least: float) -> Tensor:
    """The cepstra of the loud frames, less their means. Those frames must last ``least`` seconds together."""
    loud = summary.frames["loud"].nonzero()[:, 0]
    if (seconds := len(loud) * hop / ear.RATE) < least:
        raise Inaudible(f" ({seconds:.2f} s, where this index needs {least:g} s)")
    both = summary.frames["cepstra"].index_select(2, loud)
    return both - both.mean(2, keepdim=True)


def _modulations(cepstra: Tensor, filters: ndarray) -> Tensor:
    """``(2, filters, 5, frames)``, through filters of one odd length, without their delay."""
    frames, half = cepstra.size(2), filters.shape[1] // 2
    size = fft_size(max(frames, half) + half + 1, [1, 3, 5])
    responses = torch.fft.rfft(_beside(cepstra, filters), size)[:, None]
    return torch.fft.irfft(torch.fft.rfft(cepstra, size)[:, None] * responses, size)[..., half : half + frames]


def _correlations(pair: Tensor) -> Tensor:
    """Absolute and normalised, over the last axis. A constant row gives 0."""
    own, theirs = (rows - rows.mean(-1, keepdim=True) for rows in (pair[0], pair[1].detach()))
    energies = own.square().sum(-1) * theirs.square().sum(-1)
    varies = energies > 1e-20
    return torch.where(varies, (own * theirs).sum(-1).abs() * torch.where(varies, energies, 1.0).rsqrt(), 0.0)


def _synchrony(summary: Summary) -> Tensor:
    """The mean coherence of the motions where the target is audible, with less weight on high bands."""
    coherence, amplitude = summary.frames["coherence"], summary.frames["amplitude"]
    loud = _is_loud(amplitude)
    weights = _beside(amplitude, (1 + (ear.CENTRES / 3500) ** 10) ** -0.5)[:, None] * ((amplitude > AUDIBLE) & loud)
    return (weights * coherence).sum() / weights.sum().clamp(min=1e-10) * (loud.sum() > 1)


def _shares(spectrum: Tensor) -> Tensor:
    return (spectrum * (math.log(10) / 20)).softmax(0)


def _closeness(differences: Tensor, scale: float) -> Tensor:
    spread = torch.linalg.vector_norm(differences - differences.mean()) / math.sqrt(len(differences))
    return (1 - ear.BANDS * spread / scale).clamp(0, 1)


@functools.cache
def _haspi_filters() -> ndarray:
    halves = [int(2.4 / max(hz, 10) * _NOMINAL_RATE / 2) for hz in _MODULATIONS]
    times = np.arange(-halves[0], halves[0] + 1) / _NOMINAL_RATE
    windows = np.stack([np.pad(np.hanning(2 * half + 1) / half, halves[0] - half) for half in halves])
    return windows * np.cos(2 * np.pi * np.outer([0, *_MODULATIONS[1:]], times))


@functools.cache
def _haaqi_filters() -> ndarray:
    from scipy import signal

    return np.stack(
        [signal.firwin(129, e, window="hann", pass_zero=False, fs=250) for e in ([20, 32], [32, 50], [50, 80], 80)]
    )


@functools.cache
def _networks() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("haspi.json").read_text("utf-8"))
