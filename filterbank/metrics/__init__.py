"""The hearing-aid indices of Kates and Arehart, with gradients. They are research measures, not clinical ones."""

import importlib
from typing import Any

import torch
from torch import Tensor

from ..core import audiograms, checks
from ..core.audiograms import Given
from . import indices
from .pairs import each_pair

__all__ = ["haaqi", "haspi", "hasqi", "nal_r"]
_CLASSES = ("HASPI", "HASQI", "HAAQI", "AuditoryDistance")


def __getattr__(name: str) -> Any:
    if name in _CLASSES:  # They load torchmetrics, which is slow, so they wait until used.
        return getattr(importlib.import_module(".accumulated", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def haspi(
    estimate: Tensor,
    target: Tensor,
    sample_rate: int,
    audiogram: Given = None,
    *,
    level: float,
    lengths: Tensor | None = None,
    noise: bool = True,
) -> Tensor:
    """The Hearing-Aid Speech Perception Index, version 2: how intelligible the estimate is to this listener.

    It compares what the listener hears of the estimate with what a normal ear hears of the target.

    Args:
        estimate: ``(..., T)`` audio as it reaches the ear. The score is differentiable in it.
        target: The clean audio, of the same shape. It gets no gradient.
        sample_rate: Of both, in Hz. As in the published model, it is rounded to whole kHz.
        audiogram: In dB HL. Six values at 250, 500, 1,000, 2,000, 4,000 and 6,000 Hz; a ``(..., 6)`` tensor that
            broadcasts over the audio's leading axes; or a mapping from any frequencies in Hz to values. ``None`` is
            normal hearing.
        level: The dB SPL of a signal whose RMS is 1.
        lengths: How many samples each item has, if they are padded. Its shape is ``(...)`` or a beginning of it.
        noise: Whether to add the model's internal noise. It has a fixed seed, so equal calls give equal scores.

    Returns:
        ``(...)`` scores from 0 to about 1. Higher is better. An item of whose target less than 0.5 s is audible can't
        be scored: it gets NaN and no gradient, so take the ``nanmean``. If no item can be scored, that is an error.

    >>> x = torch.randn(16000) * torch.linspace(0, 40, 16000).sin()
    >>> bool(haspi(x, x, 16000, level=65) > haspi(x, x, 16000, [70] * 6, level=65))
    True
    """
    return each_pair(indices.haspi, estimate, target, sample_rate, audiogram, level, lengths, noise, None)


def hasqi(
    estimate: Tensor,
    target: Tensor,
    sample_rate: int,
    audiogram: Given = None,
    *,
    level: float,
    lengths: Tensor | None = None,
    noise: bool = True,
    equalize: bool = True,
) -> Tensor:
    """The Hearing-Aid Speech Quality Index, version 2, as ``(...)`` scores from 0 to 1.

    The listener hears both signals. With ``equalize``, the target first gets the gains of :func:`nal_r`; turn it off if
    the target has them already. The other arguments are those of :func:`haspi`. It needs 0.2 s of audible target.
    """
    equalize = checks.flag("equalize", equalize)
    return each_pair(indices.hasqi, estimate, target, sample_rate, audiogram, level, lengths, noise, equalize)


def haaqi(
    estimate: Tensor,
    target: Tensor,
    sample_rate: int,
    audiogram: Given = None,
    *,
    level: float,
    lengths: Tensor | None = None,
    noise: bool = True,
    equalize: bool = True,
) -> Tensor:
    """The Hearing-Aid Audio Quality Index, for music, as ``(...)`` scores from 0 to 1. See :func:`hasqi`."""
    equalize = checks.flag("equalize", equalize)
    return each_pair(indices.haaqi, estimate, target, sample_rate, audiogram, level, lengths, noise, equalize)


def nal_r(audiogram: Given) -> Tensor:
    """The NAL-R prescription: ``(..., 6)`` gains in dB, at 250, 500, 1,000, 2,000, 4,000 and 6,000 Hz.

    >>> nal_r([20, 30, 40, 50, 60, 60]).round()
    tensor([ 0.,  7., 19., 20., 23., 23.])
    """
    gains = audiograms.nal_r(audiograms.checked(audiogram).standard())
    if not isinstance(audiogram, Tensor):
        return gains.to(torch.get_default_dtype())
    return gains.to(audiogram.dtype if audiogram.is_floating_point() else torch.get_default_dtype()).to(
        audiogram.device
    )
