"""The colour of a fit's residual, as an autoregressive model, and the statistics that allow for it."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .least_squares import Inverse, Model, Problem, filtered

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


def follows_the_events(model: Model, problem: Problem, noise: Noise, energy: float) -> bool:
    """Could other shapes of the filters explain more of the residual than chance would, once in a million times?

    The shapes that are tried are each filter's taps, in both phases, times a cubic in time. Less than 1e-9 of the
    audio's ``energy`` is rounding, and does not count.
    """
    from scipy.stats import chi2

    if problem.error(model) <= 1e-9 * energy:
        return False
    filters, parts = model.bank.recipe().filters, model.unit_taps()[: 1 + model.bank.carrier]
    time = (torch.arange(parts.size(2)) - model.latency[:, None]) * (filters.decay / filters.order)[:, None] - 1
    whitened = Problem(problem.recordings)
    whitened.whitener = noise.whitener
    sums = whitened.sums(model, torch.cat([parts * time**power for power in range(4)]))
    inverse = Inverse(sums.normal, model)
    explained, left = float(sums.gradient @ inverse.solve(sums.gradient, 0)), problem.samples - inverse.rank
    if left < 4 * inverse.rank or not inverse.rank:  # There are too few samples to tell.
        return False
    # A model of the noise's colour is never exact, so chance is allowed twice its share.
    return bool(explained > 2 * chi2.isf(1e-6, inverse.rank) * (sums.error - explained) / left)
