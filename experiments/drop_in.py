"""How well GammatoneSpectrogram stands in for mel: python -m experiments.drop_in [distance | whisper]...

"whisper" needs the `bench` extra, and downloads openai/whisper-tiny unless --model names a folder that has it.
"""

import argparse
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import filterbank
from filterbank import GammatoneSpectrogram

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
    import torchaudio
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model, processor = WhisperForConditionalGeneration.from_pretrained(name), WhisperProcessor.from_pretrained(name)
    arguments = {"n_fft": 400, "hop_length": 160, "n_mels": 80, "norm": "slaney", "mel_scale": "slaney"}
    fronts = torchaudio.transforms.MelSpectrogram(**arguments), GammatoneSpectrogram(**arguments)
    changed = total = 0
    for path in speech.speech_files():
        audio = filterbank.io.load_audio(path)[0]
        padded = torch.nn.functional.pad(audio, (0, 480000 - len(audio)))
        logs = torch.stack([front(padded)[:, :-1] for front in fronts]).clamp(min=1e-10).log10()
        features = (logs.maximum(logs.amax((1, 2), True) - 8) + 4) / 4
        own = processor(audio.numpy(), sampling_rate=16000, return_tensors="pt").input_features[0]
        torch.testing.assert_close(features[0], own, atol=1e-3, rtol=0)  # Mel here is what the model was trained on.
        texts = processor.batch_decode(
            model.generate(features, language="en", task="transcribe"), skip_special_tokens=True
        )
        theirs, ours = (
            "".join(c for c in text.lower().replace("-", " ") if c.isalnum() or c in " '").split() for text in texts
        )
        changed, total = changed + edits(theirs, ours), total + len(theirs)
    print(f"\n{name}: {changed} of {total} words differ, or {changed / total:.1%}, with case and punctuation left out.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["distance", "whisper"])
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        {"distance": distance, "whisper": lambda: whisper(options.model)}[part]()
