"""The FFT's products as ``torch.library`` operations, so that ``torch.compile`` keeps them whole."""

from typing import Any

import torch
from torch import Tensor

from ...backends import modes
from . import fft, reference


def _shape(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> tuple[int, ...]:
    if upwards:
        return given.size(0), (given.size(2) - 1) * stride + taps.size(1)
    return given.size(0), taps.size(0), (given.size(1) - taps.size(1)) // stride + 1


@modes.operation("strided")
def strided(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> Tensor:
    blank = given.new_empty(()).expand(_shape(given, taps, stride, upwards))
    if upwards:
        return fft.products(blank, taps, given, stride, [True, False, False])[0].contiguous()
    return fft.products(given, taps, blank, stride, [False, False, True])[2]


@torch.library.register_fake(strided)
def _(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> Tensor:
    return given.new_empty(_shape(given, taps, stride, upwards))


@modes.operation("strided_backward")
def strided_backward(
    grad: Tensor, given: Tensor, taps: Tensor, stride: int, upwards: bool, for_given: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    x, y = (grad, given) if upwards else (given, grad)
    with modes.full_precision(grad):
        found = fft.products(x, taps, y, stride, [for_given and not upwards, for_taps, for_given and upwards])
    own = found[2 if upwards else 0].contiguous() if for_given else given.new_empty(0)
    return own, found[1].contiguous() if for_taps else taps.new_empty(0)


@torch.library.register_fake(strided_backward)
def _(
    grad: Tensor, given: Tensor, taps: Tensor, stride: int, upwards: bool, for_given: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    return given.new_empty(given.shape if for_given else (0,)), taps.new_empty(taps.shape if for_taps else (0,))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    given, taps, *ctx.settings = inputs
    ctx.save_for_backward(given, taps)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():
        grads = modes.differentiable_grads(
            lambda given, taps: reference.by_phases(given, taps, *ctx.settings), ctx.saved_tensors, wanted, grad
        )
    else:
        grads = modes.only_wanted(strided_backward(grad, *ctx.saved_tensors, *ctx.settings, *wanted), wanted)
    return *grads, None, None


torch.library.register_autograd(strided, _backward, setup_context=_keep)
