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

from ..backends.cache import constant
from ..backends.precision import product
from ..ops import ear
from ..ops.ear.model import AUDIBLE, TILE
from .listening import Heard, Summary
from .pairs import Index

_MODULATIONS = (2, 6, 10, 16, 25, 40, 64, 100, 160, 256)  # Hz
_NOMINAL_RATE = 2560  # HASPI designs its filters for this rate, though every ninth sample makes 2,667 a second.
_DITHER = 0.1  # dB
# The seconds of the target that must be audible. docs/hearing.md shows what the scores come to on less.
_LEAST_FOR_INTELLIGIBILITY, _LEAST_FOR_QUALITY = 0.5, 0.2
_AT_ONCE = 2**17  # frames, past which HASPI's modulation filters go one at a time


def _for_haspi(estimate: Heard, target: Heard, lengths: Tensor | None) -> dict[str, tuple[Tensor, int]]:
    count = -(-target.envelopes.size(2) // 9)

    def smoothed(rows: Tensor) -> Tensor:
        sums = _hop_sums(functional.pad(rows, (25, 37)), constant(rows, _haspi_window))
        return torch.stack([part[..., k : k + count] for k, part in enumerate(sums)]).sum(0)

    found = _cepstra(estimate, target, smoothed, None if lengths is None else (lengths + 8) // 9)
    return {name: (frames, 9) for name, frames in found.items()}


def _for_quality(estimate: Heard, target: Heard, lengths: Tensor | None, hop: int) -> dict[str, tuple[Tensor, int]]:
    assert estimate.motions is not None
    assert target.motions is not None
    index = torch.arange(target.envelopes.size(2) // hop, device=target.envelopes.device)
    counts = None if lengths is None else lengths // hop
    first, last = index == 0, index + 1 == (len(index) if counts is None else counts[:, None])

    def smoothed(rows: Tensor) -> Tensor:
        """Hann frames that overlap by half. The first and the last hop have half windows."""
        rising, falling = _hop_sums(rows, constant(rows, _halves, hop))
        rest = torch.where(last, rising, functional.pad(falling[..., 1:], (0, 1)))
        return torch.where(first, 2 * falling, rising + rest)

    coherence, amplitude = ear.coherence(estimate.motions, target.motions, lengths, "auto")
    tiles = {"coherence": (coherence, TILE // 2), "amplitude": (amplitude, TILE // 2)}
    return {name: (frames, hop) for name, frames in _cepstra(estimate, target, smoothed, counts).items()} | tiles


def _haspi(summary: Summary, noise: bool) -> tuple[Tensor, Tensor]:
    cepstra, counts, padded = _loud_cepstra(summary)
    draw = _dither(cepstra[0], padded) if noise else None

    def correlated(filters: Tensor) -> Tensor:
        own, theirs = (_modulations(rows, filters) for rows in cepstra)
        if draw is None:
            return _correlations(own, theirs, padded).mean(2)
        # One draw is both added and taken away, which leaves the noise's mean effect without its scatter.
        ours, others = _modulations(draw, filters).unbind(1)
        added, taken = (
            _correlations(own + ours, theirs + others, padded),
            _correlations(own - ours, theirs - others, padded),
        )
        return (added + taken).mean(2) / 2

    groups = constant(cepstra[0], _haspi_filters).split(1 if cepstra[0].size(2) > _AT_ONCE else len(_MODULATIONS))
    correlations = torch.cat(list(map(correlated, groups)), 1)
    hidden, output = (constant(correlations, _network, name) for name in ("hidden", "output"))
    units = (hidden[:, 0] + (correlations[:, None, :, None] * hidden[:, 1:]).sum(2)).sigmoid()
    return (output[:, 0] + (units * output[:, 1:]).sum(2)).sigmoid().mean(1) / _network("divisor"), counts * 9


def _hasqi(summary: Summary, noise: bool) -> tuple[Tensor, Tensor]:
    cepstra, counts, padded = _loud_cepstra(summary)
    envelope = _correlations(cepstra[0], cepstra[1], padded).mean(1)
    own, theirs = map(_shares, summary.spectra)
    linear = 0.579 * _closeness(apart := own - theirs, 2.5) + 0.421 * _closeness(apart.diff(), 1.0)
    return envelope**2 * _synchrony(summary) * linear, counts * 192


def _haaqi(summary: Summary, noise: bool) -> tuple[Tensor, Tensor]:
    cepstra, counts, padded = _loud_cepstra(summary)
    ours, others = (_modulations(rows, constant(rows, _haaqi_filters)) for rows in cepstra)
    nonlinear = 0.754 * _correlations(ours, others, padded).mean((1, 2)) ** 3 + 0.246 * _synchrony(summary)
    own, theirs = map(_shares, summary.spectra)
    linear = 0.329 * _closeness(apart := own - theirs, 2.5) + 0.671 * _closeness(apart / (own + theirs), 25.0)
    return nonlinear * (0.336 + 0.501 * nonlinear) + linear * (0.001 + 0.161 * linear), counts * 96


haspi = Index(_for_haspi, _haspi, _LEAST_FOR_INTELLIGIBILITY)
hasqi = Index(functools.partial(_for_quality, hop=192), _hasqi, _LEAST_FOR_QUALITY)
haaqi = Index(functools.partial(_for_quality, hop=96), _haaqi, _LEAST_FOR_QUALITY)


def _hop_sums(rows: Tensor, weights: Tensor) -> Tensor:
    """``(parts, B, rows, hops)``: each whole hop, weighted by each of the ``(parts, hop)`` pieces of a window."""
    hop = weights.size(1)
    hops = rows.size(2) // hop
    return product(weights, rows[..., : hops * hop].reshape(-1, hop).T).view(len(weights), *rows.shape[:2], hops)


def _is_loud(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 20)).exp().mean(1) > 10 ** (AUDIBLE / 20)


def _cepstra(estimate: Heard, target: Heard, smoothed: Any, counts: Tensor | None) -> dict[str, Tensor]:
    """Each signal's ``(B, 5, frames)`` cepstra, and which of those frames are loud in the target."""
    theirs = smoothed(target.envelopes)
    basis = constant(theirs, _basis)
    own, loud = smoothed(product(basis, estimate.envelopes)), ear.within(_is_loud(theirs), counts)
    return {"own": own, "theirs": product(basis, theirs), "loud": loud}


def _loud_cepstra(summary: Summary) -> tuple[list[Tensor], Tensor, Tensor | None]:
    """Each signal's loud frames, less their means; how many those are; and their lengths, if they are padded."""
    loud = summary.frames["loud"]
    counts, order = loud.sum(1, keepdim=True), (~loud).byte().argsort(dim=1, stable=True)[:, None]
    lengths = counts.clamp(min=1) if summary.padded else None
    order = order if summary.padded else order[..., : max(int(counts), 1)]
    chosen = (summary.frames[name].gather(2, order.expand(-1, 5, -1)) for name in ("own", "theirs"))
    return [_centred(rows, lengths) for rows in chosen], counts[:, 0], lengths


def _centred(rows: Tensor, lengths: Tensor | None) -> Tensor:
    return ear.within(rows - ear.mean(rows, lengths), lengths)


def _dither(like: Tensor, lengths: Tensor | None) -> Tensor:
    """``(B, 2, 5, frames)``. Each item's rows follow one another in the one stream, whatever its batch."""
    frames = like.size(2)
    stream = constant(like, _draws, 10 << frames.bit_length())
    if lengths is None:
        return stream[: 10 * frames].view(1, 2, 5, frames)
    rows, times = (torch.arange(count, device=like.device) for count in (10, frames))
    return ear.within(stream[(lengths * rows)[..., None] + times], lengths).unflatten(1, (2, 5))


def _modulations(cepstra: Tensor, filters: Tensor) -> Tensor:
    """``(..., filters, 5, frames)``, through filters of one odd length, without their delay."""
    return ear.by_fft(cepstra.unsqueeze(-3), filters[:, None], filters.size(1) // 2)


def _correlations(own: Tensor, theirs: Tensor, lengths: Tensor | None) -> Tensor:
    """Absolute and normalised, over the last axis. A constant row gives 0."""
    own, theirs = _centred(own, lengths), _centred(theirs, lengths)
    sizes = torch.linalg.vector_norm(own, dim=-1) * torch.linalg.vector_norm(theirs, dim=-1)
    return (own * theirs).sum(-1).abs() / torch.where(sizes > 1e-10, sizes, math.inf)


def _synchrony(summary: Summary) -> Tensor:
    """The mean coherence of the motions where the target is audible, with less weight on high bands."""
    coherence, amplitude = summary.frames["coherence"], summary.frames["amplitude"]
    loud = _is_loud(amplitude)
    weights = constant(amplitude, _band_weights) * ((amplitude > AUDIBLE) & loud[:, None])
    return (weights * coherence).sum((1, 2)) * ((loud.sum(1) > 1) / weights.sum((1, 2)).clamp(min=1e-10))


def _shares(spectrum: Tensor) -> Tensor:
    return (spectrum * (math.log(10) / 20)).softmax(1)


def _closeness(differences: Tensor, scale: float) -> Tensor:
    spread = torch.linalg.vector_norm(_centred(differences, None), dim=1)
    return (1 - spread * (ear.BANDS / scale / math.sqrt(differences.size(1)))).clamp(0, 1)


def _basis() -> ndarray:
    cosines = np.cos(np.pi * np.outer(range(1, 6), np.linspace(0, 1, ear.BANDS)))
    return cosines / np.linalg.norm(cosines, axis=1, keepdims=True)


def _band_weights() -> ndarray:
    return (1 + (ear.CENTRES[:, None] / 3500) ** 10) ** -0.5


def _draws(count: int) -> ndarray:
    return _DITHER * np.random.RandomState(2).standard_normal(count)


def _halves(hop: int) -> ndarray:
    return np.hanning(2 * hop).reshape(2, hop) / np.hanning(2 * hop).sum()


def _haspi_window() -> ndarray:
    return np.pad(np.hanning(54)[1:-1], (0, 2)).reshape(6, 9) / np.hanning(54).sum()


def _haspi_filters() -> ndarray:
    halves = [int(2.4 / max(hz, 10) * _NOMINAL_RATE / 2) for hz in _MODULATIONS]
    times = np.arange(-halves[0], halves[0] + 1) / _NOMINAL_RATE
    windows = np.stack([np.pad(np.hanning(2 * half + 1) / half, halves[0] - half) for half in halves])
    return windows * np.cos(2 * np.pi * np.outer([0, *_MODULATIONS[1:]], times))


def _haaqi_filters() -> ndarray:
    from scipy import signal

    return np.stack(
        [signal.firwin(129, e, window="hann", pass_zero=False, fs=250) for e in ([20, 32], [32, 50], [50, 80], 80)]
    )


@functools.cache
def _network(name: str) -> Any:
    return json.loads(resources.files(__package__).joinpath("haspi.json").read_text("utf-8"))[name]
