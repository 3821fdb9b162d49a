"""Learning a bank from audio alone: pursuit, then a Gauss-Newton step for each filter. docs/fitting.md has the method.

With its onset fixed, an atom that changes shape also moves its peak and turns its carrier there, which makes the loss
stiff. So each atom is written about its centroid ``order / decay``, where pursuit has already put it in place.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import gammatone
from ..core.filters import Filters, Recipe, mapped
from ..ops import pursuit, scatter, taps

PIECE = 16384  # samples that a step codes of each segment
# An atom may grow to this many seconds, held within these samples. A longer one locks on to a hum and leaves a gap.
_LONGEST_SECONDS, _LONGEST_SAMPLES = 0.06, (1024, 4096)
_SHAPE = ("center_freq", "bandwidth", "order")
_QUIET = 1e-3  # An atom is cut off where it has fallen this far, which costs a millionth of its energy.
_DOUBT = 5  # A filter with this many events takes half its step.
_RIDGE = 1e-3
_MOST = 0.25  # of a logarithm, in one step
_ORDER_SHARE = 0.2  # of its step. The data say little about the order, so at full rate it wanders to its bounds.
_ORDERS = (1.5, 15.5)  # Lower, an atom is a click with a long tail.
_IDLE = 0.25  # of the mean use
# If one spectral peak holds over 10% of the residual's energy, the bank lacks a filter there. A filter may then be
# moved to it even if it has as much as 0.7 of the mean number of events.
_GAP, _SPARE = 0.1, 0.7
_PEAK = 2  # In one step of this many, the first idle filter goes to the residual's peak.
_REST = 4  # steps before a reseeded filter can be moved again


class Evidence(NamedTuple):
    """What the residuals under each filter's events ask of it. All of it adds up over items and ranks."""

    pull: Tensor  # (C, K): the sum of amplitude times residual
    weight: Tensor  # (C,): the sum of squared amplitudes
    events: Tensor  # (C,): how many there were
    spectrum: Tensor  # the residuals' power, from 0 Hz to Nyquist


class Usage(NamedTuple):
    """What reseeding remembers from step to step."""

    share: Tensor  # (C,): smoothed event counts, over their mean
    resting: Tensor  # (C,): steps left before each filter may be reseeded


@torch.no_grad()
def atoms(bank: Gammatone) -> Tensor:
    """The taps at unit norm and without their faint tails, in float64 on the CPU."""
    filters, size = _filters(bank), bank.length.size
    found = taps.taps(Recipe(filters, size, "energy", []), torch.float64, False, "cpu")
    audible = found.abs() >= _QUIET * found.abs().amax(1, keepdim=True)
    ends = (audible * torch.arange(1, size + 1)).amax(1, keepdim=True)
    width = int(ends.max())
    return found[:, :width] * (torch.arange(width) < ends) * (bank.gain.cpu() != 0)[:, None]


def code(shapes: Tensor, audio: Tensor, lengths: list[int], counts: list[int]) -> tuple[Evidence, Tensor]:
    """Pursue padded ``(B, T)`` audio with these atoms. Returns the evidence and the residual.

    Each item counts inversely to its residual's energy, which makes the objective the mean SNR in dB.
    """
    events = pursuit.pursue(audio, shapes, pursuit.Goal(counts, lengths=lengths))
    with torch.enable_grad():  # In float64, so that how the items are shared among ranks does not show.
        estimate = scatter.render(events, leaf := shapes.clone().requires_grad_(), audio.size(1), "auto")
    residual = (audio - estimate.detach()) * (torch.arange(audio.size(1)) < torch.tensor(lengths)[:, None])
    left = residual.square().sum(1) + 1e-10 * audio.double().square().sum(1)
    share = torch.where(left > 0, 1 / left, 0.0)[:, None]
    pull = torch.autograd.grad(estimate, leaf, share * residual)[0]
    channel, used = events.channel.flatten(), ((events.amplitude != 0) & (share > 0)).flatten().double()
    weight = channel.bincount((share * events.amplitude.square()).flatten(), len(shapes))
    spectrum = (share * torch.fft.rfft(residual, PIECE).abs().square()).sum(0)
    return Evidence(pull, weight, channel.bincount(used, len(shapes)), spectrum), residual.float()


