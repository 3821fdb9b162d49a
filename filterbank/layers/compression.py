"""Compressing frame energies."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..backends.precision import floored
from ..core import checks, limits
from ..ops import pcen
from ..ops.energy.framing import FLOOR
from .base import as_rows, from_rows
from .file import Saveable

_BOUNDS = {"smoothing": (pcen.MIN_SMOOTHING, 1.0), "alpha": (0.01, 1.0), "delta": (1e-3, 1e3), "root": (0.01, 1.0)}
_LOGS = [(math.log(low), math.log(high / low)) for low, high in _BOUNDS.values()]


class PCEN(Saveable):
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
    _logs: list[tuple[float, float]]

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
        self.n_filters = checks.whole("n_filters", n_filters)
        limits.enforce("n_filters", self.n_filters, limits.FILTERS, "use fewer filters")
        self.eps = checks.number("eps", eps, 1e-30)
        self.is_detached = False  # True in a view made by `detached`.
        self.engine = "auto"
        for (name, (low, high)), value in zip(_BOUNDS.items(), (smoothing, alpha, delta, root), strict=True):
            if not low <= checks.number(name, value) <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}, got {value!r}")
            share = min(max(math.log(value / low) / math.log(high / low), 1e-6), 1 - 1e-6)
            raw = torch.full((self.n_filters,), math.log(share / (1 - share)), dtype=torch.float64, device="cpu")
            self.add_leaf(f"raw_{name}", raw)
        self._logs = _LOGS  # Plain numbers, since moving, casting or emptying a module can spoil a buffer.

    @property
    def smoothing(self) -> Tensor:
        """``(C,)`` weights of the newest frame in the running mean."""
        return self.values(self.raw_root.dtype)[0]

    @property
    def alpha(self) -> Tensor:
        """``(C,)`` strengths of the gain control."""
        return self.values(self.raw_root.dtype)[1]

    @property
    def delta(self) -> Tensor:
        """``(C,)`` offsets before the root."""
        return self.values(self.raw_root.dtype)[2]

    @property
    def root(self) -> Tensor:
        """``(C,)`` exponents."""
        return self.values(self.raw_root.dtype)[3]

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
        super().__setstate__(state)
        if "_detached" in state:  # Pickled by version 1, which kept the cochleagram's engine here.
            self.is_detached, self.engine = vars(self).pop("_detached"), vars(self).pop("_engine")
            self._logs = _LOGS

    def arguments(self) -> dict[str, Any]:
        return {"n_filters": self.n_filters, "eps": self.eps}

    def physical(self) -> dict[str, Tensor]:
        shares = torch.stack(self.leaves()).detach().cpu().double().sigmoid()
        rows = zip(_BOUNDS.items(), shares, strict=True)
        return {name: (low * (high / low) ** share).clamp(low, high) for (name, (low, high)), share in rows}

    def training_names(self) -> list[str]:
        return [name for name, leaf in zip(_BOUNDS, self.leaves(), strict=True) if leaf.requires_grad]

    @torch.no_grad()
    def assign(self, learned: dict[str, Any], trainable: Any) -> None:
        """Check a file's lists of physical values and of the names that train, and take them on."""
        if not isinstance(trainable, list) or not all(name in list(_BOUNDS) for name in trainable):
            raise ValueError(f"trainable must be a list of some of {', '.join(_BOUNDS)}, got {trainable!r:.60}")
        for leaf, (name, (low, high)) in zip(self.leaves(), _BOUNDS.items(), strict=True):
            values = [checks.number(name, value) for value in checks.per_filter(name, learned[name], self.n_filters)]
            if not low <= min(values) <= max(values) <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}, got {min(values):g} to {max(values):g}")
            logs = torch.tensor(values, dtype=torch.float64, device="cpu").div(low).log()
            leaf.copy_(torch.logit(logs / math.log(high / low), eps=1e-12).to(leaf.dtype)).requires_grad_(
                name in trainable
            )

    def leaves(self) -> list[Tensor]:
        return [self.raw_smoothing, self.raw_alpha, self.raw_delta, self.raw_root]

    def values(self, dtype: torch.dtype) -> Tensor:
        """Rows of smoothing, alpha, delta and root, as the operation takes them."""
        raw = torch.stack(self.leaves())
        shares = (raw.detach() if self.is_detached else raw).to(dtype).sigmoid().unbind()
        return torch.stack([shares[row] * span + low for row, (low, span) in enumerate(self._logs)]).exp()


def log(energy: Tensor, floor: float = FLOOR) -> Tensor:
    """The natural logarithm, with a floor 100 dB under full scale."""
    return torch.log(floored(energy, floor))


def decibels(energy: Tensor) -> Tensor:
    """The same in dB."""
    return log(energy) * (10 / math.log(10))


def power(energy: Tensor, floor: float = FLOOR) -> Tensor:
    """The cube root, shifted by the same floor so that its slope is finite at silence."""
    return floor ** (1 / 3) * ((1 + energy / floor) ** (1 / 3) - 1)
