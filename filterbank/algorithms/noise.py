"""The colour of a fit's residual, as an autoregressive model, and what it does to standard errors."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .least_squares import Model, Problem, filtered

_MAX_ORDER = 64
_MAX_RINGING = 2**15  # samples


class Noise(NamedTuple):
    """White noise of this variance, through the all-pole filter whose denominator is ``whitener``."""

    whitener: np.ndarray
    variance: float


def colour(model: Model, problem: Problem, fitted: int, floor: float = 1e-9) -> Noise:
    """Yule and Walker's model of the residual, of the order that the Bayesian information criterion picks.

    ``fitted`` counts the unknowns. No frequency is taken to lie further under the residual's mean power than ``floor``.
    """
    lags = np.zeros(min(_MAX_ORDER, problem.samples // 20) + 1)
    for part in map(Tensor.numpy, problem.residuals(model)):
        lags += [part[lag:] @ part[: max(len(part) - lag, 0)] for lag in range(len(lags))]
    lags /= max(problem.samples - fitted, 1)
    best = noise = Noise(np.ones(1), float(lags[0]) * (1 + floor))
    for order in range(1, len(lags) if lags[0] > 0 else 0):  # Levinson's recursion
        reflection = -(noise.whitener @ lags[order:0:-1]) / noise.variance
        padded = np.append(noise.whitener, 0)
        noise = Noise(padded + reflection * padded[::-1], noise.variance * (1 - reflection**2))
        if not noise.variance > 0:
            break
        extra = (len(noise.whitener) - len(best.whitener)) * math.log(problem.samples)
        if problem.samples * math.log(best.variance / noise.variance) > extra:
            best = noise
    return best


def variances(model: Model, problem: Problem, inverse: Tensor, noise: Noise) -> Tensor:
    """Of the least-squares unknowns: the diagonal of ``inverse J'SJ inverse``, for the noise's covariance ``S``."""
    if len(noise.whitener) == 1:
        return noise.variance * inverse.diagonal()
    slowest = float(np.abs(np.roots(noise.whitener)).max())
    ringing = min(math.ceil(5 / max(1 - slowest, 1e-9)), _MAX_RINGING)
    slopes, total = model.slopes(), torch.zeros(len(inverse), dtype=torch.float64)
    for recording in problem.recordings:
        influence = (inverse @ rows[:-1] for rows in problem.blocks(model, slopes, recording))
        blocks = itertools.chain(influence, [total.new_zeros(len(total), ringing)])
        for rows in filtered(blocks, np.ones(1), noise.whitener):
            total += rows.square().sum(1)
    return noise.variance * total
