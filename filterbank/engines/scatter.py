"""Events to audio: each event adds its filter's taps, scaled, at its time. Tensors are ``(B, N)``."""

from typing import Any

import torch
from torch import Tensor

from . import convolution, modes


def render(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int) -> Tensor:
    """``(B, length)`` audio."""
    if taps.device.type == "cpu" and not modes.transformed():
        return scatter_op(time, channel, amplitude, taps, length)
    filters, width = taps.shape
    if 2 * time.size(1) * width <= filters * (length + width):  # There the two need about the same memory.
        return plain(time, channel, amplitude, taps, length)
    dense = densify(time, channel, amplitude, filters, width, length)
    return convolution.convolve(dense, taps, taps, width - 1, length, True, "auto")[:, 0]


def plain(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int) -> Tensor:
    """The reference, which holds ``(B, N, K)``. Taps that miss the output land in a margin that is cut off."""
    width = taps.size(1)
    position = (time.clamp(-width, length) + width)[:, :, None] + torch.arange(width, device=time.device)
    values = amplitude[:, :, None] * torch.nn.functional.embedding(channel, taps)
    out = values.new_zeros(time.size(0), length + 2 * width).scatter_add(1, position.flatten(1), values.flatten(1))
    return out[:, width : width + length]


def densify(time: Tensor, channel: Tensor, amplitude: Tensor, filters: int, width: int, length: int) -> Tensor:
    """``(B, C, K - 1 + length)`` impulses, starting ``K - 1`` samples before the output does."""
    span = length + width + 1
    position = channel * span + time.clamp(-width, length) + width
    dense = amplitude.new_zeros(time.size(0), filters * span).scatter_add(1, position, amplitude)
    return dense.unflatten(1, (filters, span))[:, :, 1:-1]


@torch.library.custom_op("filterbank::scatter", mutates_args=(), device_types="cpu")
def scatter_op(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int) -> Tensor:
    from .compiled import scatter

    return scatter.render(time, channel, amplitude, taps, length)


@scatter_op.register_fake
def _(time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, length: int) -> Tensor:
    return taps.new_empty(time.size(0), length)


@torch.library.custom_op("filterbank::scatter_backward", mutates_args=(), device_types="cpu")
def scatter_backward_op(
    grad: Tensor, time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, for_amplitude: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    from .compiled import scatter

    return scatter.gradients(grad, time, channel, amplitude, taps, for_amplitude, for_taps)


@scatter_backward_op.register_fake
def _(
    grad: Tensor, time: Tensor, channel: Tensor, amplitude: Tensor, taps: Tensor, for_amplitude: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    return taps.new_empty(time.shape if for_amplitude else (0,)), taps.new_empty(taps.shape if for_taps else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    time, channel, amplitude, taps = ctx.saved_tensors
    wanted = ctx.needs_input_grad[2:4]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda a, h: plain(time, channel, a, h, grad.size(1)), (amplitude, taps), wanted, grad
        )
    else:
        found = scatter_backward_op(grad, time, channel, amplitude, taps, *wanted)
        grads = modes.only_wanted(found, wanted)
    return None, None, *grads, None


scatter_op.register_autograd(_backward, setup_context=_keep)
