"""What the ear makes of aligned pairs, summed up in frames. A long pair goes a stretch at a time.

The bands take 26 MB for each second, and the frames under 1 MB. The filters' widths and the bands' lags are still those
of the whole pair, so the result is the same.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..backends.cache import constant
from ..core import audiograms
from ..ops import ear

# A stretch starts at a multiple of this, which every hop divides, and so does the period of the ear's noise. It is
# also the margin at either end, in which the hair cells' memory fades: 1.5 s.
GRAIN = 36864
STRETCH = 8 * GRAIN
_NAL_R_TAPS = 141


class Heard(NamedTuple):
    """Signals in the ear: ``(B, 32, T)`` envelopes in dB above threshold, and for the quality indices the motions."""

    envelopes: Tensor
    motions: Tensor | None


class Summary(NamedTuple):
    """``(B, ..., frames)`` tensors by name; for quality, the long-term spectra; and whether items may be padded."""

    frames: dict[str, Tensor]
    spectra: list[Tensor]
    padded: bool


Framer = Callable[[Heard, Heard, Tensor | None], dict[str, tuple[Tensor, int]]]  # to frames, each with its hop


def listen(
    framer: Framer, estimate: Tensor, target: Tensor, lengths: Tensor | None, listeners: ear.Hearing, level: float,
    noise: bool, equalize: bool | None,
) -> Summary:  # fmt: skip
    """``equalize`` is ``None`` for intelligibility, where a normal ear hears the target."""
    quality = equalize is not None
    hearing = listeners, listeners if quality else ((0.0,) * 6,) * len(listeners)
    if equalize:
        target = ear.filtered(target, constant(target, _nal_r_filters, listeners), _NAL_R_TAPS - 1)

    def heard(planes: Tensor) -> Heard:
        return Heard(*planes.unbind(1)) if quality else Heard(planes.squeeze(1), None)

    if lengths is not None:
        own, spectrum, theirs, other = ear.batch.pairs(
            estimate, target, lengths, sum(hearing, ()), level, quality, noise
        )
        found = framer(heard(own), heard(theirs), lengths)
        return Summary({name: frames for name, (frames, _) in found.items()}, [spectrum, other], True)
    cochleas = [ear.cochlea(x, own, level, quality, "auto") for x, own in zip((estimate, target), hearing, strict=True)]

    @functools.lru_cache(1)  # A short pair is one stretch, and is filtered once.
    def bands(low: int, high: int) -> list[Tensor]:
        return [cochlea.bands(slice(low, high)) for cochlea in cochleas]

    def products(low: int, first: int, last: int, high: int) -> Tensor:
        own, theirs = bands(low, high)
        if (first, last) != (low, high):
            theirs = functional.pad(theirs[..., first - low : last - low], (first - low, high - last))
        return ear.correlations(own, theirs, "auto")

    def framed(low: int, first: int, last: int, high: int) -> dict[str, Tensor]:
        own, theirs = (
            heard(ear.hair_cells(signal, ears, level, lags, cochleas[1].delays, seed if noise else None, "auto"))
            for seed, (signal, ears, lags) in enumerate(zip(bands(low, high), hearing, (early, None), strict=True))
        )
        return {
            name: frames[..., (first - low) // hop : None if last == high else (last - low) // hop]
            for name, (frames, hop) in framer(own, theirs, None).items()
        }

    total = functools.reduce(torch.add, itertools.starmap(products, _stretches(target.size(1))))
    early = total.argmax(-1) - total.size(-1) // 2
    parts = list(itertools.starmap(framed, _stretches(target.size(1))))
    frames = {name: torch.cat([part[name] for part in parts], -1) for name in parts[0]}
    return Summary(frames, [cochlea.spectrum for cochlea in cochleas if cochlea.spectrum is not None], False)


def _stretches(length: int) -> Iterator[tuple[int, int, int, int]]:
    """The first sample of each one's margin and of itself, and then the ends of the two."""
    edges = [*range(0, max(length - STRETCH // 2, 1), STRETCH), length]
    for first, last in itertools.pairwise(edges):
        yield max(first - GRAIN, 0), first, last, min(last + GRAIN, length)


def _nal_r_filters(listeners: ear.Hearing) -> np.ndarray:
    gains = audiograms.nal_r(torch.tensor(listeners, dtype=torch.float64, device="cpu"))
    return np.stack([_nal_r_filter(tuple(row)) for row in gains.tolist()])


@functools.lru_cache(64)
def _nal_r_filter(gains: tuple[float, ...]) -> np.ndarray:
    """By frequency sampling. As in the published model, each straight piece of the response spans whole bins."""
    from scipy import signal

    if not any(gains):
        return signal.unit_impulse(_NAL_R_TAPS, "mid")
    knots = np.arange(_NAL_R_TAPS) / (_NAL_R_TAPS - 1)
    wanted, edges = (
        10 ** (np.interp(knots * ear.RATE / 2, audiograms.FREQUENCIES, gains) / 20),
        (knots * 513).astype(int),
    )
    pieces = [np.linspace(*pair, count) for pair, count in zip(itertools.pairwise(wanted), np.diff(edges), strict=True)]
    return signal.firwin2(_NAL_R_TAPS, np.linspace(0, 1, 513), np.concatenate(pieces), nfreqs=513)
