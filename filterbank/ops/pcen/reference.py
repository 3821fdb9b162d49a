"""PCEN in plain torch. This also serves scripting, tracing and export."""

import torch
from torch import Tensor

from ...backends.precision import floored


def normalise(energy: Tensor, values: Tensor, eps: float, frames: int) -> Tensor:
    """``frames`` is at least as many as there are."""
    keep = _keep(values)
    weight = _expm1(keep.log() * _steps(energy)) / (keep - 1)
    return compressed(energy, smoothed(energy, values, frames, None) / weight, values, eps)


def smoothed(x: Tensor, values: Tensor, frames: int, before: Tensor | None) -> Tensor:
    """The running totals.

    The scan doubles its reach at each step, until that is ``frames`` or the weights have died.
    """
    log_keep, index = _keep(values).log(), torch.arange(x.size(-1), dtype=torch.int64, device=x.device)
    total, reach = x, 1
    while reach < frames and reach < 300000:  # (1 - MIN_SMOOTHING) ** 300000 is 1e-13.
        earlier = torch.where(index >= reach, total.index_select(-1, (index - reach).clamp(min=0)), 0.0)
        total = total + torch.exp(log_keep * reach) * earlier
        reach *= 2
    return total if before is None else total + before.unsqueeze(-1) * torch.exp(log_keep * _steps(x))


def compressed(energy: Tensor, mean: Tensor, values: Tensor, eps: float) -> Tensor:
    _, alpha, delta, root = values[:, :, None].unbind()
    return delta**root * _expm1(root * _log1p(energy * floored(mean, eps) ** -alpha / delta))


def _keep(values: Tensor) -> Tensor:
    return (1 - values[0, :, None]).clamp(min=1e-30)


def _steps(x: Tensor) -> Tensor:
    return (torch.arange(x.size(-1), dtype=torch.int64, device=x.device) + 1).to(x.dtype)


def _expm1(x: Tensor) -> Tensor:
    """ONNX would turn ``expm1`` into ``exp(x) - 1``, and lose the quiet frames."""
    return torch.tanh(x / 2) * (torch.exp(x) + 1)


def _log1p(x: Tensor) -> Tensor:
    """ONNX would turn ``log1p`` into ``log(1 + x)``, which loses them too."""
    return torch.where(x < 1e-4, x * (1 - x * (0.5 - x / 3)), torch.log1p(x))
