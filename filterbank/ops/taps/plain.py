"""The reference as a back end, for use inside an operation, where autograd does not look."""

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe, unpack
from . import reference


def log_norm(packed: Tensor, size: int, norm: str) -> tuple[Tensor, Tensor]:
    """Each norm depends on its own filter alone, so one backward pass finds every slope."""
    out, slopes = modes.pulled_back(
        lambda rows: reference.log_norm(Recipe(unpack(rows), size, norm, [])), [packed], torch.ones_like(packed[0])
    )
    return out, slopes


def gradients(grad: Tensor, packed: Tensor) -> Tensor:
    def parts(rows: Tensor) -> Tensor:
        return reference.parts(Recipe(unpack(rows), grad.size(2), "none", []), len(grad) == 2)

    return modes.pulled_back(parts, [packed], grad.to(packed.dtype))[1]
