"""Per-channel energy normalisation of ``(B, C, F)`` energies. ``values`` has rows of smoothing, alpha, delta and root.

The smoother keeps ``total[t] = (1 - smoothing) * total[t - 1] + E[t]``, and divides it by its weights' sum so far.
A stream passes on ``carry``, the last total, and ``seen``, the number of frames behind it.
"""

from typing import Any

import torch
from torch import Tensor

from . import choose, modes

MIN_SMOOTHING = 1e-4


def normalise(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, engine: str
) -> tuple[Tensor, Tensor]:
    """The result, and the carry after its last frame."""
    training = modes.wants_grad(energy, values) or (carry is not None and modes.wants_grad(carry))
    fused = choose.fused(engine, energy) if energy.dtype == torch.float32 and energy.numel() else ""
    if not fused or modes.transformed() or (training and carry is not None):
        return plain(energy, values, eps, carry, seen, energy.size(2))
    if training:
        out = pcen_train_op(energy, values, eps, fused)
        return out, out.new_empty(0)
    return pcen_op(energy, values, eps, carry, seen, fused)


def plain(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, frames: int
) -> tuple[Tensor, Tensor]:
    """The reference. Its scan doubles its reach at each step, until that is ``frames`` or all weights have died out."""
    rows = values[:, :, None]
    keep, alpha, delta, root = (1 - rows[0]).clamp(min=1e-30), rows[1], rows[2], rows[3]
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
    gained = energy * (eps + total / weight) ** -alpha
    return delta**root * _expm1(root * _log1p(gained / delta)), total[:, :, -1:].sum(2)


def _expm1(x: Tensor) -> Tensor:
    """ONNX would turn ``expm1`` into ``exp(x) - 1``, and lose the quiet frames."""
    return torch.tanh(x / 2) * (torch.exp(x) + 1)


def _log1p(x: Tensor) -> Tensor:
    """Likewise."""
    return torch.where(x < 1e-4, x * (1 - x * (0.5 - x / 3)), torch.log1p(x))


def _lean(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, fused: str
) -> tuple[Tensor, Tensor]:
    return modes.kernels(fused, "pcen").normalise(energy, values, eps, carry, seen)


def _lean_fake(
    energy: Tensor, values: Tensor, eps: float, carry: Tensor | None, seen: int, fused: str
) -> tuple[Tensor, Tensor]:
    return energy.new_empty(energy.shape), energy.new_empty(energy.shape[:2])


pcen_op = modes.lean_op("pcen", _lean, _lean_fake)


@torch.library.custom_op("filterbank::pcen_train", mutates_args=())
def pcen_train_op(energy: Tensor, values: Tensor, eps: float, fused: str) -> Tensor:
    return modes.kernels(fused, "pcen").normalise(energy, values, eps, None, 0)[0]


@pcen_train_op.register_fake
def _(energy: Tensor, values: Tensor, eps: float, fused: str) -> Tensor:
    return energy.new_empty(energy.shape)


@torch.library.custom_op("filterbank::pcen_backward", mutates_args=())
def pcen_backward_op(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, fused: str
) -> tuple[Tensor, Tensor]:
    return modes.kernels(fused, "pcen").gradients(grad, energy, values, eps, for_energy, for_values)


@pcen_backward_op.register_fake
def _(
    grad: Tensor, energy: Tensor, values: Tensor, eps: float, for_energy: bool, for_values: bool, fused: str
) -> tuple[Tensor, Tensor]:
    return energy.new_empty(energy.shape if for_energy else (0,)), values.new_empty(
        values.shape if for_values else (0,)
    )


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.eps, ctx.fused = inputs[2:]
    ctx.save_for_backward(*inputs[:2])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda energy, values: plain(energy, values, ctx.eps, None, 0, grad.size(2))[0],
            ctx.saved_tensors,
            wanted,
            grad,
        )
    else:
        grads = modes.only_wanted(pcen_backward_op(grad, *ctx.saved_tensors, ctx.eps, *wanted, ctx.fused), wanted)
    return *grads, None, None


pcen_train_op.register_autograd(_backward, setup_context=_keep)
