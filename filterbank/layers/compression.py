"""Compressing frame energies."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..backends.precision import floored
from ..bank.quantities import Leaf
from ..bank.trained import Trained
from ..core import checks
from ..ops import pcen
from ..ops.energy.framing import FLOOR
from .base import as_rows, from_rows
from .file import Saveable

_BOUNDS = {"smoothing": (pcen.MIN_SMOOTHING, 1.0), "alpha": (0.01, 1.0), "delta": (1e-3, 1e3), "root": (0.01, 1.0)}
_MAPS = [Leaf(name, "log", math.log(low), math.log(high)) for name, (low, high) in _BOUNDS.items()]


class PCEN(Trained, Saveable):
    """Per-channel energy normalisation (Wang et al., 2017), with four trained values per filter.

    ``(E / (eps + M)^alpha + delta)^root - delta^root`` for non-negative ``(..., C, frames)`` energies. ``M`` is the
    mean of the frames so far, with weights that fall by ``1 - smoothing`` a frame and sum to 1 from the first frame
    on, so steady input gives steady output with no transient. The defaults suit audio in [-1, 1] and a 10 ms hop.

    Args:
        n_filters: ``C``.
        smoothing: From 1e-4 to 1.
        alpha: The strength of the gain control, from 0.01 to 1.
        delta: From 1e-3 to 1e3.
        root: From 0.01 to 1.
        eps: Energies well under this count as silence.

    >>> PCEN(2)(torch.full((2, 3), 1e-4))
    tensor([[0.2265, 0.2265, 0.2265],
            [0.2265, 0.2265, 0.2265]], grad_fn=<ViewBackward0>)
    """

    __jit_unused_properties__ = list(_BOUNDS)  # noqa: RUF012
    raw_smoothing: nn.Parameter
    raw_alpha: nn.Parameter
    raw_delta: nn.Parameter
    raw_root: nn.Parameter
    _maps: list[Leaf]

    def __init__(
        self,
        n_filters: int,
        *,
        smoothing: float = 0.04,
        alpha: float = 0.96,
        delta: float = 2.0,
        root: float = 0.5,
        eps: float = 1e-10,
    ) -> None:
        super().__init__()
        self.n_filters = checks.filters(n_filters)
        self.eps = checks.number("eps", eps, 1e-30)
        self.engine, values = "auto", {}
        for (name, (low, high)), value in zip(_BOUNDS.items(), (smoothing, alpha, delta, root), strict=True):
            if not low <= checks.number(name, value) <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}, got {value!r}")
            share = min(max(math.log(value / low) / math.log(high / low), 1e-6), 1 - 1e-6)
            values[name] = torch.full((self.n_filters,), low * (high / low) ** share, dtype=torch.float64, device="cpu")
        self.add_leaves(_MAPS, values)

    @property
    def smoothing(self) -> Tensor:
        """``(C,)`` weights of the newest frame in the running mean."""
        return self.value("smoothing")

    @property
    def alpha(self) -> Tensor:
        """``(C,)`` strengths of the gain control."""
        return self.value("alpha")

    @property
    def delta(self) -> Tensor:
        """``(C,)`` offsets before the root."""
        return self.value("delta")

    @property
    def root(self) -> Tensor:
        """``(C,)`` exponents."""
        return self.value("root")

    def forward(self, energy: Tensor) -> Tensor:
        """``(..., C, frames)`` energies, which are not negative, to normalised values of the same shape."""
        checks.signal("energy", energy, self.n_filters)
        dtype = torch.promote_types(energy.dtype, self.raw_root.dtype)
        rows = as_rows(energy, 2).to(torch.promote_types(dtype, torch.float32))
        out = pcen.normalise(rows, self.values(rows.dtype), self.eps, self.engine)
        return from_rows(out.to(dtype), energy, 2)

    def extra_repr(self) -> str:
        return f"{self.n_filters} filters"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_detached" in state:  # Pickled by version 1, which kept the cochleagram's engine here.
            state |= {"is_detached": state.pop("_detached"), "engine": state.pop("_engine")}
        state.pop("_logs", None)
        super().__setstate__(state | {"_maps": _MAPS})

    def arguments(self) -> dict[str, Any]:
        return {"n_filters": self.n_filters, "eps": self.eps}

    def learned(self) -> dict[str, Any]:
        """For a file: lists of each physical value, and of the names that train."""
        values = {name: row.cpu().double().clamp(*_BOUNDS[name]).tolist() for name, row in self.physical().items()}
        return values | {"trainable": [name for name in _BOUNDS if self.leaf(name).requires_grad]}

    def relearn(self, learned: dict[str, Any]) -> None:
        """Check those, and take them on."""
        trainable = learned["trainable"]
        if not isinstance(trainable, list) or not all(name in list(_BOUNDS) for name in trainable):
            raise ValueError(f"trainable must be a list of some of {', '.join(_BOUNDS)}, got {trainable!r:.60}")
        for name, (low, high) in _BOUNDS.items():
            values = [checks.number(name, value) for value in checks.per_filter(name, learned[name], self.n_filters)]
            if not low <= min(values) <= max(values) <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}, got {min(values):g} to {max(values):g}")
            self.restart({name: torch.tensor(values, dtype=torch.float64, device="cpu")})
            self.leaf(name).requires_grad_(name in trainable)

    def leaves(self) -> list[Tensor]:
        return [self.raw_smoothing, self.raw_alpha, self.raw_delta, self.raw_root]

    def absolute_unit(self, leaf: Leaf) -> float:
        return 1.0

    def values(self, dtype: torch.dtype) -> Tensor:
        """Rows of smoothing, alpha, delta and root, as the operation takes them."""
        return torch.stack(list(self.physical().values())).to(dtype)


def log(energy: Tensor, floor: float = FLOOR) -> Tensor:
    """The natural logarithm, with a floor 100 dB under full scale."""
    return torch.log(floored(energy, floor))


def decibels(energy: Tensor) -> Tensor:
    """The same in dB."""
    return log(energy) * (10 / math.log(10))


def power(energy: Tensor, floor: float = FLOOR) -> Tensor:
    """The cube root, shifted by the same floor so that its slope is finite at silence."""
    return floor ** (1 / 3) * ((1 + energy / floor) ** (1 / 3) - 1)
