"""What ``validate``, ``test`` and ``predict`` leave behind."""

import json
import os
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from ..io.audio import save_audio
from ..io.files import write_text
from ..io.tables import write_table
from .run import new_folder, skipped_files, skipped_line
from .task import gather


class Results(Callback):
    """Writes scores or predictions, file by file, into a new run folder."""

    def __init__(self) -> None:
        self.folder = Path()
        self.labels: list[tuple[str, str, float]] = []

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._open(trainer)
        if trainer.is_global_zero:
            columns = list(dict.fromkeys(key for metrics in pl_module.per_file.values() for key in metrics))
            rows = ([name, *(metrics.get(key, "") for key in columns)] for name, metrics in pl_module.per_file.items())
            write_table(self.folder / "files.csv", ["file", *columns], rows)
            summary = {"sample_rate": pl_module.bank.sample_rate, **pl_module.metrics}
            write_text(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
        self._close(trainer)

    on_test_end = on_validation_end

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._open(trainer)

    def on_predict_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        name = batch.names[0]
        if not batch.counted[0]:
            return
        if hasattr(pl_module, "classes"):
            self.labels.append((name, pl_module.classes[int(outputs.argmax())], float(outputs.max())))
            return
        root = getattr(trainer.datamodule, "path", "")
        relative = os.path.relpath(name, root) if os.path.isdir(root) else os.path.basename(name)
        # The old suffix stays, or a.flac and a.wav would meet.
        save_audio(self.folder / "predictions" / f"{relative}.wav", outputs, pl_module.bank.sample_rate)

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        rows = sorted(row for part in gather(self.labels) for row in part)
        if rows and trainer.is_global_zero:
            write_table(self.folder / "predictions.csv", ["file", "label", "probability"], rows)
        self._close(trainer)

    def _open(self, trainer: Trainer) -> None:
        self.folder = trainer.strategy.broadcast(
            new_folder(trainer.default_root_dir) if trainer.is_global_zero else Path()
        )

    def _close(self, trainer: Trainer) -> None:
        skipped = skipped_files(trainer)
        if trainer.is_global_zero:
            print(f"\n{skipped_line(skipped)}Results are in {self.folder}")
