"""Matching pursuit that correlates everything afresh at each step."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...core.events import Events
from ..scatter.reference import render
from .goal import Goal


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
