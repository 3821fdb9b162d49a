"""The stages joined up: from one signal to its compressed bands, and on through the hair cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...backends.cache import constant
from ...backends.precision import widest
from . import model, op, reference
from .model import Hearing
from .rates import filtered, middle_ear


class Cochlea(NamedTuple):
    """What the basilar membrane makes of a signal.

    Attributes:
        bands: For a stretch of it, from rest: the ``(B, 1, BANDS, n)`` compressed
            envelopes; or ``(B, 2, BANDS, n)``, with the motions.
        delays: The samples that give each band the longest group delay.
        spectrum: The long-term level of each band, in dB above threshold, if there are motions.
    """

    bands: Callable[[slice], Tensor]
    delays: Tensor
    spectrum: Tensor | None


def _beside(x: Tensor, make: Callable[..., Any], *arguments: Any) -> Tensor:
    return constant(x, make, *arguments, dtype=widest(x.device))


def _widths() -> np.ndarray:
    return np.stack([model.WIDEST, -model.DECAYS, 0 * model.DECAYS + model.TOP, model.CONTROL])


def decibels(power: Tensor, level: float) -> Tensor:
    return level + 10 * power.clamp(min=1e-30).log10()


def radii(control: Tensor, table: Tensor) -> Tensor:
    """Of the filters' poles, which widen with the control bank's level in dB SPL."""
    broadest, decays, *_ = constant(table, _widths)
    return (decays * torch.lerp(table[:, 4], broadest, (control / 50 - 1).clamp(0, 1))).exp()


def delays(radius: Tensor) -> Tensor:
    own = model.group_delay(radius.detach()).nan_to_num().round().long()
    return own.amax(1, keepdim=True) - own


def spectrum(bands: Tensor, control: Tensor, table: Tensor) -> Tensor:
    """From both banks' levels in dB SPL."""
    outer, inner, knee, slope = table[:, :4].unbind(1)
    lost = torch.addcmul(outer + inner, control.clamp(knee, constant(table, _widths)[2]) - knee, slope)
    return (bands.relu() - lost).relu()


def cochlea(x: Tensor, hearing: Hearing, level: float, motion: bool, engine: str) -> Cochlea:
    """For a ``(1, T)`` signal whose dB SPL at an RMS of 1 is ``level``."""
    x, table = filtered(x, constant(x, middle_ear)), _beside(x, model.table, hearing, level)

    def levels(radius: Tensor) -> Tensor:
        return decibels(op.run("power", engine, x, radius).to(table.dtype), level)

    control = levels(_beside(x, _widths)[3:])
    radius = radii(control, table)
    return Cochlea(
        lambda part: op.run("compress", engine, x[:, part], radius, table[:, 6:], 1 + motion),
        delays(radius),
        spectrum(levels(radius), control, table).to(x.dtype) if motion else None,
    )


@torch.no_grad()
def correlations(estimate: Tensor, target: Tensor, engine: str) -> Tensor:
    """Of each row of the estimate with the target's, at lags within 100 ms. Lag 0 is in the middle."""
    reach = min(model.REACH, target.size(-1))
    found = op.run("correlate", engine, estimate.detach().flatten(1, -2), target.flatten(1, -2), reach)
    return found.unflatten(1, target.shape[1:-1])


def hair_cells(
    bands: Tensor, hearing: Hearing, level: float, early: Tensor | None, delays: Tensor, seed: int | None, engine: str
) -> Tensor:
    """The bands in dB above threshold, after adaptation. Each is first made ``early`` by its lag, and last delayed.

    The ``seed`` picks the noise that the motions gain, if any.
    """
    threshold = _beside(bands, model.table, hearing, level)[:, 5]
    shifts = torch.cat([delays.new_zeros(bands.shape[:3]) if early is None else early, delays[:, None]], 1)
    return op.run("transduce", engine, bands, threshold, shifts, constant(bands, model.noise, seed, level))


def coherence(estimate: Tensor, target: Tensor, lengths: Tensor | None, engine: str) -> tuple[Tensor, Tensor]:
    """For two sets of motions: each tile's coherence, and the target's amplitude there, ``(B, BANDS, frames)``."""
    found = (
        op.run("cohere", engine, estimate, target) if lengths is None else reference.cohere(estimate, target, lengths)
    )
    coherent, amplitude, _ = found.unbind(1)
    return coherent, amplitude.detach()
