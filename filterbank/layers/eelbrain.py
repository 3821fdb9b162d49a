"""The layer behind ``presets.eelbrain``."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..backends import cache
from ..backends.precision import widest
from ..bank import Gammatone
from ..core import checks
from ..core.filters import Filters, Recipe
from ..ops import clock, energy, taps
from .base import as_rows, from_rows
from .framed import FrameLayer, hop_of
from .padding import Lengths, checked_counts, per_row, within

_GROUP = 32  # neighbouring filters that share a grid of short frames
_DETAIL = 0.3  # The grid's hop, in periods of the widest filter's bandwidth, over which its level hardly changes.
_Q, _LEAST_ERB = 9.26449, 24.7


class _Group(NamedTuple):
    """Some filters, with the grid of their short frames, and the ``reach`` weights of each one's window on it."""

    low: int
    high: int
    hop: int
    lead: int  # samples before the audio, at which the grid starts
    shifts: list[int]  # samples from a frame's time to the middle of each filter's window
    reach: int
    weights: list[float]
    times: clock.Clock


class EelbrainBank(FrameLayer):
    """See :func:`filterbank.presets.eelbrain`."""

    _groups: list[_Group]

    def __init__(
        self,
        sample_rate: int,
        f_min: float = 80,
        f_max: float = 15000,
        n: int = 128,
        *,
        tstep: float | None = 0.001,
        integration_cycles: float | None = None,
        integration_window: float | None = None,
        location: str = "right",
        trainable: Any = False,
        engine: str = "auto",
    ) -> None:
        rate, count = checks.rate(sample_rate), checks.filters(n)
        low, high = checks.number("f_min", f_min, 0), checks.number("f_max", f_max, f_min)
        if high > rate / 2:
            raise ValueError(f"f_max must be at most half the sample rate, {rate / 2:g} Hz, got {high:g}; lower it")
        checks.choice("location", location, ("left", "right"))
        if integration_cycles is not None and integration_window is not None:
            raise ValueError("integration_cycles and integration_window both set the window; give one of them")
        centres = np.geomspace(low + _Q * _LEAST_ERB, high + _Q * _LEAST_ERB, count + 1)[:-1] - _Q * _LEAST_ERB
        widths = centres / _Q + _LEAST_ERB
        super().__init__(
            Gammatone(rate, center_freq=centres, bandwidth=1.019 * widths, trainable=trainable), engine, False
        )
        self.tstep = 1 / rate if tstep is None else checks.number("tstep", tstep, 0)
        self.hop_length = hop_of(rate, 1 / self.tstep)
        if integration_window is None:
            cycles = 2 if integration_cycles is None else checks.number("integration_cycles", integration_cycles, 0)
            windows, own = np.ceil(cycles / centres * rate), {"integration_cycles": cycles}
        else:
            seconds = checks.number("integration_window", integration_window, 0.5 / rate)
            windows, own = np.full(count, round(seconds * rate)), {"integration_window": seconds}
        checks.samples("the longest window", int(windows.max()))
        self._settings = {"f_min": low, "f_max": high, "n": count, "tstep": self.tstep, **own, "location": location}
        # Eelbrain's filters answer one sample sooner than these.
        shifts = (1 + (windows - 1) / 2 * (1 if location == "left" else -1)).round().astype(int)
        self._groups = []
        for first in range(0, count, _GROUP):
            own_windows, part = windows[first : first + _GROUP], slice(first, first + _GROUP)
            hop = int(max(_DETAIL * rate / widths[part].max(), own_windows.min() / 12, 1))
            weights = _boxes(own_windows, hop)
            reach = weights.shape[1]
            lead = int(np.abs(shifts[part]).max()) + (reach + 2) * hop
            times = clock.centred(clock.exact(self.hop_length), lead - reach // 2 * hop + hop, 2 * hop, hop)
            times = times._replace(reach=2)
            self._groups.append(
                _Group(
                    first,
                    first + len(weights),
                    hop,
                    lead,
                    shifts[part].tolist(),
                    reach,
                    weights.ravel().tolist(),
                    times,
                )
            )

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., n, frames)``. For a padded batch, give ``lengths`` as for a cochleagram."""
        checks.audio("audio", audio)
        rows = as_rows(self._working(audio), 1)
        if lengths is not None:
            lengths = per_row(lengths, audio)
            rows = within(rows, lengths)
        recipe, count = taps.normalised(self._recipe(True), self.engine), self._count(rows.size(1))
        power = torch.cat([self._power(rows, recipe, group, count) for group in self._groups], 1)
        if lengths is not None:
            power = within(power, self._counts(lengths))
        # A root has no slope at zero.
        out = power.sqrt() if not power.requires_grad else torch.where(power > 0, power.clamp(min=1e-30).sqrt(), 0.0)
        return from_rows(out.to(self._result_dtype(audio)), audio, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        counts: Any = checked_counts(lengths)
        return self._counts(counts) if isinstance(counts, Tensor) else self._count(counts)  # type: ignore[return-value]

    def arguments(self) -> dict[str, Any]:
        return {"sample_rate": self.bank.sample_rate, **self._settings} | super().arguments()

    def _first_middle(self) -> float:
        """The time that Eelbrain gives it. Each band's window lies to one side of that."""
        return 0.0

    def _count(self, length: int) -> int:
        """Rounded as Eelbrain rounds it, which can lose the last frame of audio whose length is a round number."""
        return math.floor(length * (1 / self.bank.sample_rate) / self.tstep)

    def _counts(self, lengths: Tensor) -> Tensor:
        return (lengths.to(widest(lengths.device)) * (1 / self.bank.sample_rate) / self.tstep).floor().long()

    def _power(self, rows: Tensor, recipe: Recipe, group: _Group, count: int) -> Tensor:
        """The mean square of the real output, which is half the analytic one's."""
        low, high, hop, latest, f = group.low, group.high, group.hop, max(group.shifts), recipe.filters
        own = Filters(
            f.amplitude[low:high], f.order[low:high], f.decay[low:high], f.omega[low:high], f.phase[low:high], None
        )
        recipe = Recipe(own, recipe.size, recipe.norm, recipe.ends[low:high], recipe.found)
        rows = functional.pad(rows, (group.lead + max(-latest, 0), 2 * group.lead))
        lags = [latest - shift for shift in group.shifts]
        framing = energy.Framing(recipe.size, hop, 2 * hop, hop + max(latest, 0), rows.size(1) // hop, lags)
        fine = energy.energy(rows, recipe, framing, self.engine)
        if group.reach > 1:
            fine = functional.conv1d(fine, cache.listed(fine, group.weights).view(high - low, 1, -1), groups=high - low)
        first, early = clock.places(group.times, 0, count, rows.device)
        later = early.to(fine.dtype) / (2 * group.times.spacing)
        return torch.addcmul(fine.index_select(2, first) * (0.5 - later), fine.index_select(2, first + 1), later)


def _boxes(windows: np.ndarray, hop: int) -> np.ndarray:
    """``(C, reach)`` weights on the grid for flat windows of these lengths.

    The short frames and the interpolation between them blur too, so each window is shortened to keep its variance.
    """
    half = np.sqrt(np.maximum(windows**2 - 4.6 * hop**2 * (hop > 1), hop**2))[:, None] / hop / 2
    places = np.arange(-(most := math.ceil(half.max() - 0.5)), most + 1)
    return (np.minimum(places + 0.5, half) - np.maximum(places - 0.5, -half)).clip(min=0) / (2 * half)
