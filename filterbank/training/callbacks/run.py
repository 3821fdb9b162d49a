"""What the callbacks of one fit share: its folder, and its record so far."""

import contextlib
import copy
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor, nn

from ...core import checks
from ..data import Batch
from ..scoring import gather
from . import Onlooker

Weights = dict[str, Tensor]


class Run:
    """Keeps a fit's results in a new folder, and stops it early.

    Args:
        patience: Stop after this many validations without a new best; null never stops early.
        save_every_n_steps: Write last.ckpt this often, besides at the end of each epoch.
    """

    def __init__(self, patience: int | None = 8, save_every_n_steps: int = 1000) -> None:
        self.patience = None if patience is None else checks.whole("patience", patience)
        self.save_every_n_steps = checks.whole("save_every_n_steps", save_every_n_steps)
        self.config = ""  # YAML
        self.folder: Path | None = None
        self.history: list[dict[str, float]] = []  # one row per validation
        self.before: dict[str, Any] = {}  # the first validation, with its bank
        self.best: dict[str, Any] = {}
        self.stale = 0  # validations since then
        self.losses: list[float] = []  # since the last validation
        self.best_weights: Weights | None = None  # those that were scored then, if they were not the task's own
        self.stand_in: Weights | None = None  # for the task's weights, in the checkpoint that is being written
        self.closing_words = (
            "Nothing was trained: the run has already reached --trainer.max_epochs or --trainer.max_steps."
        )

    @property
    def exhausted(self) -> bool:
        return self.patience is not None and self.stale >= self.patience

    def path(self, *names: str) -> Path:
        assert self.folder is not None
        return self.folder.joinpath(*names)

    def save(self, trainer: Trainer, name: str, weights: Weights | None = None) -> None:
        """Write a checkpoint. ``weights`` stand in for the task's own, so that best.ckpt agrees with bank.json."""
        self.stand_in = weights
        try:
            trainer.save_checkpoint(self.path("checkpoints", f"{name}.ckpt"), weights_only=False)
        finally:
            self.stand_in = None


class OfRun(Onlooker):
    """A callback that does one job for a run. It may ``update`` whenever the record may have changed."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def update(self, trainer: Trainer, task: Any) -> None:
        pass

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.update(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and self.run.folder is not None:
            self.update(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.update(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.run.before:  # A resumed run with no step left sees no other hook, and may lack its report.
            self.update(trainer, pl_module)


def _new_folder(root: str | os.PathLike[str]) -> Path:
    """Make the next ``run-NNN`` under ``root``. Creating it is the test, so runs that start together cannot clash."""
    try:
        Path(root).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise type(error)(f"can't keep runs in {root}: {error.strerror}; set --trainer.default_root_dir") from None
    taken = [int(match[1]) for name in os.listdir(root) if (match := re.fullmatch(r"run-(\d+)", name))]
    number = max(taken, default=0)
    while True:
        number += 1
        try:
            (folder := Path(root) / f"run-{number:03d}").mkdir()
        except FileExistsError:
            continue
        return folder


def new_folder(trainer: Trainer) -> Path:
    """The first rank makes it, and all get its path."""
    return trainer.strategy.broadcast(_new_folder(trainer.default_root_dir) if trainer.is_global_zero else Path())


def skipped_files(trainer: Any) -> dict[str, str]:
    """The files that any rank has skipped, each with the reason."""
    return {name: why for part in gather(trainer.datamodule.skipped) for name, why in part.items()}


def validation_batches(trainer: Any) -> Iterator[Batch]:
    loader, limit = trainer.datamodule.val_dataloader(), trainer.limit_val_batches
    count = limit if isinstance(limit, int) else int(limit * len(loader))
    return itertools.islice(loader, count or len(loader))


@contextlib.contextmanager
def holding(module: nn.Module, weights: Weights) -> Iterator[None]:
    """Inside this, the module has these weights in place of its own."""
    own = copy.deepcopy(module.state_dict())
    module.load_state_dict(weights)
    try:
        yield
    finally:
        module.load_state_dict(own)
