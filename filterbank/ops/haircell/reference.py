"""The hair cell as a convolution with the low-pass's impulse response."""

from torch import Tensor
from torch.nn import functional

from .. import convolve
from .lowpass import Lowpass, taps


def transduce(x: Tensor, lowpass: Lowpass, first: int, stride: int) -> Tensor:
    """By conv1d. This serves scripting, tracing and export."""
    padded = functional.pad(x.relu()[:, None], (lowpass.size - 1 - first, 0))
    return functional.conv1d(padded, taps(lowpass, x).flip(0)[None, None], stride=stride)[:, 0]


def by_engine(x: Tensor, lowpass: Lowpass, first: int, stride: int) -> Tensor:
    """By the device's fastest convolution."""
    out = convolve.convolve(x.relu()[:, None], taps(lowpass, x)[None], convolve.Span(0, x.size(1), False), "auto")
    return out[:, 0, first::stride]
