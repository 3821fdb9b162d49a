"""PCEN in plain torch. This also serves scripting, tracing and export."""

import torch
from torch import Tensor

from ...backends.precision import floored


def normalise(
    energy: Tensor, values: Tensor, eps: float, *, carry: Tensor | None, seen: int, frames: int
) -> tuple[Tensor, Tensor]:
    """The scan doubles its reach at each step, until that is ``frames`` or all weights have died out."""
    smoothing, alpha, delta, root = values[:, :, None].unbind()
    keep = (1 - smoothing).clamp(min=1e-30)
    log_keep = keep.log()
    index = torch.arange(energy.size(2), dtype=torch.int64, device=energy.device)
    total, reach = energy, 1
    while reach < frames and reach < 300000:  # (1 - MIN_SMOOTHING) ** 300000 is 1e-13.
        earlier = torch.where(index >= reach, total.index_select(2, (index - reach).clamp(min=0)), 0.0)
        total = total + torch.exp(log_keep * reach) * earlier
        reach *= 2
    steps = (index + 1).to(energy.dtype)
    if carry is not None:
        total = total + carry[:, :, None] * torch.exp(log_keep * steps)
    weight = _expm1(log_keep * (steps + seen)) / (keep - 1)
    gained = energy * floored(total / weight, eps) ** -alpha
    return delta**root * _expm1(root * _log1p(gained / delta)), total[:, :, -1:].sum(2)


def _expm1(x: Tensor) -> Tensor:
    """ONNX would turn ``expm1`` into ``exp(x) - 1``, and lose the quiet frames."""
    return torch.tanh(x / 2) * (torch.exp(x) + 1)


def _log1p(x: Tensor) -> Tensor:
    """ONNX would turn ``log1p`` into ``log(1 + x)``, which loses them too."""
    return torch.where(x < 1e-4, x * (1 - x * (0.5 - x / 3)), torch.log1p(x))
