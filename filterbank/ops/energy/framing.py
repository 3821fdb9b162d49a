"""Where a cochleagram's frames lie, and pooling over them in plain torch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Framing(NamedTuple):
    """Frame ``m`` of ``count`` pools the ``win`` samples before ``end + m * hop``. The filters have ``size`` taps."""

    size: int
    hop: int
    win: int
    end: int
    count: int  # type: ignore[assignment]

    @property
    def start(self) -> int:
        return self.end - self.win

    @property
    def span(self) -> int:
        return (self.count - 1) * self.hop + self.win


class Slopes(NamedTuple):
    """Which derivatives of the frames a forward pass must carry: in the order; and in the decay and omega."""

    order: bool = False
    shape: bool = False

    @property
    def planes(self) -> int:
        """How many there are, each the size of the frames."""
        return self.order + 2 * self.shape


def window(win: int, like: Tensor) -> Tensor:
    """The periodic Hann window, scaled to sum to 1."""
    n = torch.arange(win, dtype=like.dtype, device=like.device)
    return torch.sin(n * (math.pi / win)) ** 2 * (2 / win) if win > 1 else n + 1


def _folded_window(hop: int, win: int, like: Tensor) -> Tensor:
    return functional.pad(window(win, like), (0, -win % hop)).reshape(-1, hop)


def pool(power: Tensor, hop: int, win: int) -> Tensor:
    """``(..., span)`` to ``(..., count)``: each hop meets each piece of the window, and the diagonals are summed."""
    pieces = _folded_window(hop, win, power)
    if win % hop:
        power = functional.pad(power, (0, -win % hop))
    parts = power.unflatten(-1, (-1, hop)) @ pieces.T
    return parts.unfold(-2, len(pieces), 1).diagonal(dim1=-2, dim2=-1).sum(-1)


def spread(grad: Tensor, hop: int, win: int) -> Tensor:
    """The adjoint of :func:`pool`."""
    pieces = _folded_window(hop, win, grad)
    near = functional.pad(grad, (len(pieces) - 1, len(pieces) - 1)).unfold(-1, len(pieces), 1)
    return (near @ pieces.flip(0)).flatten(-2)[..., : (grad.size(-1) - 1) * hop + win]
