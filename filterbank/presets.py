"""Trainable stand-ins for the front ends of Whisper, Kaldi, librosa and Eelbrain.

Each takes its peer's options and gives its frames and level, so a model that was trained on the peer keeps working.
Each is a layer like the others: it has a ``.bank``, and it saves, loads and exports.
"""

from collections.abc import Iterable
from typing import Any

from .layers.eelbrain import EelbrainBank
from .layers.kaldi import KaldiFbank
from .layers.peers import LibrosaMel, WhisperFeatures

__all__ = ["eelbrain", "kaldi", "librosa", "whisper"]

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


def eelbrain(
    sample_rate: int,
    f_min: float = 80,
    f_max: float = 15000,
    n: int = 128,
    *,
    tstep: float | None = 0.001,
    integration_cycles: float | None = None,
    integration_window: float | None = None,
    location: str = "right",
    trainable: Trainable = False,
    engine: str = "auto",
) -> EelbrainBank:
    """A layer from ``(..., T)`` audio to ``(..., n, frames)``, as Eelbrain's ``gammatone_bank`` gives.

    Each value is a filter's RMS output over a window. Frame ``m`` is at ``m tstep`` seconds.

    Args:
        sample_rate: In Hz.
        f_min: The lowest centre, in Hz.
        f_max: Where one more centre would lie. It must not be over half the sample rate.
        n: The number of filters.
        tstep: The seconds between frames, or ``None`` for every sample.
        integration_cycles: The window's length in periods of each centre. It is 2 unless one of these two is given.
        integration_window: Its length in seconds instead.
        location: ``"right"`` puts a frame's time at the end of its window, and ``"left"`` at the start.
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.
        engine: As for :class:`~filterbank.Cochleagram`.

    >>> import torch
    >>> eelbrain(44100)(torch.randn(22050)).shape
    torch.Size([128, 500])
    """
    window: dict[str, Any] = {"integration_cycles": integration_cycles, "integration_window": integration_window}
    return EelbrainBank(
        sample_rate, f_min, f_max, n, tstep=tstep, **window, location=location, trainable=trainable, engine=engine
    )
