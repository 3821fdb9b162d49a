"""The formats of exact time. `python tests/released_4_times.py FOLDER`, run on 0.2.0, made the stored files."""

import shutil
import sys
from pathlib import Path

import torch
from helpers import ROOT, fit, uneven_bank
from released import sweep

import filterbank as fb
from filterbank.cli import main
from filterbank.io.audio import save_audio


def layers():
    return torch.nn.ModuleDict(
        {
            "timed": fb.Cochleagram(uneven_bank(), frame_rate=128, align=True),
            "eelbrain": fb.presets.eelbrain(8000, 200, 3000, 4, tstep=0.01),
            "onsets": fb.Onsets(3, frame_rate=500),
        }
    )


def envelopes(out):
    return ["envelopes", str(ROOT / "data/speech/synthetic-0.flac"), "--frame_rate", "29.97", "--out", str(out)]


if __name__ == "__main__":
    folder, model = Path(sys.argv[1]), layers()
    with torch.no_grad():
        outputs = {name: layer(sweep()[..., :600]) for name, layer in model.items()}
    torch.save({"model": model, "state": model.state_dict(), "outputs": outputs}, folder / "times.pt")
    for name, layer in model.items():
        layer.save(folder / f"{name}.json")
    main(envelopes(folder / "envelopes"))
    for index in range(8):
        audio = torch.sin(torch.arange(4000.0) * (0.3 + index % 2)) + 0.1 * torch.randn(4000)
        save_audio(f"tones/{'ab'[index % 2]}/{index}.wav", 0.3 * audio, 8000)
    flags = "--model", "Classify", "--data", "LabelledFolder", "--data.path", "tones", "--model.n_filters", 3
    shutil.copy(fit("runs", *flags, "--trainer.max_epochs", 1) / "checkpoints/best.ckpt", folder / "classify.ckpt")
