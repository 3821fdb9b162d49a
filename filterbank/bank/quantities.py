"""The one list of a bank's quantities, and the maps that keep a trained value within its bounds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import limits, scales
from ..ops.bounded import Leaf

Values = float | Sequence[float] | np.ndarray | Tensor

MIN_BANDWIDTH = 0.1


class Quantity(NamedTuple):
    """One trainable value per filter. Its leaf is the parameter ``raw_<name>``.

    Attributes:
        name: As an argument, a property and a key of the bank file.
        label: For tables and plots.
        unit: Empty if it has none.
        scale: What the leaf moves in: "erb" (ERB rate), "log", "linear", or "free" for no bounds.
        low: Values lie above this.
        high: And below this.
        of_rate: Whether ``high`` is a multiple of the sample rate.
    """

    name: str
    label: str
    unit: str = ""
    scale: str = "free"
    low: float = -1e38
    high: float = 1e38
    of_rate: bool = False

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def bounds(self, sample_rate: int) -> tuple[float, float]:
        return self.low, self.high * sample_rate if self.of_rate else self.high

    def leaf(self, sample_rate: int) -> Leaf:
        """The map stops a millionth short of each bound, so that a saturated value is still inside it in float32."""
        low, high = self.bounds(sample_rate)
        if self.scale == "erb":
            top = float(scales.hz_to_erb_rate(torch.tensor(high, dtype=torch.float64, device="cpu")))
            return Leaf(self.name, self.scale, 1e-6 * top, (1 - 1e-6) * top)
        if self.scale == "log":
            low, high = math.log(low), math.log(high)
        return Leaf(self.name, self.scale, low + 1e-6, high - 1e-6)

    def checked(self, given: Values, count: int | None, sample_rate: int) -> Tensor:
        """One float64 value per filter, each strictly inside the bounds. ``count=None`` takes any number of them."""
        name, (low, high) = self.name, self.bounds(sample_rate)
        unit = f" {self.unit}".rstrip() + " (Nyquist)" * (self.of_rate and self.high == 0.5)
        try:
            values = np.atleast_1d(np.array(given.tolist() if isinstance(given, Tensor) else given, dtype=np.float64))
        except (TypeError, ValueError, OverflowError):
            raise TypeError(f"{name} must be a number or one number per filter, got {given!r:.60}") from None
        if values.ndim > 1 or values.size == 0 or (count is not None and len(values) not in (1, count)):
            wanted = "one value per filter" if count is None else f"{count} values, one per filter"
            raise ValueError(f"{name} must be a number or {wanted}, got shape {list(values.shape)}")
        limits.enforce("the number of filters", len(values), limits.FILTERS, "use fewer filters")
        outside = np.flatnonzero(~((values > low) & (values < high)))
        if len(outside):
            where = f" for filter {outside[0]}" if len(values) > 1 else ""
            raise ValueError(
                f"{name} must be above {low:g} and below {high:g}{unit}, got {values[outside[0]]:g}{where}"
            )
        return torch.from_numpy(values).expand(count or len(values))


GAMMATONE = (
    Quantity("center_freq", "Centre", "Hz", "erb", 0.0, 0.5, of_rate=True),
    Quantity("bandwidth", "Bandwidth", "Hz", "log", MIN_BANDWIDTH, 1.0, of_rate=True),
    Quantity("order", "Order", "", "log", 0.5, 16.0),
    Quantity("gain", "Gain"),
    Quantity("phase", "Phase", "rad"),
)
GAMMACHIRP = (*GAMMATONE, Quantity("chirp", "Chirp", "", "linear", -10.0, 10.0))
QUANTITIES = tuple(quantity.name for quantity in GAMMATONE)
OF_ANY_BANK = tuple(quantity.name for quantity in GAMMACHIRP)


def position_of(values: Tensor, leaf: Leaf) -> Tensor:
    """The inverse of ``bounded.value_at``, finite even at the bounds."""
    if leaf.scale == "free":
        return values
    on_scale = scales.hz_to_erb_rate(values) if leaf.scale == "erb" else values.log() if leaf.scale == "log" else values
    return torch.logit((on_scale - leaf.low) / (leaf.high - leaf.low), eps=1e-9)


def unit_at(position: Tensor, leaf: Leaf) -> Tensor:
    """How far a position that starts here moves for a change of 1 in its parameter.

    That change is one ERB, one neper, one radian, or the size of the starting gain. Close to a bound it is less, as the
    sigmoid is flat there, and making up for all of that would send a value across its whole range in a few steps.
    """
    if leaf.name == "gain":  # One that starts at zero has no size of its own, and takes that of the others.
        sizes = position.abs()
        return torch.where(sizes > 0, sizes, sizes[sizes > 0].median() if sizes.any() else 1.0)
    if leaf.scale == "free":
        return torch.ones_like(position)
    return 1 / ((leaf.high - leaf.low) * (position.sigmoid() * (-position).sigmoid()).clamp(min=1 / 32))
