"""The untrained bank that a fit has to beat: the best of a small grid that anyone could try by hand."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .. import losses
from ..algorithms import learning
from ..algorithms.learning import PIECE
from ..algorithms.pursuit import constant_offset
from ..bank import Gammatone
from .data import Item, Items

LOWEST_CENTRES = (20.0, 60.0, 500.0, 2000.0)
WIDTHS = (0.5, 1.0, 2.0)


class Control(NamedTuple):
    bank: Gammatone
    f_min: float
    width: float  # in ERBs

    def __str__(self) -> str:
        return f"centres from {self.f_min:g} Hz, bandwidths of {self.width:g} ERB"


def middles(bank: Gammatone, items: Iterable[Item], size: int) -> list[Tensor]:
    """The middle of each item that pursuit would code, without its offset. Silent ones are left out."""
    centred = (item.audio - constant_offset(bank, item.audio) for item in items if not item.events)
    return [piece for audio in centred if (piece := _middle(audio, size)).any()]


def _middle(audio: Tensor, size: int) -> Tensor:
    """Or, if that is silent, the samples round the peak."""
    piece = audio[max(len(audio) - size, 0) // 2 :][:size]
    return (
        piece if piece.diff().any() or len(audio) < 2 else audio[max(int(audio.abs().argmax()) - size // 2, 0) :][:size]
    )


def candidate(start: dict[str, Any], f_min: float, width: float) -> Control:
    """One of the grid. ``start`` is the settings of the bank that it is a rival to."""
    rate, count = start["sample_rate"], len(start["center_freq"])
    widths = (width * Gammatone(rate, count, f_min=f_min, kernel_size=1).bandwidth).clamp(max=0.99 * rate)
    bank = Gammatone(rate, count, f_min=f_min, bandwidth=widths, norm=start["norm"], trainable=False)
    return Control(bank, f_min, width)


def choose(bank: Gammatone, start: dict[str, Any], items: Items, events_per_second: float) -> Control | None:
    """The grid's best on pieces of these training items, unless they are all silent."""
    if not (pieces := middles(bank, items.spread(16), PIECE // 2)):
        return None
    rate = start["sample_rate"]
    lowest = [hz for hz in LOWEST_CENTRES if hz < 0.4 * rate] or [rate / 20]
    grid = [candidate(start, *point) for point in itertools.product(lowest, WIDTHS)]
    return grid[best([control.bank for control in grid], pieces, events_per_second)]


@torch.no_grad()
def best(banks: Sequence[Gammatone], pieces: Sequence[Tensor], events_per_second: float) -> int:
    """Which of the banks codes the pieces at the highest mean SNR."""
    audio, lengths = pad_sequence(list(pieces), batch_first=True), [len(piece) for piece in pieces]
    counts = [math.ceil(length * events_per_second / banks[0].sample_rate) for length in lengths]
    residuals = (learning.code(learning.atoms(bank), audio, lengths, counts)[1] for bank in banks)
    return int(torch.stack([losses.snr(audio - residual, audio).mean() for residual in residuals]).argmax())