@torch.no_grad()
def improve(bank: Gammatone, evidence: Evidence, rate: float) -> None:
    """Move the trainable shape of each filter by ``rate`` times its Gauss-Newton step."""
    old, free = _values(bank), [name in bank.trainable and (bank.carrier or name != "center_freq") for name in _SHAPE]
    wanted = evidence.pull * (evidence.events / (evidence.events + _DOUBT) / evidence.weight.clamp(min=1e-300))[:, None]
    columns = _columns(mapped(_filters(bank), Tensor.float), wanted.size(1))
    # An atom lasts sqrt(order) / bandwidth. The order moves with that held, or the two run away together.
    held = 0.5 if free[1] else 0.0
    columns[:, 2] += held * columns[:, 1]
    glides = bank.carrier and "chirp" in bank.trainable
    if glides and free[0]:  # The chirp moves with the peak frequency held, likewise.
        columns[:, 5] -= columns[:, 0] * (old["bandwidth"] / old["order"] / old["center_freq"])[:, None]
    columns *= torch.tensor([*free, True, True, glides])[: columns.size(1), None]
    normal = (columns @ columns.mT).double()
    normal += torch.diag_embed(_RIDGE * normal.diagonal(dim1=1, dim2=2) + 1e-12)
    step = rate * torch.linalg.solve(normal, (columns @ wanted[:, :, None].float()).double())[:, :, 0]

    room = (old["bandwidth"] / old["order"].sqrt() / old["center_freq"]).clamp(max=0.3)
    order = (old["order"] * (_ORDER_SHARE * step[:, 2]).clamp(-_MOST, _MOST).exp()) if free[2] else old["order"]
    order = order.clamp(old["order"].clamp(max=_ORDERS[0]), old["order"].clamp(min=_ORDERS[1]))
    new = {
        "center_freq": old["center_freq"] * step[:, 0].clamp(-room, room).exp(),
        "bandwidth": old["bandwidth"] * step[:, 1].clamp(-_MOST, _MOST).exp() * (order / old["order"]) ** held,
        "order": order,
    }
    if "chirp" in old:
        new["chirp"] = (old["chirp"] + (_ORDER_SHARE * step[:, 5]).clamp(-_MOST, _MOST)).clamp(-9.9, 9.9)
        new["center_freq"] += _glide(old) - _glide(old | {name: new[name] for name in new if name in bank.trainable})
    _assign(bank, new, _centroid_phase(old) + step[:, 3].clamp(-1, 1))


