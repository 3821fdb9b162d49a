"""Four front ends under one network on spoken digits, leaving one speaker out.

python -m experiments.studies.digits RESULTS

Each of the 72 runs adds a line to the file RESULTS, and runs found there are not repeated. The settings are those of
digits.yaml. The model after the last epoch is scored, so the held-out speaker has no say in anything.
"""

import itertools
from pathlib import Path

import numpy as np
import yaml
from lightning.pytorch import seed_everything

from filterbank import Gammatone
from filterbank.core import scales
from filterbank.training import Classify, LabelledFolder

from ..shared import measure, speech
from . import classifiers

SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
FRONT_ENDS = ("log-mel", "mel with PCEN", "fixed bank", "trained bank")
CONFIG = yaml.safe_load((Path(__file__).parents[1] / "configs" / f"{Path(__file__).stem}.yaml").read_text())


def run(front_end: str, speaker: str, seed: int) -> dict[str, object]:
    seed_everything(seed, verbose=False)
    settings = CONFIG["model"]["init_args"] | ({} if front_end == "trained bank" else {"trainable": False})
    task = Classify(classes=list("0123456789"), **settings)
    if "mel" in front_end:
        task.front_end = classifiers.Mel(task, 60, 3800, "PCEN" in front_end)
    data = LabelledFolder(speech.data_folder() / "fsdd", test_pattern=f"_{speaker}_", **CONFIG["data"]["init_args"])
    accuracy = classifiers.train(task, data, CONFIG).test(task, data, verbose=False)[0]["test_accuracy"]
    start, bank = Gammatone.from_arguments(task.start), task.bank
    moves = [
        scales.hz_to_erb_rate(bank.center_freq) - scales.hz_to_erb_rate(start.center_freq),
        (bank.bandwidth / start.bandwidth).log2(),
        bank.order - start.order,
    ]
    moved = [move.abs().mean().item() for move in moves]
    return {"accuracy": accuracy, "moved": moved}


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
    cases = itertools.product(range(3), SPEAKERS, FRONT_ENDS)
    classifiers.main(
        [{"front_end": f, "speaker": who, "seed": seed} for seed, who, f in cases], run, summarise, __doc__
    )
