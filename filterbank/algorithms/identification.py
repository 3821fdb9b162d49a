"""Finding a bank from events that are known, by least squares."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..bank import Gammatone, check_bank
from ..core import checks, limits
from ..core.events import Events, check_events
from . import latency, noise
from .least_squares import Model, Problem, Recording, minimise, solve_linear_part

_SATURATED = 7.0  # A position past this is within a thousandth of its range from a bound.


@dataclass(frozen=True)
class Identification:
    """How :func:`identify` went.

    Attributes:
        converged: Whether a further step would move the values by under a hundredth of their standard errors.
        steps: Levenberg-Marquardt steps taken.
        snr_db: The audio's energy, less any baseline, over the residual's.
        stderr: For each trainable quantity, ``(C,)`` standard errors in its own unit. They allow for the colour of
            the residual and for doubt about the latencies, and are infinite where the events do not determine a value.
        undetermined: The filters that have such a value.
        baseline: The constant under the events; 0 unless one was fitted.
        latency: ``(C,)`` whole samples from each event to its filter's first tap; zeros unless they were fitted.
        at_bounds: The filters in which a value ran to one of its bounds, as happens from a poor start.
        fits: Whether the residual is free of anything that follows the events. If not, the filters' shapes are wrong,
            standard errors would mislead, and they are all infinite.
    """

    converged: bool
    steps: int
    snr_db: float
    stderr: dict[str, Tensor]
    undetermined: tuple[int, ...]
    baseline: float = 0.0
    latency: Tensor | None = None  # None only in a report that version 1 pickled.
    at_bounds: tuple[int, ...] = ()
    fits: bool = True

    def __str__(self) -> str:
        text = (
            f"{'Converged' if self.converged else 'Did not converge'} in {self.steps} steps, at {self.snr_db:.2f} dB."
        )
        if not self.fits:
            text = (
                f"The model does not fit: at {self.snr_db:.2f} dB, the residual still follows the events. "
                "So there are no standard errors; fit more quantities, or start closer to the truth."
            )
        if self.at_bounds:
            text += f" In {_named(self.at_bounds)}, a value ran to its bound; try starting closer to the truth."
        if unseen := tuple(index for index in self.undetermined if index not in self.at_bounds):
            text += f" The events do not determine {_named(unseen)}."
        return text


def _named(filters: tuple[int, ...]) -> str:
    return f"filter{'s' * (len(filters) > 1)} {', '.join(map(str, filters))}"


@torch.no_grad()
def identify(
    bank: Gammatone,
    events: Events | Tensor,
    audio: Tensor,
    *,
    max_steps: int = 100,
    baseline: bool = False,
    max_latency: int = 0,
) -> tuple[Gammatone, Identification]:
    """Fit the trainable quantities so that ``Synthesis`` of the events gives ``audio``. Returns a new bank.

    Gain and phase are first solved linearly, from cosine and sine pairs of taps, and then Levenberg-Marquardt moves
    everything, in float64 on the CPU. Where gain and phase both train, each gain keeps the sign that it started with.
    Each phase ends within half a turn of where it started.

    Args:
        bank: The starting point. Its centres should be within about a bandwidth of the truth.
        events: :class:`Events` of shape ``(..., N)``, or a dense ``(..., C, T)`` tensor.
        audio: ``(..., T)``.
        max_steps: The most Levenberg-Marquardt steps to take.
        baseline: Also fit a constant.
        max_latency: Also fit each filter's latency, from 0 to this many samples. The bank does not hold latencies: add
            ``report.latency[events.channel]`` to the events' times to synthesise the fit.

    Returns:
        The fitted bank, and a report that prints as a summary. The report has ``converged``, ``steps``, ``snr_db``,
        ``baseline``, and each filter's ``latency`` in samples. Its ``stderr`` maps each fitted quantity's name to
        ``(C,)`` standard errors, and ``undetermined`` lists the filters with a value that the data can't fix.
        ``at_bounds`` lists those in which a value ran to one of its bounds, as happens from a poor start. ``fits`` is
        false if the residual still follows the events, as when a value is held at a wrong one. The standard errors
        would then mislead, and are infinite.

    >>> from filterbank import Synthesis
    >>> events = Events(torch.tensor([0, 300]), torch.tensor([0, 0]), torch.ones(2))
    >>> audio = Synthesis(Gammatone(8000, center_freq=500, order=3, bandwidth=80))(events, length=800)
    >>> found, report = identify(Gammatone(8000, center_freq=500, bandwidth=80), events, audio)
    >>> report.converged, round(found.order.item(), 3)
    (True, 3.0)
    """
    problem = Problem(_recordings(check_bank(bank), events, audio))
    max_steps, max_latency = checks.whole("max_steps", max_steps, 0), checks.whole("max_latency", max_latency, 0)
    checks.choice("baseline", baseline, (True, False))
    limits.enforce("max_latency", max_latency, min(audio.size(-1), limits.TAPS), "it counts samples of the audio")
    model = Model(bank, baseline, max_latency)
    if not model.names:
        raise ValueError("the bank has no trainable quantity that shapes its taps; call bank.unfreeze() first")
    before = {name: model.row(name).clone() for name in model.names}
    rivals = latency.search(model, problem, max_steps) if max_latency else []
    solve_linear_part(model, problem)
    minimum = minimise(model, problem, max_steps)

    colour = noise.colour(model, problem, minimum.inverse.rank)
    variances = noise.variances(model, problem, minimum.inverse.matrix(), colour) + latency.doubt(rivals, model)
    units = model.units()
    blind, variances = (part[: units.numel()].view_as(units) for part in (minimum.inverse.blind, variances))
    spread = torch.where(blind | (units == 0), math.inf, variances.sqrt() * units)
    stderr = {name: torch.full_like(spread[0], math.inf) for name in bank.trainable}
    energy = float((audio.cpu().double() - model.baseline.sum()).square().sum())
    if fits := not noise.follows_the_events(model, problem, colour, energy):
        stderr |= dict(zip(model.names, spread, strict=True))
    found, values = copy.deepcopy(bank), model.values()
    if "phase" in values:
        values["phase"] = values["phase"] - 2 * math.pi * ((values["phase"] - before["phase"]) / (2 * math.pi)).round()
    found.restart(values)
    stuck = model.overlong()
    for quantity, position in zip(bank.quantities.values(), model.bank.positions(), strict=True):
        if quantity.name in model.names and quantity.scale != "free":
            stuck |= (position.abs() > _SATURATED) & (model.row(quantity.name) != before[quantity.name])
    return found, Identification(
        converged=minimum.converged,
        steps=minimum.steps,
        snr_db=10 * math.log10((energy + 1e-300) / (minimum.error + 1e-30 * energy + 1e-300)),
        stderr=stderr,
        undetermined=tuple((~spread.isfinite()).any(0).nonzero()[:, 0].tolist()),
        baseline=float(model.baseline.sum()),
        latency=model.latency.long(),
        at_bounds=tuple(stuck.nonzero()[:, 0].tolist()),
        fits=fits,
    )


def _recordings(bank: Gammatone, events: Events | Tensor, audio: Tensor) -> list[Recording]:
    checks.audio("audio", audio)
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
    rows = audio.cpu().reshape(-1, audio.size(-1))
    values = values.cpu().reshape(len(rows), *wanted[audio.dim() - 1 :])
    if not isinstance(events, Events):
        return list(map(Recording, values, rows))
    time, channel = (part.cpu().long().reshape(values.shape) for part in events[:2])
    return list(map(Recording, map(Events, time, channel, values), rows))
