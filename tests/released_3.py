"""What the third release stored. `python tests/released_3.py FOLDER`, run on commit c74a12c, made the stored files."""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from helpers import ROOT, fit
from released import bank, sweep
from released_2 import chirps, gains
from torch import nn

import filterbank as fb
from filterbank import presets
from filterbank.cli import main

SPEECH = ROOT / "data/speech/synthetic-0.flac"
EVENTS = [
    *("--data", "SyntheticEvents", "--data.n_train", 32, "--data.n_val", 4, "--data.batch_size", 8),
    *("--data.hidden", "{gain: [3.3, -0.3, 1.1], order: [4.4, 3.7, 4.1], center_freq: [303, 1490, 3710]}"),
    *("--model.sample_rate", 8000, "--model.center_freq", "[300, 1500, 3700]", "--model.gain", "[3, -0.2, 1]"),
]
METHODS = ("gradient", "newton")


def layers():
    return nn.ModuleDict(
        {
            "aligned": fb.Cochleagram(bank(), hop_length=40, win_length=100, center=True, align=True),
            "chirps": fb.Cochleagram(chirps(), hop_length=40, compression="db"),
            "full": fb.Analysis(bank(norm="none", gain=[1e12, -3e9, 0, 1e-9, 1e14, 1e15]), mode="full", stride=4),
            "outgrown": fb.Cochleagram(bank(), compression=None),
            "given": fb.Analysis(bank(kernel_size=64, phase=1e5), stride=4),
            "equalizer": fb.Equalizer(bank(), hop_length=40, delay=30),
            "mel": fb.GammatoneSpectrogram(8000, 100, n_mels=6, f_min=300, trainable=True),
            "whisper": presets.whisper(6, trainable=True),
            "pcen": fb.PCEN(6, smoothing=1.0, alpha=0.1, delta=1.0, root=0.1),
            "loss": fb.CochleagramLoss(bank()),
        }
    )


class Config(transformers.PretrainedConfig):
    model_type = "stored"


class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.layers = layers()
        self.post_init()


def run(layers):
    x = sweep()
    given = {"equalizer": (x, gains(10)), "pcen": (sweep(240).view(6, 40) ** 2,), "loss": (x, x.flip(0))}
    return {name: layer(*given.get(name, (x,))) for name, layer in layers.items()}


def adam(layers):
    return torch.optim.Adam([*layers["aligned"].parameters(), *layers["mel"].parameters()], 0.01, eps=1e-4)


def train(layers, optimizer):
    """A few steps of a user's own loop."""
    for _ in range(4):
        optimizer.zero_grad()
        (layers["aligned"](sweep()).square().sum() + layers["mel"](sweep()).log1p().sum()).backward()
        optimizer.step()
    optimizer.zero_grad()


def features(source, flag, out):
    return ["features", str(SPEECH), flag, str(source), "--out", str(out)]


def sources(folder):
    """For each stored folder of features, the file that it was made through and that file's flag."""
    return {
        "bank": (folder / "bank.json", "--bank"),
        "layer": (folder / "aligned.json", "--front_end"),
        "mel": (folder / "mel.json", "--front_end"),
        "classifier": (folder.parent / "classify-2.ckpt", "--front_end"),
    }


if __name__ == "__main__":
    folder, model, scratch = Path(sys.argv[1]), Model(Config()), Path("runs")
    trained, optimizer = model.layers, adam(model.layers)
    with torch.no_grad():
        for leaf in trained.parameters():
            leaf += torch.linspace(-0.1, 0.2, 6)
        trained["outgrown"].bank.raw_bandwidth -= 1.8
    train(trained, optimizer)
    with torch.no_grad():
        stored = {"state": trained.state_dict(), "optimizer": optimizer.state_dict(), "results": run(trained)}
    model.save_pretrained(folder / "pretrained")
    torch.save({"layers": trained, "optimizer": optimizer}, folder / "module.pt")
    torch.save(stored, folder / "state.pt")
    for name in ("aligned", "outgrown", "mel"):
        trained[name].save(folder / f"{name}.json")
    trained["chirps"].bank.save(folder / "bank.json")
    train(trained, optimizer)
    with torch.no_grad():
        torch.save({name: run(trained)[name] for name in ("aligned", "mel")}, folder / "resumed.pt")
    for method in METHODS:
        first = fit(scratch, *EVENTS, "--model.method", method, "--trainer.max_epochs", 1)
        shutil.copy(first / "checkpoints/last.ckpt", folder / f"{method}.ckpt")
        resumed = fit(scratch, "--ckpt_path", folder / f"{method}.ckpt", "--trainer.max_epochs", 2)
        shutil.copy(resumed / "bank.json", folder / f"{method}-resumed.json")
    for name, (source, flag) in sources(folder).items():
        assert main(features(source, flag, folder / f"features-{name}")) == 0
