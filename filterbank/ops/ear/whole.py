"""The stages joined up: from a signal to its compressed bands, and on through the hair cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...backends.precision import widest
from . import model, op
from .model import Listener
from .rates import filtered, middle_ear


class Cochlea(NamedTuple):
    """What the basilar membrane makes of a signal.

    Attributes:
        bands: For a stretch of the signal, from rest: its ``(1, BANDS, n)`` compressed envelopes; or ``(2, BANDS, n)``,
            with the motions.
        delays: The samples that give each band the longest group delay.
        spectrum: The long-term level of each band, in dB above threshold, if there are motions.
    """

    bands: Callable[[slice], Tensor]
    delays: Tensor
    spectrum: Tensor | None


def _beside(x: Tensor, values: Any) -> Tensor:
    return torch.tensor(values, dtype=widest(x.device), device=x.device)


def cochlea(x: Tensor, hearing: Listener, level: float, motion: bool, engine: str) -> Cochlea:
    """For a ``(T,)`` signal at 24 kHz, whose dB SPL at an RMS of 1 is ``level``."""
    x = filtered(x, middle_ear())
    outer, inner, knee, slope, width = _beside(x, np.stack(hearing))

    def decibels(radius: Tensor) -> Tensor:
        return level + 10 * op.run("power", engine, x, radius).clamp(min=1e-30).log10().to(width.dtype)

    control = decibels(_beside(x, model.CONTROL))
    width = width + ((control - 50) / 50).clamp(0, 1) * (_beside(x, model.WIDEST) - width)
    radius, top = (-_beside(x, model.DECAYS) * width).exp(), torch.full_like(knee, model.TOP)
    law = torch.stack([10 ** ((knee - level) / 10), 10 ** ((top - level) / 10), -slope / 2, 10 ** (-outer / 20)])
    delays, spectrum = model.group_delay(radius.detach()).nan_to_num().round().long(), None
    if motion:
        gain = -outer - (control.clamp(knee, top) - knee) * slope
        spectrum = (decibels(radius).relu() + gain - inner).relu().to(x.dtype)
    return Cochlea(
        lambda part: op.run("compress", engine, x[part], radius, law, 1 + motion), delays.max() - delays, spectrum
    )


@torch.no_grad()
def correlations(estimate: Tensor, target: Tensor, engine: str) -> Tensor:
    """Of each row of the estimate with the target's, at lags within 100 ms. Lag 0 is in the middle."""
    reach = min(model.REACH, target.size(-1))
    found = op.run("correlate", engine, estimate.detach().flatten(0, -2), target.flatten(0, -2), reach)
    return found.unflatten(0, target.shape[:-1])


def hair_cells(
    bands: Tensor, hearing: Listener, level: float, early: Tensor | None, delays: Tensor, seed: int | None, engine: str
) -> Tensor:
    """The bands in dB above threshold, after adaptation. Each is first made ``early`` by its lag, and last delayed.

    The ``seed`` picks the noise that the motions gain, if any.
    """
    threshold = _beside(bands, 10 ** ((hearing.inner - level) / 20))
    shifts = torch.cat([delays.new_zeros(bands.shape[:2]) if early is None else early, delays[None]])
    noise = torch.from_numpy(model.noise(seed or 0) * (0.0 if seed is None else 10 ** ((-10 - level) / 20)))
    return op.run("transduce", engine, bands, threshold, shifts, noise.to(bands.device))


def coherence(estimate: Tensor, target: Tensor, engine: str) -> tuple[Tensor, Tensor]:
    """For two sets of motions: each tile's coherence, and the target's amplitude there, both ``(BANDS, frames)``."""
    found = op.run("cohere", engine, estimate, target)
    return found[0], found[1].detach()