@torch.no_grad()
def reseed(bank: Gammatone, evidence: Evidence, usage: Usage, turn: int) -> Usage:
    """Move a few idle filters to the residual's peak, or beside the busiest. ``turn`` picks among the ways."""
    share = 0.5 * usage.share + 0.5 * evidence.events / evidence.events.mean().clamp(min=1e-300)
    resting, values = (usage.resting - 1).clamp(min=0), _values(bank)
    centre, width, order, phase = *(values[name] for name in _SHAPE), _centroid_phase(values)
    peak = _peak(evidence.spectrum)
    for number in range(max(1, bank.n_filters // 8) if evidence.events.any() else 0):
        least, idle = share.masked_fill((resting > 0) | (values["gain"] == 0), math.inf).min(0)
        most, busy = share.masked_fill(resting > 0, -math.inf).max(0)
        if number == 0 and turn % _PEAK == 0 and least < (_SPARE if peak.share > _GAP else _IDLE):
            centre[idle], spread = bank.sample_rate * peak.centre, bank.sample_rate * peak.spread
            order[idle] = 4.0 if "order" in bank.trainable else order[idle]
            width[idle] = spread / (2 ** (1 / order[idle]) - 1).sqrt()
            share[idle], resting[idle] = 1.0, _REST
        elif least < _IDLE and most >= 1:
            centre[idle], width[idle], order[idle] = centre[busy], width[busy], order[busy]
            way = (turn // _PEAK + number) % 4 if "bandwidth" in bank.trainable else 0
            if way % 2 == 0:
                apart = min(float(width[busy] / order[busy].sqrt()), float(centre[busy])) / 2
                centre[idle] += apart
                centre[busy] -= apart
            else:
                width[idle] *= math.exp(0.9 if way == 1 else -0.9)
            phase[idle] = phase[busy] + 1.5
            share[idle] = share[busy] = share[busy] / 2
            resting[idle] = resting[busy] = _REST
    _assign(bank, {name: values[name] for name in _SHAPE}, phase)
    return Usage(share, resting)


@torch.no_grad()
def sort(bank: Gammatone, usage: Usage) -> Usage:
    """Put the filters back in order of centre, as a front end wants them, unless that would move a held value."""
    values = _values(bank)
    held = [row for name, row in values.items() if name == "gain" or name not in bank.trainable]
    order = values["center_freq"].argsort(stable=True)
    if any((row != row[0]).any() for row in held) or (order.diff() > 0).all():
        return usage
    bank.assign({name: row[order] for name, row in values.items() if name in bank.trainable})
    return Usage(*(row[order] for row in usage))


def at_bounds(bank: Gammatone) -> dict[str, Tensor]:
    """For each trainable quantity that has bounds, which filters are within 1% of one: the bank's own, or this
    method's.
    """
    values, nyquist = _values(bank), bank.sample_rate / 2
    edges: dict[str, list[float | Tensor]] = {
        "center_freq": [1e-4 * nyquist, nyquist],
        "bandwidth": [_narrowest(bank, values["order"]), 0.11, nyquist, 2 * nyquist],
        "order": [0.5, *_ORDERS, 16],
        "chirp": [-9.95, 9.95],
    }
    return {
        name: torch.stack([(values[name] / edge - 1).abs() < 0.01 for edge in edges[name]]).any(0)
        for name in bank.trainable
        if name in edges
    }


class _Peak(NamedTuple):
    centre: float  # in cycles per sample
    spread: float  # how far from there the spectrum has halved
    share: float  # of the spectrum, within twice that


def _peak(spectrum: Tensor) -> _Peak:
    top = int(spectrum.argmax())
    low = (spectrum < spectrum[top] / 2).nonzero()[:, 0]
    bins = int((low - top).abs().min()) if len(low) else len(spectrum)
    near = spectrum[max(top - 2 * bins, 0) : top + 2 * bins + 1]
    return _Peak(top / PIECE, bins / PIECE, float(near.sum() / spectrum.sum()))


def _filters(bank: Gammatone) -> Filters:
    filters = mapped(bank.recipe().filters, lambda row: row.detach().cpu().double())
    return filters._replace(amplitude=torch.ones_like(filters.order))


def _values(bank: Gammatone) -> dict[str, Tensor]:
    return {name: values.detach().cpu().double().clone() for name, values in bank.physical().items()}


def _centroid_phase(values: dict[str, Tensor]) -> Tensor:
    centroid = values["order"] / (2 * math.pi * values["bandwidth"])
    return values["phase"] + 2 * math.pi * values["center_freq"] * centroid + values.get("chirp", 0) * centroid.log()


def _glide(values: dict[str, Tensor]) -> Tensor:
    """How far a chirp puts the peak from the centre, in Hz."""
    return values["chirp"] * values["bandwidth"] / values["order"]


def _columns(filters: Filters, size: int) -> Tensor:
    """``(C, 5, K)`` slopes of each unit atom about its centroid, at right angles to the atom.

    They are in log centre, log bandwidth, log order and the phase at the centroid, and in a shift of the envelope
    under a fixed carrier. The next pursuit absorbs that shift, so it is fitted and dropped. A chirp has a sixth column.
    """
    n = gammatone.sample_numbers(size, filters.order)
    order, decay, omega = filters.order[:, None], filters.decay[:, None], filters.omega[:, None]
    envelope, angle = gammatone.envelope(filters.order, filters.decay, n)[0], gammatone.angle(filters, n)
    envelope = envelope / (envelope * angle.cos()).norm(dim=1, keepdim=True).clamp(min=1e-30)
    atom, across, centroid = envelope * angle.cos(), -envelope * angle.sin(), order / decay
    shift = atom * ((order - 1) / n - decay) * centroid
    if filters.chirp is not None:
        shift = shift + across * filters.chirp[:, None] * (centroid / n - 1)
    columns = [
        across * omega * (n - centroid),
        -decay * n * atom - shift,
        order * n.log() * atom + shift,
        across,
        shift,
        *([] if filters.chirp is None else [across * (n / centroid).log()]),
    ]
    stacked = torch.stack(columns, 1)
    return stacked - (stacked @ atom[:, :, None]) * atom[:, None]


def _narrowest(bank: Gammatone, order: Tensor) -> Tensor:
    """The bandwidth of the longest atom that is allowed."""
    longest = min(max(_LONGEST_SECONDS * bank.sample_rate, _LONGEST_SAMPLES[0]), _LONGEST_SAMPLES[1])
    longest = longest if bank.length.automatic else min(longest, bank.kernel_size)
    return (order + 3 * order.sqrt()) * bank.sample_rate / (2 * math.pi * longest)


def _assign(bank: Gammatone, shape: dict[str, Tensor], centroid_phase: Tensor) -> None:
    """Set what is trainable, a little inside its bounds."""
    old, nyquist = _values(bank), bank.sample_rate / 2
    order = shape["order"] if "order" in bank.trainable else old["order"]
    narrowest = _narrowest(bank, order)
    shape = shape | {
        "center_freq": shape["center_freq"].clamp(1e-4 * nyquist, 0.9999 * nyquist),
        "bandwidth": shape["bandwidth"].maximum(narrowest.minimum(old["bandwidth"])).clamp(0.11, nyquist),
        "order": order,
    }
    moved = {name: value for name, value in shape.items() if name in bank.trainable}
    if not bank.carrier:
        moved.pop("center_freq", None)
    elif "phase" in bank.trainable:
        turned = centroid_phase - _centroid_phase(old | moved | {"phase": torch.zeros(())})
        moved["phase"] = (turned + math.pi) % (2 * math.pi) - math.pi
    bank.assign(moved)
