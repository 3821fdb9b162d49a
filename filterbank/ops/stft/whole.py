"""The weights of the bins, and the frames of whole signals."""

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...core import private_torch
from ..energy.framing import Framing, window
from . import reference, tiled


def weights(folded: Tensor) -> Tensor:
    """``(C, n_fft // 2 + 1)``, from the real and imaginary parts of analytic taps, folded to an even ``n_fft``.

    Each is the power response at a bin and at its mirror image, over ``n_fft``, which by Parseval's theorem gives the
    energy of the filter's output. That sum is twice the sum of the two parts' own power responses.
    """
    if not torch.jit.is_scripting() and modes.eager():
        return tiled.Weights.apply(folded)
    return reference.weights(folded)


def energy(x: Tensor, weights: Tensor, framing: Framing) -> Tensor:
    """``(B, C, count)`` frames of ``(B, T)`` audio, which is zero outside. The window is the square root of Hann."""
    size, hop, count = 2 * weights.size(1) - 2, framing.hop, framing.count
    early = framing.win - framing.end
    # One frame more than is wanted always fits, so that there is no special case for none.
    padded = functional.pad(x, (max(early, 0), size + hop + max(-early, 0)))[:, max(-early, 0) :]
    taper = functional.pad(window(framing.win, x).sqrt(), (0, size - framing.win))
    if torch.jit.is_scripting():
        return reference.energy(padded, weights, taper, hop, count)
    if private_torch.exporting():
        return reference.by_convolution(padded, weights, taper[: framing.win], hop, count)
    with modes.full_precision(x):
        if not modes.eager() or not x.size(0) or not count:
            return reference.energy(padded, weights, taper, hop, count)
        if modes.wants_grad(x, weights):
            return tiled.Energy.apply(padded, weights, taper, hop, count)
        return tiled.forward(padded, weights, taper, hop, count)
