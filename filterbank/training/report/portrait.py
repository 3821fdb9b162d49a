"""What a fitted bank says of the sound: where its energy lies, how long its atoms last, and which filters are used."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...algorithms import learning
from ...bank import Gammatone
from ...core import scales
from ...drawing import page
from ...ops import pursuit

_MOST = 0.8  # The filters that are described carry this share of the energy.


class Use(NamedTuple):
    """For each filter: its shares of the events and of the energy, and the seconds that hold 90% of its atom's."""

    events: Tensor
    energy: Tensor
    duration: Tensor


@torch.no_grad()
def use(bank: Gammatone, audio: Tensor, events_per_second: float) -> Use:
    """From a pursuit of ``(B, T)`` audio."""
    atoms, count = learning.atoms(bank), math.ceil(events_per_second * audio.size(1) / bank.sample_rate)
    found = pursuit.pursue(audio, atoms, pursuit.Goal([count] * len(audio)))
    power = found.amplitude.square()
    power = power / power.sum(1, keepdim=True).clamp(min=1e-300)  # Each piece counts alike, however loud.
    events, energy = (found.channel.flatten().bincount(w.flatten(), bank.n_filters) for w in (power.sign(), power))
    filled = atoms.square().cumsum(1)
    duration = ((filled > 0.05) & (filled <= 0.95)).sum(1).clamp(min=1) / bank.sample_rate
    return Use(events / events.sum().clamp(min=1), energy / energy.sum().clamp(min=1e-300), duration)


@torch.no_grad()
def sentences(bank: Gammatone, used: Use) -> list[str]:
    """The bands that carry most of the energy, the strongest first. Filters that overlap make one band."""
    ranked = used.energy.argsort(descending=True)
    strong = ranked[: int((used.energy[ranked].cumsum(0) < _MOST).sum()) + 1]
    centre = bank.center_freq.double()
    half = scales.erb(centre) * bank.bandwidth / scales.erb_bandwidth(centre, bank.order.double()) / 2
    low, high = (centre - half).clamp(min=0), (centre + half).clamp(max=bank.sample_rate / 2)
    bands: list[list[int]] = []
    for c in strong[low[strong].argsort()].tolist():
        if bands and low[c] - half[c] <= high[bands[-1]].max():
            bands[-1].append(c)
        else:
            bands.append([c])
    lines = [
        f"{len(strong)} of the {bank.n_filters} filters carry {used.energy[strong].sum():.0%} of the coded energy."
    ]
    for band in sorted(bands, key=lambda band: -used.energy[band].sum())[:4]:
        shortest, longest = (f"{float(f'{1000 * d:.2g}'):g}" for d in used.duration[band].aminmax())
        lasting = shortest if shortest == longest else f"{shortest} to {longest}"
        lines.append(
            f"From {low[band].min():,.0f} to {high[band].max():,.0f} Hz lies {used.energy[band].sum():.0%}, "
            f"in atoms that last {lasting} ms."
        )
    if idle := int((used.events == 0).sum()):
        lines.append(f"{idle} of the filters {'was' if idle == 1 else 'were'} not used on this audio.")
    return lines


def table(bank: Gammatone, used: Use) -> str:
    """The filters, busiest first."""
    bounded, values = learning.at_bounds(bank), {name: getattr(bank, name).tolist() for name in bank.quantities}
    header = ["Filter", "Events", "Energy", "Lasts (ms)", *(quantity.heading for quantity in bank.quantities.values())]
    rows = (
        [
            *(c, f"{used.events[c]:.1%}", f"{used.energy[c]:.1%}", f"{1000 * used.duration[c]:.3g}"),
            *(
                f"{page.number(row[c])}{' *' * bool(name in bounded and bounded[name][c])}"
                for name, row in values.items()
            ),
        ]
        for c in used.events.argsort(descending=True, stable=True).tolist()
    )
    note = "Busiest first. An atom is one filter's impulse response, and it lasts as long as 90% of its energy."
    if any(mask.any() for mask in bounded.values()):
        note += (
            " A value marked * is within 1% of a bound of the fit. The bank is fine to use, but do not read such a "
            "value as a measurement of the sound."
        )
    return page.paragraph(note) + page.table(header, rows)
