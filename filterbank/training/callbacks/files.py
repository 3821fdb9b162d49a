"""The files that a fit keeps up to date as it goes. Rank 0 writes them."""

import importlib.util
import os
import warnings
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from ...bank.file import write_settings
from ...core import documents
from ...core.files import together, write_text
from ...io.tables import write_table
from .run import OfRun, new_folder


class Folder(OfRun):
    """Makes the folder and its config. That is after the first validation, so bad data leave nothing behind."""

    def update(self, trainer: Trainer, task: Any) -> None:
        if self.run.folder is None:
            self.run.folder = new_folder(trainer)
            if trainer.is_global_zero:
                write_text(self.run.path("config.yaml"), self.run.config)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.update(trainer, pl_module)
        if importlib.util.find_spec("tensorboard") is not None:
            board = TensorBoardLogger(self.run.path(), "", "tensorboard", default_hp_metric=False)
            trainer.loggers = [*trainer.loggers, board]


class Checkpoints(OfRun):
    """Writes last.ckpt; and best.ckpt, together with bank.json and the task's documents for that step."""

    _best: dict[str, Any] | None = None  # as last written
    _last: int | None = None  # the step of the last validation in last.ckpt

    def update(self, trainer: Trainer, task: Any) -> None:
        run = self.run
        if run.best is self._best:
            return
        with together():
            if trainer.is_global_zero:
                write_settings(run.best["bank"] | task.bank_notes, run.path("bank.json"))
                for name, document in run.best.get("kept", {}).items():
                    if name.endswith(".json"):
                        documents.write(run.path(os.path.basename(name)), document)
            if run.best["step"] == trainer.global_step and self._last is not None:
                run.save(trainer, "best", run.best_weights)
        self._best = run.best

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        with together():
            self._save_last(trainer)
            self.update(trainer, pl_module)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx > 0 and trainer.global_step > 0 and trainer.global_step % self.run.save_every_n_steps == 0:
            self._save_last(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.update(trainer, pl_module)
        if self._last != self.run.history[-1]["step"]:
            self._save_last(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self.run.stand_in:
            checkpoint["state_dict"] = self.run.stand_in

    def _save_last(self, trainer: Trainer) -> None:
        self.run.save(trainer, "last")
        self._last = int(self.run.history[-1]["step"])


class MetricsTable(OfRun):
    """Writes metrics.csv."""

    _rows = 0

    def update(self, trainer: Trainer, task: Any) -> None:
        run = self.run
        if trainer.is_global_zero and self._rows != len(run.history):
            columns = ["epoch", "step", "train_loss", *run.before["metrics"]]
            try:
                write_table(
                    run.path("metrics.csv"), columns, ([row.get(c, "") for c in columns] for row in run.history)
                )
                self._rows = len(run.history)
            except PermissionError as error:
                warnings.warn(f"{error}. If it is open elsewhere, close it, and it will catch up.", stacklevel=2)
