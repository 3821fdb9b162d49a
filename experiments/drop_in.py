"""How well GammatoneSpectrogram stands in for mel: python -m experiments.drop_in [distance | presets | whisper]...

"whisper" needs the `bench` extra, and downloads openai/whisper-tiny unless --model names a folder that has it.
"""

import argparse
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import filterbank
from filterbank import GammatoneSpectrogram, presets

from . import measure, speech


def distance_db(audio: Tensor, **arguments: Any) -> float:
    """The mean difference from ``MelSpectrogram``, over its cells within 60 dB of each recording's loudest."""
    import torchaudio

    ours, theirs = (kind(**arguments)(audio) for kind in (GammatoneSpectrogram, torchaudio.transforms.MelSpectrogram))
    ours, theirs = (frames ** (2 / arguments.get("power", 2)) for frames in (ours, theirs))
    assert ours.shape == theirs.shape
    return float((10 * (ours / theirs).log10())[theirs > 1e-6 * theirs.amax((-2, -1), True)].abs().mean())


def distance() -> None:
    files = [filterbank.io.load_audio(path)[0] for path in speech.speech_files()]
    sounds = [filterbank.io.load_audio(path, 16000)[0] for path in sorted(speech.data_folder().glob("sounds/*.ogg"))]
    cases = [{"n_mels": count, "mel_scale": scale} for scale in ("htk", "slaney") for count in (40, 80, 128)]
    cases += [{"n_mels": 80, "n_fft": 1024, "hop_length": 256}, {"n_mels": 80, "power": 1.0}]
    rows = (
        [
            ", ".join(f"`{key}={value!r}`" for key, value in case.items()),
            *(f"{sum(distance_db(x, **case) for x in group) / len(group):.2f}" for group in (files, sounds)),
            int((GammatoneSpectrogram(**case).bank.gain == 0).sum()),
        ]
        for case in cases
    )
    measure.table("Mean distance from MelSpectrogram, dB", ["Arguments", "Speech", "ESC-10", "Empty triangles"], rows)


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


def preset_distances() -> None:
    paths = speech.speech_files(), sorted(speech.data_folder().glob("sounds/*.ogg"))
    groups = [list(map(filterbank.io.load_audio, group)) for group in paths]
    rows = (
        [f"`{name}`", *(f"{sum(preset_distance_db(name, *x) for x in group) / len(group):.2f}" for group in groups)]
        for name in PRESETS
    )
    measure.table("Mean distance from each preset's peer, dB", ["Preset", "Speech", "ESC-10"], rows)


def edits(a: Sequence[str], b: Sequence[str]) -> int:
    """The fewest words to change, add or drop."""
    row = list(range(len(b) + 1))
    for i, word in enumerate(a, 1):
        above, row = row, [i]
        for j, other in enumerate(b):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@torch.no_grad()
def whisper(name: str) -> None:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model, processor = WhisperForConditionalGeneration.from_pretrained(name), WhisperProcessor.from_pretrained(name)
    fronts = {engine: presets.whisper(engine=engine) for engine in ("auto", "fast")}
    changed, total = dict.fromkeys(fronts, 0), 0
    for path in speech.speech_files():
        audio = filterbank.io.load_audio(path)[0]
        padded = torch.nn.functional.pad(audio, (0, 480000 - len(audio)))
        own = processor(audio.numpy(), sampling_rate=16000, return_tensors="pt").input_features[0]
        features = torch.stack([own, *(front(padded) for front in fronts.values())])
        texts = processor.batch_decode(
            model.generate(features, language="en", task="transcribe"), skip_special_tokens=True
        )
        theirs, *ours = (
            "".join(c for c in text.lower().replace("-", " ") if c.isalnum() or c in " '").split() for text in texts
        )
        total += len(theirs)
        for engine, words in zip(fronts, ours, strict=True):
            changed[engine] += edits(theirs, words)
    rows = ([engine, f"{count} of {total}", f"{count / total:.1%}"] for engine, count in changed.items())
    measure.table(f"Words of {name} that differ, without case and punctuation", ["engine", "words", "share"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["distance", "presets", "whisper"])
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        {"distance": distance, "presets": preset_distances, "whisper": lambda: whisper(options.model)}[part]()
