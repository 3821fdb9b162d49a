"""From a batch of audio to its pairs, aligned, and their scores. No item's score depends on the others."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import losses
from ..backends import modes
from ..core import audiograms, checks
from ..core.sizes import fft_size
from ..layers.padding import per_row, within
from ..ops import ear
from .listening import Framer, Summary, listen

_LATE = 48  # samples, or 2 ms: the estimate is aligned to be this late
_SHORTEST = 384  # samples at 24 kHz, for two frames


class Inaudible(ValueError):
    """Too little of a target is above the listener's threshold to score anything by."""


class Index(NamedTuple):
    """One of the three.

    Attributes:
        framer: How it sums the ear's bands up in frames.
        score: From those, with or without noise, to each item's score and the samples of its target that are audible.
        least: The seconds that must be audible.
    """

    framer: Framer
    score: Callable[[Summary, bool], tuple[Tensor, Tensor]]
    least: float


def each_pair(
    index: Index, estimate: Tensor, target: Tensor, sample_rate: int, audiogram: audiograms.Given, level: float,
    lengths: Tensor | None, noise: bool, equalize: bool | None,
) -> Tensor:  # fmt: skip
    """``equalize`` is ``None`` for intelligibility, where a normal ear hears the target.

    An item that can't be scored gets NaN. If that is all of them, it is an error.
    """
    losses.check_pair(estimate, target)
    checks.rate(sample_rate, 1000)
    level, noise, hearing = audiograms.checked_level(level), checks.flag("noise", noise), audiograms.checked(audiogram)
    thresholds, size = hearing.standard(), target.size(-1)
    shape = audiograms.leading_shape(target.shape, thresholds.shape)
    dtype = torch.promote_types(torch.result_type(estimate, target), torch.float32)
    x, y = (audio.to(dtype).expand(*shape, -1).reshape(shape.numel(), size) for audio in (estimate, target.detach()))
    if not len(x):
        return x.sum(1).reshape(shape)
    counts = x.new_full((len(x), 1), size, dtype=torch.int64)
    if lengths is not None:
        counts = per_row(lengths, target).view(target.shape[:-1]).expand(shape).reshape(-1, 1)
        x, y = within(x, counts), within(y, counts)
    listeners = tuple(map(tuple, thresholds.expand(*shape, 6).reshape(-1, 6).tolist()))

    def scored(x: Tensor, y: Tensor, own: Tensor | None, hearing: ear.Hearing) -> tuple[Tensor, Tensor]:
        if own is None:
            (x, later), (y, _) = (ear.resampled(audio, *_ratio(sample_rate), None) for audio in (x, y))
        else:
            both, later = ear.resampled(torch.cat([x, y]), *_ratio(sample_rate), torch.cat([own, own]))
            x, y, later = both[: len(x)], both[len(x) :].detach(), later if later is None else later[: len(x)]
        x, y, later = _aligned(x, y, later)
        return index.score(listen(index.framer, x, y, later, hearing, level, noise, equalize), noise)

    with modes.full_precision(x):
        for name, audio in (("estimate", x), ("target", y)):
            if not audio.isfinite().all():
                where = _where(int(audio.isfinite().all(1).byte().argmin()), shape)
                raise ValueError(f"the {name}{where} has samples that are NaN or infinite")
        if ear.batch.suits(x, sample_rate):
            scores, audible = scored(x, y, counts.clamp(min=1), listeners)
        else:
            items = zip(x.split(1), y.split(1), counts.flatten().tolist(), listeners, strict=True)
            nothing = x.new_zeros(1), counts.new_zeros(1)
            found = [scored(a[:, :n], b[:, :n], None, (own,)) if n else nothing for a, b, n, own in items]
            scores, audible = map(torch.cat, zip(*found, strict=True))
    enough = audible >= index.least * ear.RATE
    if not enough.any():
        count = int(counts[0])
        rms = float(y[0].cpu().double().square().sum().div(max(count, 1)).sqrt())
        loudness = f"it is at {level + 20 * math.log10(rms):.0f} dB SPL" if rms else "it is silent"
        raise Inaudible(
            f"the target{_where(0, shape)} has too little that is audible ({int(audible[0]) / ear.RATE:.2f} s, where "
            f"this index needs {index.least:g} s): with level={level:g}, {loudness} and lasts "
            f"{count / sample_rate:.3g} s. level is the dB SPL of a signal whose RMS is 1"
        )
    return torch.where(enough, scores, math.nan).reshape(shape)


def _where(item: int, shape: torch.Size) -> str:
    return f" of item {list(map(int, np.unravel_index(item, shape)))}" if shape else ""


def _ratio(sample_rate: int) -> tuple[int, int]:
    down = round(sample_rate / 1000)
    return 24 // math.gcd(24, down), down // math.gcd(24, down)


def _aligned(estimate: Tensor, target: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The estimates shifted to be just late, both cut to where the targets sound, and the lengths of those parts."""
    length = target.size(1)
    with torch.no_grad():
        size, pair = fft_size(2 * length, [1, 3, 5]), torch.stack([estimate, target], 1)
        spectra = torch.fft.rfft(ear.within(pair - ear.mean(pair, lengths), lengths), size)
        peak = torch.fft.irfft(spectra[:, 0] * spectra[:, 1].conj(), size).abs().argmax(1, keepdim=True)
        shift, magnitude = (peak + size // 2) % size - (size // 2 + _LATE), target.abs()
        sounding = (magnitude > 0.001 * magnitude.amax(1, keepdim=True)).byte()
        first = sounding.argmax(1, keepdim=True)
        kept = length - sounding.flip(1).argmax(1, keepdim=True) - first
    if lengths is None:
        moved, part = max(min(int(shift), length), -length), slice(int(first), int(first + kept))
        short = 0, max(_SHORTEST - int(kept), 0)
        estimate = functional.pad(estimate, (-moved, moved))
        return functional.pad(estimate[:, part], short), functional.pad(target[:, part], short), None
    places = torch.arange(1, max(length, _SHORTEST) + 1, device=target.device) + first
    own, theirs = (
        ear.within(functional.pad(x, (1, 1)).gather(1, at.clamp(0, length + 1)), kept)
        for x, at in ((estimate, places + shift), (target, places))
    )
    return own, theirs, kept
