"""Finding a bank from events that are known, by least squares."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..bank import Gammatone, check_bank
from ..core import checks
from ..core.events import Events, check_events
from ..ops.convolve import Span, fft
from ..ops.scatter.reference import impulses

_BLOCK = 2**22  # entries of the Jacobian held at once


@dataclass(frozen=True)
class Identification:
    """How :func:`identify` went.

    Attributes:
        converged: Whether a further step would move the values by under a hundredth of their standard errors.
        steps: Levenberg-Marquardt steps taken.
        snr_db: The audio's energy over the residual's.
        stderr: For each trainable quantity, ``(C,)`` standard errors in its own unit, assuming white noise. They are
            infinite for values that the events do not determine.
        undetermined: The filters that have such a value.
    """

    converged: bool
    steps: int
    snr_db: float
    stderr: dict[str, Tensor]
    undetermined: tuple[int, ...]

    def __str__(self) -> str:
        text = (
            f"{'Converged' if self.converged else 'Did not converge'} in {self.steps} steps, at {self.snr_db:.2f} dB."
        )
        which = f"filter{'s' * (len(self.undetermined) > 1)} {', '.join(map(str, self.undetermined))}"
        return f"{text} The events do not determine {which}." if self.undetermined else text


@torch.no_grad()
def identify(
    bank: Gammatone, events: Events | Tensor, audio: Tensor, *, max_steps: int = 100
) -> tuple[Gammatone, Identification]:
    """Fit the trainable quantities so that ``Synthesis`` of the events gives ``audio``. Returns a new bank.

    Gain and phase are first solved linearly, from cosine and sine pairs of taps, and then Levenberg-Marquardt moves
    everything, in float64 on the CPU. Where gain and phase both train, each gain keeps the sign that it started with.

    Args:
        bank: The starting point. Its centres should be within about a bandwidth of the truth.
        events: :class:`Events` of shape ``(..., N)``, or a dense ``(..., C, T)`` tensor.
        audio: ``(..., T)``.
        max_steps: The most Levenberg-Marquardt steps to take.

    >>> from filterbank import Synthesis
    >>> events = Events(torch.tensor([0, 300]), torch.tensor([0, 0]), torch.ones(2))
    >>> audio = Synthesis(Gammatone(8000, center_freq=500, order=3, bandwidth=80))(events, length=800)
    >>> found, report = identify(Gammatone(8000, center_freq=500, bandwidth=80), events, audio)
    >>> report.converged, round(found.order.item(), 3)
    (True, 3.0)
    """
    problem = _Problem(check_bank(bank), events, audio)
    max_steps = checks.whole("max_steps", max_steps, 0)
    work = copy.deepcopy(bank).to("cpu", torch.float64)
    idle = () if bank.carrier else ("phase",) if bank.samples_per_period else ("phase", "center_freq")
    names = [name for name in bank.trainable if name not in idle]
    if not names:
        raise ValueError("the bank has no trainable quantity that shapes its taps; call bank.unfreeze() first")
    _linear_start(work, names, problem)

    steps, damping, energy = 0, 1e-4, float(problem.audio.square().sum())
    while True:
        slopes, units = _slopes(work, names)
        normal, gradient, error = problem.normal_equations(work.kernels(), slopes)
        inverse = _Inverse(normal)
        variance = error / max(problem.audio.numel() - inverse.rank, 1)
        converged = float(gradient @ inverse.solve(gradient, 0)) <= 1e-4 * variance + 1e-20 * energy
        if converged or steps == max_steps:
            break
        start = torch.stack([work.leaf(name) for name in names])
        while damping < 1e10:
            _assign(work, names, start + inverse.solve(gradient, damping).view_as(start))
            if problem.normal_equations(work.kernels(), slopes[:0])[2] < error:
                break
            damping *= 10
        else:
            _assign(work, names, start)
            break
        steps, damping = steps + 1, damping / 10

    spread = torch.where(inverse.blind, math.inf, (inverse.variances * variance).sqrt() * units.flatten()).view_as(
        units
    )
    stderr = {name: torch.full_like(spread[0], math.inf) for name in bank.trainable} | dict(
        zip(names, spread, strict=True)
    )
    found = copy.deepcopy(bank)
    _assign(found, names, torch.stack([work.leaf(name) for name in names]))
    undetermined = tuple(spread.isinf().any(0).nonzero()[:, 0].tolist())
    snr_db = 10 * math.log10((energy + 1e-300) / (error + 1e-30 * energy + 1e-300))
    return found, Identification(converged, steps, snr_db, stderr, undetermined)


class _Problem:
    """Events and audio, served a block at a time so that memory does not grow with the recording."""

    def __init__(self, bank: Gammatone, events: Events | Tensor, audio: Tensor) -> None:
        checks.signal("audio", audio)
        if isinstance(events, Events):
            check_events(events, bank.n_filters)
            values, wanted = events.amplitude, [*audio.shape[:-1], events.time.size(-1)]
        else:
            checks.signal("events, unless they are filterbank.Events,", events, bank.n_filters)
            values, wanted = events, [*audio.shape[:-1], bank.n_filters, audio.size(-1)]
        if list(values.shape) != wanted:
            raise ValueError(
                f"for audio of shape {list(audio.shape)}, events must have shape {wanted}, got {list(values.shape)}"
            )
        if not (audio.numel() and audio.isfinite().all() and values.isfinite().all()):
            raise ValueError("audio and events must be finite, and the audio must not be empty")
        self.audio = audio.cpu().double().reshape(-1, audio.size(-1))
        self.values = values.cpu().reshape(len(self.audio), *wanted[audio.dim() - 1 :])
        self.where = (
            [part.cpu().long().reshape(self.values.shape) for part in events[:2]]
            if isinstance(events, Events)
            else None
        )

    def _blocks(self, filters: int, width: int, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for item, audio in enumerate(self.audio):
            for start in range(0, len(audio), size):
                part, values = audio[start : start + size], self.values[item, None]
                if self.where is None:
                    yield fft.stretch(values, start - width + 1, len(part) + width - 1).double(), part
                else:
                    time, channel = (index[item, None] for index in self.where)
                    yield impulses(Events(time - start, channel, values.double()), filters, width, len(part)), part

    def normal_equations(self, taps: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, float]:
        """``J'J``, ``J'r`` and ``r'r`` for the residual of ``taps``, with a column per row of ``(Q, C, K)`` slopes."""
        filters, width = taps.shape
        total = taps.new_zeros(len(slopes) * filters + 1, len(slopes) * filters + 1)
        for drive, audio in self._blocks(filters, width, max(_BLOCK // (5 * filters), 4 * width)):
            columns = [fft.convolve(drive, rows, Span(width - 1, len(audio), False))[0] for rows in slopes]
            stacked = torch.cat([*columns, audio - fft.convolve(drive, taps, Span(width - 1, len(audio), True))[0]])
            total += stacked @ stacked.T
        return total[:-1, :-1], total[:-1, -1], float(total[-1, -1])


class _Inverse:
    """The inverse of ``J'J``, with columns scaled alike and the directions that the data do not see left out."""

    def __init__(self, normal: Tensor) -> None:
        size = normal.diagonal()
        self.scale = torch.where(size > 1e-20 * size.max(), size.rsqrt(), 0.0)
        values, vectors = torch.linalg.eigh(normal * self.scale * self.scale[:, None])
        seen = values > 1e-11
        self.values, self.vectors, self.rank = values[seen], vectors[:, seen], int(seen.sum())
        self.blind = vectors[:, ~seen].square().sum(1) > 1e-6
        self.variances = (self.vectors.square() / self.values).sum(1) * self.scale.square()

    def solve(self, gradient: Tensor, damping: float) -> Tensor:
        return self.scale * (self.vectors @ (self.vectors.T @ (self.scale * gradient) / (self.values + damping)))


def _assign(bank: Gammatone, names: list[str], rows: Tensor) -> None:
    for name, row in zip(names, rows, strict=True):
        bank.leaf(name).copy_(row)


def _slopes(bank: Gammatone, names: list[str]) -> tuple[Tensor, Tensor]:
    """The slopes of the taps, and of each physical value, in its leaf. Filters are independent, so all move at once."""
    taps, units = [], []
    for name in names:
        leaf, ends = bank.leaf(name), []
        middle = leaf.clone()
        for offset in (1e-5, -1e-5):  # In float64 a central difference is good to about ten figures.
            leaf.copy_(middle + offset)
            ends.append((bank.kernels(), bank.physical()[name].clone()))
        leaf.copy_(middle)
        taps.append((ends[0][0] - ends[1][0]) / 2e-5)
        units.append((ends[0][1] - ends[1][1]) / 2e-5)
    return torch.stack(taps), torch.stack(units)


def _linear_start(bank: Gammatone, names: list[str], problem: _Problem) -> None:
    def correction(basis: Tensor) -> Tensor:
        normal, gradient, _ = problem.normal_equations(bank.kernels(), basis)
        return _Inverse(normal).solve(gradient, 1e-9).view(len(basis), -1)

    def unit_taps() -> Tensor:
        gain = bank.raw_gain.clone()
        bank.raw_gain.fill_(1)
        taps = bank.kernels(analytic=True)
        bank.raw_gain.copy_(gain)
        return torch.stack([taps.real, taps.imag])

    if "phase" in names:
        along, across = correction(unit_taps())
        sign = torch.where(bank.raw_gain < 0, -1.0, 1.0)
        bank.raw_phase.sub_(torch.atan2(sign * across, sign * (bank.raw_gain + along)))
    if "gain" in names:
        bank.raw_gain.add_(correction(unit_taps()[:1])[0])
