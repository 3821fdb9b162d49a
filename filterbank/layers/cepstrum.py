"""The cosine transform across bands."""

import math
from typing import Any

import torch
from torch import Tensor

from ..backends.precision import product
from ..core import checks
from .file import Saveable


class Cepstrum(Saveable):
    """The orthonormal DCT-II across the bands of ``(..., C, frames)``. After ``compression="power"`` it gives GFCCs.

    Args:
        n_filters: ``C``.
        n_coefficients: How many to keep, from the lowest.

    >>> Cepstrum(4, 2)(torch.ones(4, 1)).round(decimals=4).abs().tolist()
    [[2.0], [0.0]]
    """

    def __init__(self, n_filters: int, n_coefficients: int = 13) -> None:
        super().__init__()
        self.n_filters = checks.filters(n_filters)
        self.n_coefficients = checks.whole("n_coefficients", n_coefficients)
        if self.n_coefficients > self.n_filters:
            raise ValueError(f"n_coefficients must be at most n_filters, {self.n_filters}, got {self.n_coefficients}")

    def forward(self, frames: Tensor) -> Tensor:
        """``(..., C, frames)`` to ``(..., n_coefficients, frames)``, in the same unit."""
        checks.signal("frames", frames, self.n_filters)
        working, count = frames.to(torch.promote_types(frames.dtype, torch.float32)), self.n_filters
        k, n = (
            torch.arange(self.n_coefficients, device=frames.device)[:, None],
            torch.arange(count, device=frames.device),
        )
        basis = torch.cos((k * (2 * n + 1) % (4 * count)).to(working.dtype) * (math.pi / (2 * count)))
        basis = basis * ((1 + (k > 0).to(working.dtype)) / count).sqrt()
        return product(basis, working).to(frames.dtype)

    def arguments(self) -> dict[str, Any]:
        return {"n_filters": self.n_filters, "n_coefficients": self.n_coefficients}
