"""The front ends that ours stand in for, and the distance from them."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from filterbank import GammatoneSpectrogram, presets


def distance_db(audio: Tensor, **arguments: Any) -> float:
    """The mean difference from ``MelSpectrogram``, over its cells within 60 dB of each recording's loudest."""
    import torchaudio

    ours, theirs = (kind(**arguments)(audio) for kind in (GammatoneSpectrogram, torchaudio.transforms.MelSpectrogram))
    ours, theirs = (frames ** (2 / arguments.get("power", 2)) for frames in (ours, theirs))
    assert ours.shape == theirs.shape
    return float((10 * (ours / theirs).log10())[theirs > 1e-6 * theirs.amax((-2, -1), True)].abs().mean())


def whisper_peer(audio: Tensor) -> Tensor:
    """Whisper's own features, without its padding to 30 s."""
    from transformers import WhisperFeatureExtractor

    found = WhisperFeatureExtractor()(audio.numpy(), sampling_rate=16000, padding="longest", return_tensors="pt")
    return found.input_features[0]


def _kaldi_peer(audio: Tensor, **options: Any) -> Tensor:
    import torchaudio

    return torchaudio.compliance.kaldi.fbank(audio[None], **options)


def _librosa_peer(audio: Tensor, **options: Any) -> Tensor:
    import librosa

    return torch.from_numpy(librosa.feature.melspectrogram(y=audio.numpy(), **options))


# For each case: the preset, its peer, their options, and how their output becomes dB.
PRESETS: dict[str, tuple[Any, Any, dict[str, Any], Any]] = {
    "whisper()": (presets.whisper, whisper_peer, {}, lambda x: 40 * x),
    "kaldi()": (presets.kaldi, _kaldi_peer, {}, lambda x: 10 / math.log(10) * x),
    "kaldi(num_mel_bins=80)": (presets.kaldi, _kaldi_peer, {"num_mel_bins": 80}, lambda x: 10 / math.log(10) * x),
    "librosa()": (presets.librosa, _librosa_peer, {}, lambda x: 10 * x.log10()),
    "librosa(16000, n_fft=512, hop_length=160, n_mels=64)": (
        presets.librosa,
        _librosa_peer,
        {"sr": 16000, "n_fft": 512, "hop_length": 160, "n_mels": 64},
        lambda x: 10 * x.log10(),
    ),
}


def preset_distance_db(name: str, audio: Tensor, rate: int = 16000) -> float:
    """As :func:`distance_db`. The audio is first resampled to the preset's rate."""
    import torchaudio

    layer, (_, peer, options, to_db) = _preset(name), PRESETS[name]
    audio = torchaudio.functional.resample(audio, rate, layer.bank.sample_rate)
    ours, theirs = to_db(layer(audio)), to_db(peer(audio, **options))
    assert ours.shape == theirs.shape
    return float((ours - theirs)[theirs > theirs.max() - 60].abs().mean())


@functools.cache
def _preset(name: str) -> Any:
    return PRESETS[name][0](**PRESETS[name][2])
