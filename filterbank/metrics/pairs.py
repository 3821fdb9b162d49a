"""From a batch of audio to each pair, aligned, and its score. Each item is scored by itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import losses
from ..backends import modes
from ..core import audiograms, checks, limits
from ..core.sizes import fft_size
from ..layers.padding import per_row
from ..ops import ear
from .listening import Framer, Summary, listen

_LATE = 48  # samples, or 2 ms: the estimate is aligned to be this late
_SHORTEST = 384  # samples at 24 kHz, for two frames


class Inaudible(ValueError):
    """Too little of a target is above the listener's threshold to score anything by."""


class Index(NamedTuple):
    """One of the three: how it sums the ear's bands up in frames, and how it scores those, with or without noise."""

    framer: Framer
    score: Callable[[Summary, bool], Tensor]


def each_pair(
    index: Index, estimate: Tensor, target: Tensor, sample_rate: int, audiogram: audiograms.Given, level: float,
    lengths: Tensor | None, noise: bool, equalize: bool | None,
) -> Tensor:  # fmt: skip
    """``equalize`` is ``None`` for intelligibility, where a normal ear hears the target.

    An item that can't be scored gets NaN. If that is all of them, it is an error.
    """
    losses.check_pair(estimate, target)
    limits.enforce("sample_rate", checks.whole("sample_rate", sample_rate, 1000), limits.SAMPLE_RATE, "give it in Hz")
    level, noise, hearing = audiograms.checked_level(level), checks.flag("noise", noise), audiograms.checked(audiogram)
    thresholds, size = hearing.standard(), target.size(-1)
    shape = audiograms.leading_shape(target.shape, thresholds.shape)
    counts = torch.tensor(size) if lengths is None else per_row(lengths, target).view(target.shape[:-1])
    dtype = torch.promote_types(torch.result_type(estimate, target), torch.float32)
    rows = [x.to(dtype).expand(*shape, -1).reshape(shape.numel(), size) for x in (estimate, target.detach())]
    items = zip(
        *rows, thresholds.expand(*shape, 6).reshape(-1, 6), counts.expand(shape).flatten().tolist(), strict=True
    )
    ratio, scores, faults = _ratio(sample_rate), [], []
    for place, (x, y, own, count) in zip(np.ndindex(*shape), items, strict=True):
        where = f" of item {list(place)}" if place else ""
        for name, audio in (("estimate", x), ("target", y)):
            if not audio[:count].isfinite().all():
                raise ValueError(f"the {name}{where} has samples that are NaN or infinite")
        try:
            if not y[:count].any():
                raise Inaudible
            with modes.full_precision(x):
                pair = _aligned(*(ear.resampled(audio[:count], *ratio) for audio in (x, y)))
                scores.append(index.score(listen(index.framer, *pair, own, level, noise, equalize), noise))
        except Inaudible as error:
            rms = float(y[:count].double().square().sum().div(max(count, 1)).sqrt())
            loudness = f"it is at {level + 20 * math.log10(rms):.0f} dB SPL" if rms else "it is silent"
            scores.append(x.new_full((), math.nan))
            faults.append(
                f"the target{where} has too little that is audible{error}: with level={level:g}, {loudness} and lasts "
                f"{count / sample_rate:.3g} s. level is the dB SPL of a signal whose RMS is 1"
            )
    if faults and len(faults) == len(scores):
        raise Inaudible(faults[0])
    return torch.stack(scores).reshape(shape) if scores else rows[0].sum(1).reshape(shape)


def _ratio(sample_rate: int) -> tuple[int, int]:
    down = round(sample_rate / 1000)
    return 24 // math.gcd(24, down), down // math.gcd(24, down)


def _aligned(estimate: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The estimate shifted to be just late, and both cut to where the target sounds."""
    length = len(target)
    with torch.no_grad():
        size = fft_size(2 * length, [1, 3, 5])
        own, theirs = (torch.fft.rfft(x - x.mean(), size) for x in (estimate, target))
        lag = (int(torch.fft.irfft(own * theirs.conj(), size).abs().argmax()) + size // 2) % size - size // 2
        sounding = (target.abs() > 0.001 * target.abs().max()).nonzero()
    if not len(sounding) or (last := int(sounding[-1]) + 1) - (first := int(sounding[0])) < _SHORTEST:
        raise Inaudible
    shift = max(min(lag - _LATE, length), -length)
    return functional.pad(estimate, (-shift, shift))[first:last], target[first:last]
