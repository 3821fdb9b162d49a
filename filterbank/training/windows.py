"""A long recording as the windows that a classifier hears."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_SILENT = 2**-15  # A standard deviation under one step of 16-bit audio, which covers its dither.
_SPILL = 0.02  # Seconds of sound at a window's edge that are only the end or the start of its neighbour's.


class Window(NamedTuple):
    """Its edges and how long it sounds, in seconds; and each class's probability, unless it is silent."""

    start: float
    end: float
    sounding: float
    probabilities: list[float] | None


def cut(blocks: Iterable[Tensor], size: int) -> Iterator[tuple[int, Tensor]]:
    """Each window's first sample and its audio. A remainder of under half a window joins the last one."""
    held, start = torch.zeros(0), 0
    for block in blocks:
        held = torch.cat([held, block.cpu().float()])
        while len(held) >= size + (size + 1) // 2:
            yield start, held[:size]
            held, start = held[size:], start + size
    yield start, held


def sound_in(audio: Tensor, sample_rate: int, has_neighbours: bool) -> Tensor:
    """A window without the silence at its ends, which a classifier may never have heard. It is empty if silent."""
    if len(audio) < 2 or audio.std() < _SILENT:
        return audio[:0]
    loud = ((audio - audio.median()).abs() > 2 * _SILENT).byte()
    first, last = int(loud.argmax()), len(audio) - int(loud.flip(0).argmax())
    edge = min(_SPILL * sample_rate, len(audio) / 10)
    return audio[:0] if has_neighbours and (last < edge or first > len(audio) - edge) else audio[first:last]


def summed(windows: list[Window], classes: int) -> Tensor:
    """The mean probabilities, by how long each window sounds. They are NaN if none does."""
    heard = [window for window in windows if window.probabilities]
    weights = torch.tensor([window.sounding for window in heard])
    return weights @ torch.tensor([window.probabilities for window in heard]).view(-1, classes) / weights.sum()
