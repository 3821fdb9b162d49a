"""The weights of the bins, and the frames of whole signals."""

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...core import private_torch
from ..energy.framing import Framing, window
from . import reference, tiled


def weights(parts: Tensor, n_fft: int) -> Tensor:
    """``(C, n_fft // 2 + 1)``, from the ``(2, C, K)`` real and imaginary parts of analytic taps. ``n_fft`` is even.

    Each is the power response at a bin and at its mirror image, over ``n_fft``, which by Parseval's theorem gives the
    energy of the filter's output. That sum is twice the sum of the two parts' own power responses. Taps that are folded
    to ``n_fft`` have the same response at the bins.
    """
    folded = functional.pad(parts, (0, -parts.size(2) % n_fft)).unflatten(2, (-1, n_fft)).sum(2)
    squares = torch.view_as_real(torch.fft.rfft(folded)).square().sum(0)
    power = squares[..., 0] + squares[..., 1]
    inner = torch.arange(n_fft // 2 + 1, device=parts.device) % (n_fft // 2) != 0
    return power * ((1 + inner).to(power.dtype) / n_fft)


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
        return tiled.forward(padded, weights, taper, hop, count, None)
