"""Strided filtering by conv1d. It is plain torch, so it also serves scripting, tracing and export.

``x`` is ``(B, (M - 1) stride + K)`` audio, ``taps`` is real and ``(C, K)``, and ``y`` is ``(B, C, M)``.
"""

from torch import Tensor
from torch.nn import functional


def down(x: Tensor, taps: Tensor, stride: int) -> Tensor:
    """``y[c, m] = sum_k taps[c, k] x[m stride + k]``."""
    return functional.conv1d(x[:, None], taps[:, None], stride=stride)


def up(y: Tensor, taps: Tensor, stride: int) -> Tensor:
    """The transpose of :func:`down`."""
    return functional.conv_transpose1d(y, taps[:, None], stride=stride)[:, 0]


def by_phases(given: Tensor, taps: Tensor, stride: int, upwards: bool) -> Tensor:
    """Either of them with the audio's phases as channels, which is quicker. ``stride`` must divide ``K``."""
    weight = taps.unflatten(1, (-1, stride)).mT
    if upwards:
        return functional.conv_transpose1d(given, weight).mT.flatten(1)
    return functional.conv1d(given.unflatten(1, (-1, stride)).mT, weight)
