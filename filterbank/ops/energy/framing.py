"""Where a cochleagram's frames lie, and pooling over them in plain torch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...backends.precision import for_products
from ...core import streams
from ...core.filters import Filters, unpack

FLOOR = 1e-10  # Compression adds this to each energy: 100 dB under full scale.


class Framing(NamedTuple):
    """Frame ``m`` of ``count`` pools the ``win`` samples before ``end + m * hop``. The filters have ``size`` taps.

    If there are ``lags``, the frames of filter ``c`` lie ``lags[c]`` samples earlier than that.
    """

    size: int
    hop: int
    win: int
    end: int
    count: int  # type: ignore[assignment]
    lags: list[int]

    @property
    def start(self) -> int:
        return self.end - self.win

    @property
    def span(self) -> int:
        return (self.count - 1) * self.hop + self.win

    def complete(self, samples: int) -> int:
        """How many frames of an endless stream have ended after this many samples."""
        return max((samples - self.end) // self.hop + 1, 0)

    def split(self, filters: int) -> list[tuple[slice, "Framing"]]:
        """Each run of filters with one lag, and their framing without lags."""
        return [
            (slice(first, last), Framing(self.size, self.hop, self.win, self.end - lag, self.count, []))
            for first, last, lag in runs(self.lags, filters)
        ]


class Slopes(NamedTuple):
    """What backward will ask of a forward pass.

    Attributes:
        order: The frames' slope in the order, and in the chirp if the filters have one.
        shape: Their slopes in the decay and in omega.
        audio: The input's gradient, which needs nothing carried.
    """

    order: bool = False
    shape: bool = False
    audio: bool = False

    @staticmethod
    def wanted(x: Tensor, filters: Filters) -> "Slopes":
        """Those for which this audio and these filters want gradients."""
        order = filters.order.requires_grad or (filters.chirp is not None and filters.chirp.requires_grad)
        return Slopes(order, filters.decay.requires_grad or filters.omega.requires_grad, x.requires_grad)

    def planes(self, packed: Tensor) -> int:
        """How many slopes there are for these filters, each the size of the frames."""
        return self.order * (1 + (unpack(packed).chirp is not None)) + 2 * self.shape


class State(NamedTuple):
    """Where a stream of frames has got to.

    Attributes:
        history: The last samples. Any back end can carry on by filtering those again, even with another bank.
        carried: What a compiled step keeps so as not to do that: its cascades' states and its open frames.
        position: On the CPU, the number of samples so far, and the mark of the compiled step that ``carried`` is for.
    """

    history: Tensor
    carried: Tensor
    position: Tensor

    def detach(self) -> "State":
        return streams.detach(self)


def runs(lags: list[int], filters: int) -> list[tuple[int, int, int]]:
    """The first filter, the one after the last, and the lag, of each run of equal lags."""
    found: list[tuple[int, int, int]] = []
    first = 0
    for c in range(1, len(lags)):
        if lags[c] != lags[first]:
            found.append((first, c, lags[first]))
            first = c
    found.append((first, filters, lags[first] if len(lags) > 0 else 0))
    return found


def steep(x: Tensor, loud: float) -> Tensor:
    """Does each item of ``(B, T)`` audio have both a peak over ``loud`` and a stretch of silence?

    Compression then takes its gradient from frames 150 dB and more under that peak, which only direct convolution and
    float64 get right.
    """
    blocks = functional.pad(x.abs(), (0, -x.size(1) % 64), value=loud).unflatten(1, (-1, 64)).amax(2)
    peak = blocks.amax(1)
    return (peak > loud) & (blocks.amin(1) < 1e-5 * peak)


def window(win: int, like: Tensor) -> Tensor:
    """The periodic Hann window, scaled to sum to 1."""
    n = torch.arange(win, dtype=like.dtype, device=like.device)
    return torch.sin(n * (math.pi / win)) ** 2 * (2 / win) if win > 1 else n + 1


def _folded_window(hop: int, win: int, like: Tensor) -> Tensor:
    """A row per hop, in the type that pooling works in."""
    return functional.pad(window(win, like.new_empty(0, dtype=for_products(like))), (0, -win % hop)).reshape(-1, hop)


def pool(power: Tensor, hop: int, win: int) -> Tensor:
    """``(..., span)`` to ``(..., count)``: each hop meets each piece of the window, and the diagonals are summed."""
    pieces = _folded_window(hop, win, power)
    hops = functional.pad(power.to(pieces.dtype), (0, -win % hop)).unflatten(-1, (-1, hop))
    count, most = hops.size(-2) - len(pieces) + 1, max(hop, 4)  # So that the products are no larger than the input.
    total = hops.new_zeros(())
    for first in range(0, len(pieces), most):
        for index, part in enumerate((hops @ pieces[first : first + most].T).unbind(-1), first):
            total = total + part[..., index : index + count]
    return total.to(power.dtype)


def spread(grad: Tensor, hop: int, win: int) -> Tensor:
    """The adjoint of :func:`pool`."""
    pieces = _folded_window(hop, win, grad)
    near = functional.pad(grad.to(pieces.dtype), (len(pieces) - 1, len(pieces) - 1)).unfold(-1, len(pieces), 1)
    return (near @ pieces.flip(0)).flatten(-2)[..., : (grad.size(-1) - 1) * hop + win].to(grad.dtype)
