"""Matching pursuit that correlates everything afresh at each step."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...core.events import Events
from ..scatter.reference import render


class Goal(NamedTuple):
    """Item ``i`` takes ``counts[i]`` events, or fewer if it reaches ``snr_db``. ``refit`` ends in least squares."""

    counts: Sequence[int]
    refit: bool = False
    snr_db: float | None = None
    lengths: Sequence[int] | None = None  # Each item's own, so that its padding is not coded.

    def items(self, audio: Tensor) -> list[tuple[Tensor, int]]:
        """Each item's audio and count."""
        rows = audio if self.lengths is None else [row[:n] for row, n in zip(audio, self.lengths, strict=True)]
        return list(zip(rows, self.counts, strict=True))

    @property
    def error_share(self) -> float:
        """The share of an item's energy that may be left."""
        return 0.0 if self.snr_db is None else 10 ** (-min(max(self.snr_db, 0.0), 300.0) / 10)


def pursue(audio: Tensor, taps: Tensor, goal: Goal) -> Events:
    items = [_one(row.double(), taps, count, goal) for row, count in goal.items(audio)]
    return Events(*(pad_sequence(list(parts), batch_first=True) for parts in zip(*items, strict=True)))


def _one(audio: Tensor, taps: Tensor, count: int, goal: Goal) -> Events:
    norms, margin = taps.norm(dim=1).clamp(min=1e-300), taps.size(1) - 1
    atoms, residual, found = taps / norms[:, None], functional.pad(audio, (margin, margin)), []
    for _ in range(count):
        if residual[margin : margin + len(audio)].square().sum() <= goal.error_share * audio.square().sum():
            break
        scores = atoms @ residual.unfold(0, margin + 1, 1).T
        best, start = divmod(int(scores.abs().argmax()), scores.size(1))
        residual[start : start + margin + 1] -= scores[best, start] * atoms[best]
        found.append((start - margin, best, float(scores[best, start] / norms[best])))
    time, channel, amplitude = audio.new_tensor(found).reshape(-1, 3).T
    if goal.refit and found:
        alone = Events(time.long()[:, None], channel.long()[:, None], torch.ones_like(amplitude)[:, None])
        amplitude = torch.linalg.pinv(render(alone, taps, len(audio)).T) @ audio
    return Events(time.long(), channel.long(), amplitude)
