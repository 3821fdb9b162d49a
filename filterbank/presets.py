"""Trainable stand-ins for the front ends of Whisper, Kaldi and librosa.

Each takes its peer's options and gives its frames and level, so a model that was trained on the peer keeps working.
Each is a layer like the others: it has a ``.bank``, and it saves, loads and exports.
"""

from collections.abc import Iterable
from typing import Any

from .layers.kaldi import KaldiFbank
from .layers.peers import LibrosaMel, WhisperFeatures

__all__ = ["kaldi", "librosa", "whisper"]

Trainable = bool | str | Iterable[str]


def whisper(n_mels: int = 80, *, trainable: Trainable = False, engine: str = "auto") -> WhisperFeatures:
    """A layer from 16 kHz ``(..., T)`` audio to Whisper's scaled log features, ``(..., n_mels, T // 160)``.

    Each item is floored 80 dB under its own maximum. Whisper expects 30 s, and padding to that is the caller's.

    Args:
        n_mels: 80, or 128 for ``large-v3``.
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.
        engine: As for :class:`~filterbank.Cochleagram`.

    >>> import torch
    >>> whisper()(torch.randn(2, 16000)).shape
    torch.Size([2, 80, 100])
    """
    return WhisperFeatures(n_mels, trainable=trainable, engine=engine)


def kaldi(*, trainable: Trainable = False, engine: str = "auto", **options: Any) -> KaldiFbank:
    """A layer from ``(..., T)`` audio to ``(..., frames, num_mel_bins)``, as ``torchaudio.compliance.kaldi.fbank``
    gives.

    Args:
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.
        engine: As for :class:`~filterbank.Cochleagram`.
        options: Those of ``fbank``, with its defaults. A rectangular window, ``vtln_warp``, ``min_duration`` and
            ``channel`` are refused.

    >>> import torch
    >>> kaldi(num_mel_bins=80)(torch.randn(2, 16000)).shape
    torch.Size([2, 98, 80])
    """
    return KaldiFbank(trainable=trainable, engine=engine, **options)


def librosa(sr: int = 22050, *, trainable: Trainable = False, engine: str = "auto", **options: Any) -> LibrosaMel:
    """A layer from ``(..., T)`` audio to ``(..., n_mels, frames)``, as ``librosa.feature.melspectrogram`` gives.

    Args:
        sr: The sample rate, in Hz.
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.
        engine: As for :class:`~filterbank.Cochleagram`.
        options: ``n_fft``, ``hop_length``, ``win_length``, ``window``, ``center``, ``pad_mode``, ``power``, ``n_mels``,
            ``fmin``, ``fmax``, ``htk`` and ``norm``, with librosa's defaults. The window must be ``"hann"``.

    >>> import torch
    >>> librosa()(torch.randn(2, 22050)).shape
    torch.Size([2, 128, 44])
    """
    return LibrosaMel(sr, trainable=trainable, engine=engine, **options)
