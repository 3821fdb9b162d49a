"""Finding each filter's latency in whole samples.

A later onset and a lower order give nearly the same taps, so the two have to be searched together: a scan for a start,
then the latency as one more real unknown, and then whole steps either way with everything else fitted again.
"""

import copy
import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.convolve import Span, fft
from . import noise
from .least_squares import Model, Problem, minimise, solve_linear_part

_ROUNDS = 3  # of scanning, each with the other filters' latest fits taken out of the audio


class Rival(NamedTuple):
    """The fit with one latency a sample away: its odds against the best fit, and how its unknowns differ."""

    odds: float
    change: Tensor


def search(model: Model, problem: Problem, max_steps: int) -> list[Rival]:
    """Set the model's latencies. Returns the fits one sample either way."""
    names = list(model.names)
    for _ in range(_ROUNDS):
        _scan(model, problem)
        solve_linear_part(model, problem)
    # With its phase held, a carrier would pin the latency to whichever cycle the scan had found.
    held = model.bank.raw_phase.clone() if model.bank.carrier and "phase" not in names else None
    model.names = [*names, "latency", *["phase"] * (held is not None)]
    minimise(model, problem, max_steps, 1.0)
    # The onset shows best where the noise is weak, so the rest of the search is by generalised least squares.
    colour = noise.colour(model, problem, len(model.unknowns()), floor=1e-4)
    problem.whitener = colour.whitener if len(colour.whitener) > 1 else None
    minimise(model, problem, max_steps, 0.1)
    model.names = names
    _round(model, held)
    solve_linear_part(model, problem)
    rivals = _settle(model, problem, max_steps)
    problem.whitener = None
    return rivals


def doubt(rivals: list[Rival], model: Model) -> Tensor:
    """The variance that each unknown gets from the chance that a rival's latencies are the true ones."""
    total = torch.zeros_like(model.unknowns())
    for odds, change in rivals:
        total += odds / (1 + odds) * change.square()
    return total


def _scan(model: Model, problem: Problem) -> None:
    """Move each filter, as it is shaped now, to the latency at which it best explains what the others leave."""
    reach, size, before = model.max_latency, model.bank.kernel_size, model.latency.clone()
    width, taps = size + reach, model.taps()
    cross, auto = torch.zeros_like(taps), torch.zeros_like(taps)
    impulse = torch.eye(1, width, dtype=taps.dtype).expand_as(taps)[None]
    for recording in problem.recordings:
        for rows in problem.blocks(model, impulse, recording):
            drive, residual = rows[: len(taps)], rows[-1:]
            cross += _correlate(residual, drive, width)
            auto += _correlate(drive, drive, width)
    both_ways = torch.cat([auto[:, 1:].flip(1), auto], 1)
    cross += fft.differentiable(both_ways[None], taps, Span(width - 1, width, False))[0]  # Its own part goes back in.
    model.latency.zero_()
    match = torch.stack([_correlate(cross, part, reach + 1) for part in model.unit_taps()])
    if model.bank.carrier:
        score = match.norm(dim=0)
    else:
        score = match[0].abs() if "gain" in model.names else match[0] * model.bank.raw_gain.sign()[:, None]
    model.latency.copy_(torch.where(auto[:, 0] > 0, score.argmax(1), before))


def _correlate(later: Tensor, earlier: Tensor, lags: int) -> Tensor:
    """``sum_t later[t + lag] * earlier[t]`` for each row, at lags from 0."""
    size = 1 << (max(later.size(1), earlier.size(1)) + lags).bit_length()
    return torch.fft.irfft(torch.fft.rfft(later, size) * torch.fft.rfft(earlier, size).conj(), size)[:, :lags]


def _round(model: Model, held_phase: Tensor | None) -> None:
    """To whole latencies, with each carrier left where it is: by its phase, or by the latency if that is held."""
    omega, phase = model.bank.recipe().filters.omega, model.bank.raw_phase
    if held_phase is None:
        phase.add_(omega * (model.latency.round() - model.latency))
        model.latency.round_()
        return
    options = torch.arange(model.max_latency + 1.0) - model.latency[:, None]
    agreement = torch.cos(omega[:, None] * options + (phase - held_phase)[:, None])
    agreement = agreement.abs() if "gain" in model.names else agreement  # A gain can take up half a cycle.
    closeness = torch.exp(-((omega[:, None] * options / (4 * torch.pi)) ** 2))
    model.latency.copy_((agreement * closeness).argmax(1))
    phase.copy_(held_phase)


def _settle(model: Model, problem: Problem, max_steps: int) -> list[Rival]:
    error = minimise(model, problem, max_steps, 0.01).error
    while True:
        rivals, variance = [], error / problem.samples
        for c, step in itertools.product(range(model.bank.n_filters), (-1, 1)):
            if not 0 <= model.latency[c] + step <= model.max_latency:
                continue
            rival = copy.deepcopy(model)
            rival.latency[c] += step
            if "phase" in model.names:
                rival.bank.raw_phase[c] += step * model.bank.recipe().filters.omega[c]
            found = minimise(rival, problem, min(max_steps, 5), 0.01).error
            if found < error - 0.1 * variance:
                vars(model).update(vars(rival))
                error = found
                break
            rivals.append(
                Rival(math.exp((error - found) / (2 * variance + 1e-300)), rival.unknowns() - model.unknowns())
            )
        else:
            return rivals
