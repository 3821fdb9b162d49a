"""What the experiments on classification share: a mel front end, one training run, and a file of results."""

import argparse
import functools
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from filterbank import PCEN
from filterbank.training import Classify, LabelledFolder
from filterbank.training.data import labelled


class Mel(nn.Module):
    """The hop and window of the task's cochleagram, at about its level."""

    def __init__(self, task: Classify, f_min: float, f_max: float | None, pcen: bool) -> None:
        import torchaudio

        super().__init__()
        rate, bands, win = task.bank.sample_rate, task.bank.n_filters, task.front_end.win_length
        self.hop_length, self.scale = task.front_end.hop_length, (2 / win) ** 2
        self.mel = torchaudio.transforms.MelSpectrogram(
            rate, 1 << win.bit_length(), win, self.hop_length, f_min, f_max, n_mels=bands, pad_mode="constant"
        )
        self.pcen = PCEN(bands) if pcen else None

    def forward(self, audio: Tensor, lengths: Tensor) -> Tensor:
        energy = self.mel(audio) * self.scale
        return torch.log(energy + 1e-10) if self.pcen is None else self.pcen(energy)


def train(task: Classify, data: LabelledFolder, config: dict[str, Any]) -> Trainer:
    """With the optimiser, schedule and epochs of a config. No validation has a say in it."""
    task.make_optimizer = functools.partial(torch.optim.AdamW, **config["optimizer"]["init_args"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR
    task.make_scheduler = functools.partial(schedule, **config["lr_scheduler"]["init_args"])
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(accelerator="cpu", limit_val_batches=0, **quiet, **config["trainer"])
    trainer.fit(task, data)
    return trainer


def main(plan: Sequence[dict], run: Callable[..., dict], summarise: Callable[[list[dict]], None], about: str) -> None:
    """Each run of the plan adds a line to a file, and runs found there are not repeated."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("results", type=Path)
    parser.add_argument("--share", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="take every Nth run")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    whole = functools.cache(lambda path, rate, read=labelled.read_segment: read(path, rate, 0, 60 * rate))
    labelled.read_segment = lambda path, rate, start, count: whole(path, rate)[
        start : start + count
    ]  # The sets are small.
    options.results.touch()

    def finished() -> list[dict]:
        return [json.loads(line) for line in options.results.read_text().splitlines()]

    for case in plan[options.share[0] :: options.share[1]]:
        if not any(case.items() <= found.items() for found in finished()):
            line = json.dumps(case | run(**case))
            with options.results.open("a") as file:
                print(line, file=file)
    if len(finished()) == len(plan):
        summarise(finished())
