"""How well GammatoneSpectrogram stands in for mel.

python -m experiments.studies.drop_in [distance | presets | whisper]...

"whisper" needs the `bench` extra, and downloads openai/whisper-tiny unless --model names a folder that has it.
"""

import argparse
import warnings
from collections.abc import Sequence

import torch

import filterbank
from filterbank import GammatoneSpectrogram, presets

from ..shared import measure, speech
from ..shared.mel_peers import (
    PRESETS,
    distance_db,
    preset_distance_db,
)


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
