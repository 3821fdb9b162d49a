"""The fitted cascades as plain complex numbers, for code that does not run the kernels."""

import numpy as np
import torch
from torch import Tensor

from ....core.filters import Recipe, pack
from ..framing import Framing, Slopes
from ..sections import CHIRP_SHIFT, Accuracy
from . import designed
from .table import IMAGINARY, POLES, SCALE, WEIGHTS


def cascades(recipe: Recipe, framing: Framing, accuracy: Accuracy) -> tuple[Tensor, Tensor] | None:
    """``(C, M)`` poles, turned by each filter's carrier, and weights; or ``None`` unless every filter has a cascade.

    The weights are for states that the input feeds with a factor of 1. A filter with fewer sections has zeros for the
    rest of them.
    """
    filters, plan = recipe.filters, designed(pack(recipe.filters), framing, Slopes(), accuracy)
    if len(plan.unfitted):
        return None
    members, sections = plan.members.ravel(), len(max(plan.kinds))
    columns = plan.coefficients.transpose(0, 2, 1).reshape(len(members), -1)[members >= 0]
    rows = torch.from_numpy(columns[np.argsort(members[members >= 0])]).double()
    weights = torch.complex(rows[:, WEIGHTS:][:, :sections], rows[:, WEIGHTS + IMAGINARY :][:, :sections])
    omega = filters.omega + (
        0 if filters.chirp is None else CHIRP_SHIFT * filters.chirp * filters.decay / filters.order
    )
    poles = rows[:, POLES:][:, :sections].clamp(min=1e-30) * torch.exp(1j * omega)[:, None]
    return poles, weights * (rows[:, SCALE] * filters.amplitude)[:, None]
