"""What the ear makes of an aligned pair, summed up in frames. A long pair goes a stretch at a time.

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

from ..core import audiograms
from ..ops import ear

# A stretch starts at a multiple of this, which every hop divides, and so does the period of the ear's noise. It is
# also the margin at either end, in which the hair cells' memory fades: 1.5 s.
GRAIN = 36864
STRETCH = 8 * GRAIN
_NAL_R_TAPS = 141


class Heard(NamedTuple):
    """A signal in the ear: ``(32, T)`` envelopes in dB above threshold, and for the quality indices the motions."""

    envelopes: Tensor
    motions: Tensor | None


class Summary(NamedTuple):
    """``(..., frames)`` tensors by name; and for quality, each signal's long-term spectrum in dB above threshold."""

    frames: dict[str, Tensor]
    spectra: list[Tensor]


Framer = Callable[[Heard, Heard], dict[str, tuple[Tensor, int]]]  # to frames, each with its hop


def listen(
    framer: Framer, estimate: Tensor, target: Tensor, thresholds: Tensor, level: float, noise: bool,
    equalize: bool | None,
) -> Summary:  # fmt: skip
    """``equalize`` is ``None`` for intelligibility, where a normal ear hears the target."""
    quality, listener = equalize is not None, ear.listener(thresholds.tolist())
    hearing = listener, listener if quality else ear.listener([0.0] * 6)
    if equalize:
        target = ear.filtered(target, _nal_r_filter(tuple(audiograms.nal_r(thresholds).tolist())), _NAL_R_TAPS - 1)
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
        heard = []
        for seed, (signal, own, lags) in enumerate(zip(bands(low, high), hearing, (early, None), strict=True)):
            out = ear.hair_cells(signal, own, level, lags, cochleas[1].delays, seed if noise else None, "auto")
            heard.append(Heard(*out.unbind()) if quality else Heard(out.squeeze(0), None))
        return {
            name: frames[..., (first - low) // hop : None if last == high else (last - low) // hop]
            for name, (frames, hop) in framer(*heard).items()
        }

    total = functools.reduce(torch.add, itertools.starmap(products, _stretches(len(target))))
    early = total.argmax(-1) - total.size(-1) // 2
    parts = list(itertools.starmap(framed, _stretches(len(target))))
    frames = {name: torch.cat([part[name] for part in parts], -1) for name in parts[0]}
    return Summary(frames, [cochlea.spectrum for cochlea in cochleas if cochlea.spectrum is not None])


def _stretches(length: int) -> Iterator[tuple[int, int, int, int]]:
    """The first sample of each one's margin and of itself, and then the ends of the two."""
    edges = [*range(0, max(length - STRETCH // 2, 1), STRETCH), length]
    for first, last in itertools.pairwise(edges):
        yield max(first - GRAIN, 0), first, last, min(last + GRAIN, length)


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
