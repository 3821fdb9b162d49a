"""The compiled PCEN scan and its backward."""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from ...backends.cpu.elementary import exp, log
from ...backends.cpu.runtime import array, empty, helper, inline, kernel, run, shares

_ONE = float32(1)


@helper
def _weights(inverse: ndarray, slope: ndarray, keep: float) -> None:
    """1 / the sum of the smoother's weights at each frame, and the slope of that sum's logarithm in ``keep``."""
    weight, change = 0.0, 0.0
    for t in range(len(inverse)):
        weight, change = keep * weight + 1, keep * change + weight
        inverse[t], slope[t] = 1 / weight, change / weight


@inline
def _scan(totals: ndarray, energy: ndarray, keep: float) -> None:
    total = 0.0
    for t in range(len(energy)):
        total = keep * total + energy[t]
        totals[t] = total


@kernel
def _normalise(out: ndarray, energy: ndarray, values: ndarray, eps: float, first: int, last: int) -> None:
    frames = energy.shape[2]
    totals, inverse, slope = np.empty(frames, float32), np.empty(frames, float32), np.empty(frames, float32)
    for c in range(first, last):
        keep, alpha, delta, root = np.float64(_ONE - values[0, c]), values[1, c], values[2, c], values[3, c]
        _weights(inverse, slope, keep)
        offset = delta**root
        for item in range(len(energy)):
            row, target = energy[item, c], out[item, c]
            _scan(totals, row, keep)
            for t in range(frames):
                level = eps + totals[t] * inverse[t]
                ratio = row[t] * exp(-alpha * log(level, level - _ONE))[0] / delta
                target[t] = offset * exp(root * log(_ONE + ratio, ratio))[1]


@kernel
def _step(energy: ndarray, sums: ndarray, values: ndarray, eps: float) -> None:
    """The few frames of a stream's chunk, and the smoother's sums, both in place. It vectorises over filters."""
    totals, weights = sums[: len(sums) // 2], sums[len(sums) // 2 :]
    filters, count = values.shape[1], len(energy) // len(totals)
    column = np.empty(filters, float32)
    for row in range(0, len(totals), filters):
        total, weight = totals[row : row + filters], weights[row : row + filters]
        for t in range(count):
            for c in range(filters):
                column[c] = energy[(row + c) * count + t]
            for c in range(filters):
                keep, alpha, delta, root = _ONE - values[0, c], values[1, c], values[2, c], values[3, c]
                total[c], weight[c] = keep * total[c] + column[c], keep * weight[c] + _ONE
                level = eps + total[c] / weight[c]
                ratio = column[c] * exp(-alpha * log(level, level - _ONE))[0] / delta
                column[c] = exp(root * log(delta, delta - _ONE))[0] * exp(root * log(_ONE + ratio, ratio))[1]
            for c in range(filters):
                energy[(row + c) * count + t] = column[c]
        for c in range(filters):
            if not total[c] < np.inf:
                total[c] = weight[c] = 0


class Step:
    """From a chunk's frames and the smoother's sums: the result, and the next sums."""

    def __init__(self, values: Tensor, eps: float) -> None:
        self.values, self.eps = array(values), float32(eps)

    def __call__(self, energy: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        out = energy.numpy().copy()
        sums = self.in_place(out, before.numpy())
        return torch.from_numpy(out), torch.from_numpy(sums)

    def in_place(self, frames: ndarray, before: ndarray) -> ndarray:
        """Normalise these contiguous frames, and return the next sums."""
        sums = before.copy()
        if frames.size:
            _step(frames.ravel(), sums.ravel(), self.values, self.eps)
        return sums


@kernel
def _gradients(
    grad_energy: ndarray, grad_values: ndarray, grad: ndarray, energy: ndarray, values: ndarray, eps: float, first: int,
    last: int,
) -> None:  # fmt: skip
    frames = energy.shape[2]
    totals, inverse, slope = np.empty(frames, float32), np.empty(frames, float32), np.empty(frames, float32)
    direct, smoothed = np.empty(frames, float32), np.empty(frames, float32)
    by_alpha, by_delta, by_root = np.empty(frames, float32), np.empty(frames, float32), np.empty(frames, float32)
    for c in range(first, last):
        keep, alpha, delta, root = np.float64(_ONE - values[0, c]), values[1, c], values[2, c], values[3, c]
        _weights(inverse, slope, keep)
        offset, log_delta = delta**root, np.log(delta)
        for item in range(len(energy)):
            row, g = energy[item, c], grad[item, c]
            _scan(totals, row, keep)
            for t in range(frames):
                level = eps + totals[t] * inverse[t]
                log_level = log(level, level - _ONE)
                gain = exp(-alpha * log_level)[0] / delta
                ratio = row[t] * gain
                log_sum = log(_ONE + ratio, ratio)
                power, rise = exp(root * log_sum)
                by_ratio = g[t] * offset * root * power / (_ONE + ratio)
                direct[t], smoothed[t] = by_ratio * gain, -alpha * by_ratio * ratio * inverse[t] / level
                by_alpha[t] = -by_ratio * ratio * log_level
                by_delta[t] = (g[t] * offset * root * rise - by_ratio * ratio) / delta
                by_root[t] = g[t] * offset * (log_delta * rise + log_sum * power)
            later = by_keep = 0.0
            for t in range(frames - 1, -1, -1):
                by_keep += (later - np.float64(smoothed[t]) * slope[t]) * totals[t]
                later = keep * later + smoothed[t]
                direct[t] += later
            if len(grad_energy):
                for t in range(frames):
                    grad_energy[item, c, t] = direct[t]
            if len(grad_values):
                grad_values[0, c] -= by_keep
                grad_values[1, c] += _sum(by_alpha)
                grad_values[2, c] += _sum(by_delta)
                grad_values[3, c] += _sum(by_root)


@inline
def _sum(values: ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


def supports(energy: Tensor) -> bool:
    return energy.dtype == torch.float32


def normalise(energy: Tensor, values: Tensor, eps: float) -> Tensor:
    out, shared = empty(energy.shape), (array(energy), array(values), float32(eps))
    run(lambda part: _normalise(out, *shared, part.start, part.stop), shares(energy.size(1)))
    return torch.from_numpy(out)


def gradients(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, *, for_energy: bool, for_values: bool
) -> tuple[Tensor, Tensor]:
    by_energy = energy.new_empty(energy.shape if for_energy else (0, 0, 0))
    by_values = np.zeros((4 * for_values, values.size(1)))
    shared: dict[str, Any] = {"grad_energy": by_energy.numpy(), "grad_values": by_values, "grad": array(grad)}
    shared |= {"energy": array(energy), "values": array(values), "eps": float32(eps)}
    run(lambda part: _gradients(**shared, first=part.start, last=part.stop), shares(energy.size(1)))
    return (
        by_energy if for_energy else energy.new_empty(0),
        torch.from_numpy(by_values).float() if for_values else values.new_empty(0),
    )
