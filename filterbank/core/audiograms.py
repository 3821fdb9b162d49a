"""Audiograms in each of the forms that callers give them, and the NAL-R prescription."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .checks import number

FREQUENCIES = (250.0, 500.0, 1000.0, 2000.0, 4000.0, 6000.0)
_RANGE = (-30, 140)  # dB HL. Audiometers stop well inside this, so a value outside it is a mistake or a code.

Given = Tensor | Sequence[Any] | Mapping[Any, float] | None


class Audiogram(NamedTuple):
    """Rising frequencies in Hz, and ``(..., len(frequencies))`` losses in dB HL, in float64 on the CPU."""

    frequencies: list[float]
    losses: Tensor

    def standard(self) -> Tensor:
        """``(..., 6)`` losses at :data:`FREQUENCIES`."""
        if tuple(self.frequencies) == FREQUENCIES:
            return self.losses
        return interpolated(self.losses, *map(self.losses.new_tensor, (self.frequencies, FREQUENCIES)))

    def plain(self) -> Any:
        """As JSON holds it, and as :func:`checked` takes it."""
        if tuple(self.frequencies) == FREQUENCIES:
            return self.losses.tolist()
        return dict(zip(map(repr, self.frequencies), self.losses.tolist(), strict=True))


def checked(given: Given) -> Audiogram:
    frequencies, values = list(FREQUENCIES), [0.0] * 6 if given is None else given
    try:
        if isinstance(given, Mapping):
            pairs = sorted((float(hz), float(loss)) for hz, loss in given.items())
            frequencies, values = [hz for hz, _ in pairs], [loss for _, loss in pairs]
        losses = torch.as_tensor(
            values.cpu() if isinstance(values, Tensor) else values, dtype=torch.float64, device="cpu"
        )
    except (TypeError, ValueError):
        raise TypeError(
            f"audiogram must be six numbers in dB HL, or a mapping from Hz to dB HL, got {given!r:.60}"
        ) from None
    if (
        not frequencies
        or len(set(frequencies)) < len(frequencies)
        or not all(20 <= hz < math.inf for hz in frequencies)
    ):
        raise ValueError(f"an audiogram needs distinct frequencies in Hz, from 20 up, got {frequencies}")
    if losses.shape[-1:] != (len(frequencies),):
        raise ValueError(
            "audiogram must have six values on its last axis, for 250, 500, 1,000, 2,000, 4,000 and 6,000 Hz, got "
            f"shape {list(losses.shape)}; for other frequencies, give a mapping from Hz to dB HL"
        )
    if len(wrong := losses[~((losses >= _RANGE[0]) & (losses <= _RANGE[1]))]):
        raise ValueError(f"an audiogram's values must be from {_RANGE[0]} to {_RANGE[1]} dB HL, got {wrong[0]:g}")
    return Audiogram(frequencies, losses.detach().clone())


def checked_level(level: float) -> float:
    if not -100 <= number("level", level) <= 200:
        raise ValueError(f"level is the dB SPL of a signal whose RMS is 1, and must be from -100 to 200, got {level}")
    return float(level)


def leading_shape(audio: Sequence[int], losses: Sequence[int]) -> torch.Size:
    """The leading axes of ``(..., T)`` audio and of ``(..., n)`` losses, broadcast."""
    try:
        return torch.broadcast_tensors(*(torch.empty(*shape[:-1], 0) for shape in (audio, losses)))[0].shape[:-1]
    except RuntimeError:
        raise ValueError(
            f"an audiogram of shape {list(losses)} does not broadcast over audio of shape {list(audio)}"
        ) from None


def interpolated(losses: Tensor, frequencies: Tensor, at: Tensor) -> Tensor:
    """``(..., len(at))`` losses, linear in log frequency and held beyond the ends."""
    logs = frequencies.log()
    shares = ((at.log()[:, None] - logs[:-1]) / (logs[1:] - logs[:-1])).clamp(0, 1)
    return losses[..., :1] + ((losses[..., 1:] - losses[..., :-1])[..., None, :] * shares).sum(-1)


def nal_r(losses: Tensor) -> Tensor:
    """From ``(..., 6)`` losses to gains in dB (Byrne and Dillon, 1986)."""
    total = losses[..., 1:4].sum(-1, keepdim=True)
    common = torch.where(total <= 180, 0.05 * total, 9 + 0.116 * (total - 180))
    gains = common + 0.31 * losses + losses.new_tensor([-17, -8, 1, -1, -2, -2])
    return gains.clamp(min=0) * (losses.amax(-1, keepdim=True) > 0)
