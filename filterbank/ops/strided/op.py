"""The FFT's products as ``torch.library`` operations, so that ``torch.compile`` keeps them whole."""

from torch import Tensor

from ...backends import modes
from ...backends.operations import differentiable, gradient_like, operation
from . import fft, reference


def _shape(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> tuple[int, ...]:
    if upwards:
        return given.size(0), (given.size(2) - 1) * stride + taps.size(1)
    return given.size(0), taps.size(0), (given.size(1) - taps.size(1)) // stride + 1


@operation("strided", lambda given, *rest: given.new_empty(_shape(given, *rest)))
def strided(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> Tensor:
    blank = given.new_empty(()).expand(_shape(given, taps, stride, upwards))
    if upwards:
        return fft.products(blank, taps, given, stride, [True, False, False])[0].contiguous()
    return fft.products(given, taps, blank, stride, [False, False, True])[2]


@operation("strided_backward", lambda _, given, taps, *rest: tuple(map(gradient_like, (given, taps), rest[2:])))
def strided_backward(
    grad: Tensor, given: Tensor, taps: Tensor, stride: int, upwards: bool, for_given: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    x, y = (grad, given) if upwards else (given, grad)
    with modes.full_precision(grad):
        found = fft.products(x, taps, y, stride, [for_given and not upwards, for_taps, for_given and upwards])
    own = found[2 if upwards else 0].contiguous() if for_given else given.new_empty(0)
    return own, found[1].contiguous() if for_taps else taps.new_empty(0)


differentiable(strided, (0, 1), reference.by_phases, lambda grad, wanted, *call: strided_backward(grad, *call, *wanted))
