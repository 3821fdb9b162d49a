"""Least squares for a bank whose events are known: the model, its normal equations, and Levenberg-Marquardt steps.

Everything is float64 on the CPU, and no step depends on the scale or the sign of the signal.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..bank import Gammatone, length
from ..core import gammatone
from ..core.events import Events
from ..ops import taps as tap_op
from ..ops.convolve import Span, fft
from ..ops.scatter.reference import impulses

_BLOCK = 2**22  # entries of the Jacobian held at once
_GROWTH = 12  # A fit whose filters ring this many times as long as at the start has lost its way, and stops.


class Recording(NamedTuple):
    """``(T,)`` audio, and what drove it: ``(N,)`` events or dense ``(C, T)`` input."""

    drive: Events | Tensor
    audio: Tensor


class Sums(NamedTuple):
    """``J'J``, ``J'r`` and ``r'r``, for the Jacobian ``J`` and the residual ``r``."""

    normal: Tensor
    gradient: Tensor
    error: float


class Model:
    """A working copy of a bank, with each filter's latency and, if one is fitted, a baseline.

    Args:
        bank: The starting point. Its trainable quantities that shape the taps become ``names``, the rows of unknowns.
        baseline: Whether a constant is one more unknown, after those rows.
        max_latency: Room for this many samples of latency. Add "latency" to ``names`` to fit it as a real number.
    """

    def __init__(self, bank: Gammatone, baseline: bool = False, max_latency: int = 0) -> None:
        self.bank = copy.deepcopy(bank).cpu().double().freeze()  # In two steps, as MPS has no float64.
        self.bank.drop_start()  # A leaf is then the gain or the phase itself, and the unknowns keep their units.
        # A trial step may be wild, so only one that is taken may lengthen the kernel.
        self.bank.kernel_size = size = bank.kernel_size
        self.longest = length.allowed(_GROWTH * size, bank.n_filters) if bank.length.automatic else None
        idle = () if bank.carrier else ("phase", "chirp") + ("center_freq",) * (not bank.samples_per_period)
        self.names = [name for name in bank.trainable if name not in idle]
        self.latency, self.max_latency = torch.zeros(bank.n_filters, dtype=torch.float64), max_latency
        self.baseline = torch.zeros(int(baseline), dtype=torch.float64)

    def row(self, name: str) -> Tensor:
        return self.latency if name == "latency" else self.bank.leaf(name)

    def values(self) -> dict[str, Tensor]:
        """The physical values of what is fitted."""
        return {name: row for name, row in self.bank.physical().items() if name in self.names}

    def lengthen(self) -> None:
        """Leave the filters room to grow in the next step."""
        if self.longest:
            filters = self.bank.recipe().filters
            size = min(length.ample(filters.order, filters.decay), self.longest)
            self.bank.kernel_size = max(size, self.bank.kernel_size)

    def overlong(self) -> Tensor:
        """Which filters have outgrown the most that an automatic kernel may come to."""
        filters = self.bank.recipe().filters
        return gammatone.needed_length(filters.order, filters.decay, 1e-6) > (self.longest or math.inf)

    def unknowns(self) -> Tensor:
        return torch.cat([*map(self.row, self.names), self.baseline])

    def assign(self, unknowns: Tensor) -> None:
        for target, values in zip([*map(self.row, self.names), self.baseline], self._split(unknowns), strict=True):
            target.copy_(values)
        self.latency.clamp_(0, self.max_latency)

    def taps(self, analytic: bool = False) -> Tensor:
        """``(C, K + max_latency)``, each filter starting at its latency."""
        if not self.max_latency:
            return self.bank.kernels(analytic)
        filters, size = tap_op.normalised(self.bank.recipe(), "reference").filters, self.bank.kernel_size
        n = gammatone.sample_numbers(size + self.max_latency, self.latency) - self.latency[:, None]
        # Between whole latencies the end taps fade, so that the taps are continuous in the latency at any order.
        level = gammatone.log_envelope(filters.order, filters.decay, n.clamp(min=1)).exp()
        found = (
            filters.amplitude[:, None]
            * level
            * n.minimum(size + 1 - n).clamp(0, 1)
            * torch.exp(1j * gammatone.angle(filters, n))
        )
        return found if analytic else found.real

    def unit_taps(self) -> Tensor:
        """``(2, C, K)``: the taps at a gain of 1, and the same a quarter of a cycle behind."""
        gain = self.bank.raw_gain.clone()
        self.bank.raw_gain.fill_(1)
        found = self.taps(analytic=True)
        self.bank.raw_gain.copy_(gain)
        return torch.stack([found.real, found.imag])

    def slopes(self) -> Tensor:
        """``(names, C, K)`` slopes of the taps. Filters are independent, so all of a row move at once."""
        slopes = [self.unit_taps()[0] if name == "gain" else self._change(name, self.taps) for name in self.names]
        return torch.stack(slopes) if slopes else self.taps()[None][:0]

    def units(self) -> Tensor:
        """``(names, C)`` slopes of each physical value in its leaf."""
        return torch.stack([self._unit(name) for name in self.names])

    def _unit(self, name: str) -> Tensor:
        if self.bank.quantities[name].scale == "free":
            return torch.ones_like(self.latency)
        return self._change(name, lambda: self.bank.physical()[name])

    def _change(self, name: str, of: Callable[[], Tensor]) -> Tensor:
        """In float64 a central difference is good to about ten figures."""
        row, ends = self.row(name), []
        middle = row.clone()
        for offset in (1e-5, -1e-5):
            row.copy_(middle + offset)
            ends.append(of().clone())
        row.copy_(middle)
        return (ends[0] - ends[1]) / 2e-5

    def _split(self, unknowns: Tensor) -> Sequence[Tensor]:
        return unknowns.split([self.bank.n_filters] * len(self.names) + [len(self.baseline)])


