"""Four front ends under one network on spoken digits, leaving one speaker out: python -m experiments.digits RESULTS

Each of the 72 runs adds a line to the file RESULTS, and runs found there are not repeated. The settings are those of
digits.yaml. The model after the last epoch is scored, so the held-out speaker has no say in anything.
"""

import argparse
import functools
import itertools
import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
import yaml
from lightning.pytorch import Trainer, seed_everything
from torch import Tensor, nn

from filterbank import PCEN, Gammatone
from filterbank.core import scales
from filterbank.training import Classify, LabelledFolder, labelled

from . import measure

SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
FRONT_ENDS = ("log-mel", "mel with PCEN", "fixed bank", "trained bank")
CONFIG = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())


class Mel(nn.Module):
    """The same bands, hop and window as the cochleagram, at about the same level."""

    hop_length = 80

    def __init__(self, pcen: bool) -> None:
        import torchaudio

        super().__init__()
        self.mel = torchaudio.transforms.MelSpectrogram(8000, 256, 200, 80, 60, 3800, n_mels=40, pad_mode="constant")
        self.pcen = PCEN(40) if pcen else None

    def forward(self, audio: Tensor, lengths: Tensor) -> Tensor:
        energy = self.mel(audio) / 100**2
        return torch.log(energy + 1e-10) if self.pcen is None else self.pcen(energy)


def run(front_end: str, speaker: str, seed: int) -> dict[str, object]:
    seed_everything(seed, verbose=False)
    settings = CONFIG["model"]["init_args"] | ({} if front_end == "trained bank" else {"trainable": False})
    task = Classify(classes=list("0123456789"), **settings)
    if "mel" in front_end:
        task.front_end = Mel("PCEN" in front_end)
    task.make_optimizer = functools.partial(torch.optim.AdamW, **CONFIG["optimizer"]["init_args"])
    task.make_scheduler = functools.partial(
        torch.optim.lr_scheduler.CosineAnnealingLR, **CONFIG["lr_scheduler"]["init_args"]
    )
    path = os.path.join(os.environ["FILTERBANK_TEST_DATA"], "fsdd")
    data = LabelledFolder(path, test_pattern=f"_{speaker}_", **CONFIG["data"]["init_args"])
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(accelerator="cpu", limit_val_batches=0, **quiet, **CONFIG["trainer"])
    trainer.fit(task, data)
    accuracy = trainer.test(task, data, verbose=False)[0]["test_accuracy"]
    start, bank = Gammatone(**task.start), task.bank
    moves = [
        scales.hz_to_erb_rate(bank.center_freq) - scales.hz_to_erb_rate(start.center_freq),
        (bank.bandwidth / start.bandwidth).log2(),
        bank.order - start.order,
    ]
    moved = [move.abs().mean().item() for move in moves]
    return {"front_end": front_end, "speaker": speaker, "seed": seed, "accuracy": accuracy, "moved": moved}


def summarise(runs: list[dict]) -> None:
    score = {(r["front_end"], r["seed"], r["speaker"]): 100 * r["accuracy"] for r in runs}
    table = np.array([[[score[f, seed, s] for s in SPEAKERS] for seed in range(3)] for f in FRONT_ENDS])
    rows = []
    for name, grid in zip(FRONT_ENDS, table, strict=True):
        lead = (grid - table[0]).mean(0)
        spread = f"{grid.mean():.1f} ± {grid.mean(1).std(ddof=1):.1f}"
        rows.append(
            [name, spread, f"{lead.mean():+.1f} ± {lead.std(ddof=1) / 6**0.5:.1f}", *(f"{v:.1f}" for v in grid.mean(0))]
        )
    measure.table("Accuracy, %", ["", "mean ± s.d. of seeds", "lead on log-mel ± s.e. of speakers", *SPEAKERS], rows)
    moved = np.mean([r["moved"] for r in runs if r["front_end"] == "trained bank"], 0)
    print("\nMean movement: centres {:.2f} ERB, bandwidths {:.2f} octaves, orders {:.2f}".format(*moved))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--share", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="take every Nth run")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    labelled.read_segment = functools.cache(labelled.read_segment)  # The set is 40 MB, and is read 864 times.
    options.results.touch()

    def finished() -> list[dict]:
        return [json.loads(line) for line in options.results.read_text().splitlines()]

    plan = list(itertools.product(range(3), SPEAKERS, FRONT_ENDS))
    for seed, speaker, front_end in plan[options.share[0] :: options.share[1]]:
        if not any((r["front_end"], r["speaker"], r["seed"]) == (front_end, speaker, seed) for r in finished()):
            line = json.dumps(run(front_end, speaker, seed))
            with options.results.open("a") as file:
                print(line, file=file)
    if len(finished()) == len(plan):
        summarise(finished())
