"""What ``validate``, ``test`` and ``predict`` leave behind."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from ...core.files import atomic, together, write_text
from ...io.tables import write_table
from ..report import words
from ..scoring import gather
from ..windows import Window
from .run import new_folder, skipped_files


class Results(Callback):
    """Writes scores or predictions, file by file, into a new run folder."""

    def __init__(self) -> None:
        self.folder = Path()
        self.closing_words: list[str] = []  # Printed once the progress bar has closed, which would write over them.
        self.rows: dict[str, dict[str, object]] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.folder = new_folder(trainer)
        if trainer.is_global_zero:
            summary = {"sample_rate": pl_module.bank.sample_rate, **pl_module.metrics}
            with together():
                _write_by_file(self.folder / "files.csv", pl_module.per_file)
                write_text(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
            for name in pl_module.metrics:
                if (key := name.partition("_")[2]) != "loss" and not (metric := pl_module.metric(key)).of_data:
                    shown = words.mean([file[key] for file in pl_module.per_file.values() if key in file], metric)
                    self.closing_words.append(f"Mean {metric.label}: {shown}")
            count = len(pl_module.per_file)
            self.closing_words.append(f"That is over {count} file{'s' * (count != 1)}{pl_module.scored_under}.")
        self._close(trainer)

    on_test_end = on_validation_end

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.folder = new_folder(trainer)

    def on_predict_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        if batch.counted[0] and batch.names[0] not in trainer.datamodule.skipped:
            # The old suffix stays, or a.flac and a.wav would meet.
            place = self.folder / "predictions" / trainer.datamodule.short_name(batch.names[0])
            if columns := pl_module.write_prediction(outputs, place):
                self.rows[batch.names[0]] = columns

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        rows = {name: columns for part in gather(self.rows) for name, columns in part.items()}
        if rows and trainer.is_global_zero:
            _write_by_file(self.folder / "predictions.csv", rows)
        self._close(trainer)

    def _close(self, trainer: Trainer) -> None:
        skipped = skipped_files(trainer)
        if trainer.is_global_zero:
            self.closing_words.append(f"{words.skipped_line(skipped)}Results are in {self.folder}")


class Windows(Callback):
    """Adds a classifier's windows.csv and windows.png to those results. It goes before them."""

    def __init__(self, results: Results) -> None:
        self.results, self.files = results, dict[str, list[Window]]()

    def on_predict_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        if heard := getattr(pl_module, "heard", None):
            self.files[batch.names[0]] = heard

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        files = dict(sorted(item for part in gather(self.files) for item in part.items()))
        if not files or not trainer.is_global_zero:
            return
        from ...drawing.timeline import timeline

        classes, header, rows, spans = pl_module.classes, ["file", "start", "end", "label"], [], {}
        prefix = "p_" * any(name in header for name in classes)
        for name, heard in files.items():
            labels = [classes[chances.index(max(chances))] if chances else "" for *_, chances in heard]
            own = [(w.start, w.end, label) for w, label in zip(heard, labels, strict=True)]
            spans[trainer.datamodule.short_name(name)] = own
            rows += [
                [name, *span, *(w.probabilities or [""] * len(classes))] for span, w in zip(own, heard, strict=True)
            ]
        with together():
            write_table(self.results.folder / "windows.csv", header + [prefix + name for name in classes], rows)
            with atomic(self.results.folder / "windows.png") as draft:
                timeline(spans).savefig(draft, dpi=120)


def _write_by_file(path: Path, rows: Mapping[str, Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(key for row in rows.values() for key in row))
    write_table(path, ["file", *columns], ([name, *(rows[name].get(c, "") for c in columns)] for name in sorted(rows)))