class Problem:
    """Recordings, served a block at a time so that memory does not grow with their length.

    Args:
        recordings: The data. It may be empty on some ranks.
        total: Adds a tensor up over the ranks that share the problem.
    """

    def __init__(self, recordings: Sequence[Recording], total: Callable[[Tensor], Tensor] = lambda x: x) -> None:
        self.recordings, self.total = recordings, total
        self.samples = sum(len(recording.audio) for recording in recordings)
        self.whitener: np.ndarray | None = None  # If set, errors are measured after this FIR filter.

    def blocks(self, model: Model, slopes: Tensor, recording: Recording) -> Iterator[Tensor]:
        """Rows of the Jacobian's transpose for ``(Q, C, K)`` slopes and the baseline, and the residual as the last."""
        taps, (drive, audio) = model.taps(), recording
        filters, width = taps.shape
        size = max(_BLOCK // (5 * filters), 4 * width)
        for start in range(0, len(audio), size):
            part = audio[start : start + size].double()
            if isinstance(drive, Events):
                shifted = Events((drive.time - start)[None], drive.channel[None], drive.amplitude[None].double())
                dense = impulses(shifted, filters, width, len(part))
            else:
                dense = fft.stretch(drive[None], start - width + 1, len(part) + width - 1).double()
            columns = [fft.convolve(dense, rows, Span(width - 1, len(part), False))[0] for rows in slopes]
            made = fft.convolve(dense, taps, Span(width - 1, len(part), True))[0] + model.baseline.sum()
            yield torch.cat([*columns, torch.ones(len(model.baseline), len(part)), part - made])

    def sums(self, model: Model, slopes: Tensor) -> Sums:
        count = slopes.size(0) * slopes.size(1) + len(model.baseline) + 1
        gram = torch.zeros(count, count, dtype=torch.float64)
        for recording in self.recordings:
            blocks = self.blocks(model, slopes, recording)
            for rows in blocks if self.whitener is None else filtered(blocks, self.whitener, np.ones(1)):
                gram += rows @ rows.T
        gram = self.total(gram)
        return Sums(gram[:-1, :-1], gram[:-1, -1], float(gram[-1, -1]))

    def error(self, model: Model) -> float:
        return self.sums(model, torch.empty(0, 0, 0)).error

    def residuals(self, model: Model) -> Iterator[Tensor]:
        for recording in self.recordings:
            yield from (rows[-1] for rows in self.blocks(model, torch.empty(0, 0, 0), recording))


def filtered(blocks: Iterator[Tensor], numerator: np.ndarray, denominator: np.ndarray) -> Iterator[Tensor]:
    """Blocks of rows through one filter, which carries its state from each block to the next."""
    from scipy.signal import lfilter

    state = None
    for rows in blocks:
        if state is None:
            state = np.zeros((len(rows), max(len(numerator), len(denominator)) - 1))
        out, state = lfilter(numerator, denominator, rows.numpy(), zi=state)
        yield torch.from_numpy(out)


class Inverse:
    """The inverse of ``J'J``, with columns scaled alike and the directions that the data do not see left out."""

    def __init__(self, normal: Tensor, model: Model) -> None:
        size, sizes = normal.diagonal(), normal.diagonal()[: len(normal) - len(model.baseline)]
        # Rounding leaves something in a column that no event reaches. Gains have a unit of their own, so rows are
        # judged one by one.
        rows = sizes.view(-1, model.bank.n_filters)
        floor = torch.cat([(1e-20 * rows.amax(1, keepdim=True)).expand_as(rows).flatten(), 0 * model.baseline])
        self.scale = torch.where(size > floor, size.rsqrt(), 0.0)
        values, vectors = torch.linalg.eigh(normal * self.scale * self.scale[:, None])
        seen = values > 1e-11
        self.values, self.vectors, self.rank = values[seen], vectors[:, seen], int(seen.sum())
        self.blind = vectors[:, ~seen].square().sum(1) > 1e-6

    def solve(self, gradient: Tensor, damping: float) -> Tensor:
        return self.scale * (self.vectors @ (self.vectors.T @ (self.scale * gradient) / (self.values + damping)))

    def matrix(self) -> Tensor:
        return self.scale[:, None] * ((self.vectors / self.values) @ self.vectors.T) * self.scale


def solve_linear_part(model: Model, problem: Problem) -> None:
    """Set the trainable phases, then the gains and the baseline, from cosine and sine pairs of taps."""

    def correction(basis: Tensor) -> Tensor:
        sums = problem.sums(model, basis)
        step = Inverse(sums.normal, model).solve(sums.gradient, 1e-9)
        model.baseline += step[len(step) - len(model.baseline) :]
        return step[: len(step) - len(model.baseline)].view(len(basis), -1)

    gain = model.bank.raw_gain
    if "phase" in model.names:
        along, across = correction(model.unit_taps())
        sign = torch.where(gain < 0, -1.0, 1.0)
        model.bank.raw_phase.sub_(torch.atan2(sign * across, sign * (gain + along)))
    if "gain" in model.names:
        for _ in range(2):  # The damping leaves a billionth of the old gain, which may be far more than the new one.
            gain.add_(correction(model.unit_taps()[:1])[0])


def descend(model: Model, problem: Problem, sums: Sums, inverse: Inverse, damping: float) -> float | None:
    """Take the first step that lowers the error, from this damping up. Returns its damping, if there is one."""
    start = model.unknowns()
    while damping < 1e10:
        model.assign(start + inverse.solve(sums.gradient, damping))
        if problem.error(model) < sums.error:
            return damping
        damping *= 10
    model.assign(start)
    return None


class Minimum(NamedTuple):
    converged: bool
    steps: int
    error: float
    inverse: Inverse


def minimise(model: Model, problem: Problem, max_steps: int, tolerance: float = 1e-4) -> Minimum:
    """Step until another would move the unknowns by under ``sqrt(tolerance)`` of their standard errors."""
    steps, damping = 0, 1e-4
    energy = sum(float(recording.audio.double().square().sum()) for recording in problem.recordings)
    while True:
        slopes = model.slopes()
        sums = problem.sums(model, slopes)
        if "latency" in model.names:  # One that presses on its bound is held there, or it would stall the others.
            rows = slice(first := model.names.index("latency") * slopes.size(1), first + slopes.size(1))
            pressed = torch.where(sums.gradient[rows] < 0, model.latency <= 0, model.latency >= model.max_latency)
            sums.normal.diagonal()[rows][pressed] = 0
        inverse = Inverse(sums.normal, model)
        variance = sums.error / max(problem.samples - inverse.rank, 1)
        converged = float(sums.gradient @ inverse.solve(sums.gradient, 0)) <= tolerance * variance + 1e-20 * energy
        lost = model.bank.kernel_size == model.longest and bool(model.overlong().any())
        if (
            converged
            or lost
            or steps == max_steps
            or (taken := descend(model, problem, sums, inverse, damping)) is None
        ):
            return Minimum(converged, steps, sums.error, inverse)
        steps, damping = steps + 1, taken / 10
        model.lengthen()
