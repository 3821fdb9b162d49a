"""The run folder: config, metrics, checkpoints, the best bank and a summary, all written by rank 0."""

import contextlib
import copy
import functools
import importlib.util
import itertools
import json
import math
import os
import re
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from ..bank import Gammatone
from ..bank.file import write_settings
from ..core import checks, documents
from ..core.files import together, write_text
from ..io.tables import write_table
from . import verdict
from .metrics import Metric
from .scoring import Entrant, Scores, gather


def new_folder(root: str | os.PathLike[str]) -> Path:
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


def skipped_files(trainer: Any) -> dict[str, str]:
    """The files that any rank has skipped, each with the reason."""
    return {name: why for part in gather(trainer.datamodule.skipped) for name, why in part.items()}


def skipped_line(skipped: dict[str, str]) -> str:
    return f"Skipped {len(skipped)} unreadable file{'s' * (len(skipped) > 1)}, named above.\n" if skipped else ""


def _change(key: str, before: dict[str, dict[str, float]], after: dict[str, dict[str, float]]) -> dict[str, Any]:
    """How after minus before is spread over the files that have both."""
    changes = [
        new[key] - before[name][key] for name, new in after.items() if key in new and key in before.get(name, ())
    ]
    return {
        "files": len(changes),
        "min": min(changes, default=None),
        "max": max(changes, default=None),
        "sd": statistics.stdev(changes) if len(changes) > 1 else None,
    }


Weights = dict[str, Tensor]


def _differ(module: nn.Module, weights: Weights) -> bool:
    now = module.state_dict()
    return now.keys() == weights.keys() and not all(torch.equal(now[name], weights[name]) for name in now)


@contextlib.contextmanager
def _holding(module: nn.Module, weights: Weights) -> Iterator[None]:
    """Inside this, the module has these weights in place of its own."""
    own = copy.deepcopy(module.state_dict())
    module.load_state_dict(weights)
    try:
        yield
    finally:
        module.load_state_dict(own)


class Run(Callback):
    """Keeps a fit's results in a new folder, and stops it early.

    Args:
        patience: Stop after this many validations without a new best; null never stops early.
        save_every_n_steps: Write last.ckpt this often, besides at the end of each epoch.
    """

    def __init__(self, patience: int | None = 8, save_every_n_steps: int = 1000) -> None:
        self.patience = None if patience is None else checks.whole("patience", patience)
        self.save_every_n_steps = checks.whole("save_every_n_steps", save_every_n_steps)
        self.config = ""  # YAML
        self.summary: dict[str, Any] = {}
        self.shown: dict[str, Metric] = {}  # "loss", and the task's own metrics
        self.verdict: list[str] = []
        self.remarks: list[str] = []
        self.folder: Path | None = None
        self.history: list[dict[str, float]] = []  # one row per validation
        self.before: dict[str, Any] = {}
        self.best: dict[str, Any] = {}
        self.stale = 0
        self.losses: list[float] = []
        self.stepped = False  # in this process
        # A callback that averages weights swaps them in for validation only, so those that were scored are kept.
        self._scored: Weights = {}
        self._to_save: Weights = {}

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("config", "history", "before", "best", "stale", "losses")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in state_dict.items() if key != "config"})

    def path(self, *names: str) -> Path:
        assert self.folder is not None
        return self.folder.joinpath(*names)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not self.before:  # Ahead of the folder, so that data which can't be scored leave nothing behind.
            pl_module.evaluate(self._validation_batches(trainer))
        self._open(trainer)
        if importlib.util.find_spec("tensorboard") is not None:
            trainer.loggers = [
                *trainer.loggers,
                TensorBoardLogger(self.path(), "", "tensorboard", default_hp_metric=False),
            ]
        if not self.before:
            self._record(trainer, pl_module)
            self.before = self.best
        with together():
            self._write_best(trainer)
            self._save(trainer, "last")
            if self.best["step"] == trainer.global_step:
                self._save(trainer, "best")
        self._write_metrics(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.losses.append(float(trainer.callback_metrics["train_loss"]))
        self.stepped = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx > 0 and trainer.global_step > 0 and trainer.global_step % self.save_every_n_steps == 0:
            self._save(trainer, "last")

    def on_validation_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, *_: Any) -> None:  # type: ignore[override]
        if batch_idx == 0:
            self._scored = copy.deepcopy(pl_module.state_dict())

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._to_save:
            checkpoint["state_dict"] = self._to_save

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and self.folder is not None:
            self._validated(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer, "last")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        unscored = self.history[-1]["step"] != trainer.global_step
        if unscored or _differ(pl_module, self._scored):  # A callback may end by putting its average in.
            self._scored = {}
            pl_module.evaluate(self._validation_batches(trainer))
            self._validated(trainer, pl_module)
        if unscored:
            self._save(trainer, "last")
        self._finish(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.folder is None and self.before:  # It had no step left, but may have stopped short of its report.
            self._open(trainer)
            self._write_best(trainer)
            self._write_metrics(trainer)
            self._finish(trainer, pl_module)

    def _open(self, trainer: Trainer) -> None:
        self.folder = trainer.strategy.broadcast(
            new_folder(trainer.default_root_dir) if trainer.is_global_zero else None
        )
        if trainer.is_global_zero:
            write_text(self.path("config.yaml"), self.config)

    def _finish(self, trainer: Trainer, pl_module: Any) -> None:
        data: Any = trainer.datamodule  # type: ignore[attr-defined]
        batches = functools.partial(self._validation_batches, trainer)
        entrants = {
            "start": Entrant(self.before["bank"], Scores(self.before["metrics"], self.before["files"]), True),
            "trained": Entrant(self.best["bank"], Scores(self.best["metrics"], self.best["files"]), True),
        } | pl_module.entrants(batches)
        sign = 1 if pl_module.higher_is_better else -1
        eligible = (name for name, entrant in entrants.items() if entrant.eligible)
        name = max(eligible, key=lambda name: sign * entrants[name].scores.metrics[pl_module.monitor])
        kept, compared, skipped = entrants[name], pl_module.compare(data, batches), skipped_files(trainer)
        with together():
            if kept.bank != self.best["bank"]:
                with _holding(pl_module.bank, Gammatone.from_arguments(kept.bank).state_dict()):
                    weights = copy.deepcopy(pl_module.state_dict())
                self._save(trainer, "best", weights)
            if trainer.is_global_zero:
                write_settings(kept.bank | pl_module.bank_notes, self.path("bank.json"))
                if "control" in entrants:
                    write_settings(entrants["control"].bank | pl_module.bank_notes, self.path("control.json"))
        if not trainer.is_global_zero:
            return
        summary: dict[str, Any] = {"kept": name, "steps": trainer.global_step, "best_step": self.best["step"]}
        summary["validation"] = "cross-validation" if data.uses_all else "held-out"
        columns = {"before" if key == "start" else key: entrant.scores for key, entrant in entrants.items()}
        columns["after"] = kept.scores
        for key in kept.scores.metrics:
            summary |= {f"{key}_{when}": scores.metrics.get(key) for when, scores in columns.items()}
        keys = (key.removeprefix("val_") for key in kept.scores.metrics)
        self.shown = {key: metric for key in keys if not (metric := pl_module.metric(key)).of_data}
        for key in self.shown:
            summary[f"val_{key}_change"] = _change(key, self.before["files"], kept.scores.files)
        summary |= compared | {"stopped_early": self._exhausted(), "skipped": skipped}
        summary |= {f"val_files_{when}": scores.files for when, scores in columns.items()}
        self.summary, self.remarks = summary, pl_module.remarks(summary)
        self.verdict = verdict.sentences(summary, pl_module)
        if not self.stepped:
            limit = pl_module.length_flag if trainer.should_stop else "--trainer.max_epochs or --trainer.max_steps"
            self.remarks.insert(0, f"The run had already taken its last step; raise {limit} to go on.")
        with together():
            write_text(self.path("summary.json"), json.dumps(summary, indent=2) + "\n")
            self._write_report(trainer, pl_module, Gammatone.from_arguments(kept.bank))

    def _write_report(self, trainer: Any, task: Any, best: Gammatone) -> None:
        from .report import Example, Outcome, run_html

        items, example = trainer.datamodule.items("val", best), None
        held_out = [item for item in items.spread(8) if item.audio.any()]
        if held_out := held_out or [item for item in items.spread(64) if item.audio.any()]:
            example = Example(held_out[0].name, held_out[0].audio, *task.explain(best, held_out[0]))
        outcome = Outcome(Gammatone.from_arguments(task.start), best, self.history, self.summary, self.shown, example)
        sections = task.sections(best, held_out, self.best.get("kept", {}))
        page = run_html(outcome, self.verdict, self.remarks, task.portrait(best, held_out), sections)
        write_text(self.path("report.html"), page)

    def closing_words(self) -> str:
        summary = self.summary
        if not summary:
            return "Nothing was trained: the run has already reached --trainer.max_epochs or --trainer.max_steps."
        lines = [f"Stopped early: no new best in {self.patience} validations."] if summary["stopped_early"] else []
        for key, metric in self.shown.items():
            if key != "loss" and summary[f"val_{key}_before"] is not None:
                before, after = (
                    verdict.shown(summary[f"val_{key}_{when}"], summary[f"val_files_{when}"], key, metric)
                    for when in ("before", "after")
                )
                step = f" (step {summary['best_step']})" * (summary["kept"] != "control")
                lines.append(f"Validation {metric.label}: {before} before, {after} after{step}.")
                right_or_wrong = {file.get(key) for file in summary["val_files_after"].values()} <= {0, 1}
                if (change := summary[f"val_{key}_change"])["files"] > 1 and not right_or_wrong:
                    least, most = metric.show(change["min"]), metric.show(change["max"])
                    lines.append(f"Over the {change['files']} held-out files, the change runs from {least} to {most}.")
        lines += [" ".join(self.verdict), *self.remarks]
        return "\n".join(
            [*lines, f"{skipped_line(summary['skipped'])}Results are in {self.folder}; open report.html there."]
        )

    def _exhausted(self) -> bool:
        return self.patience is not None and self.stale >= self.patience

    def _validation_batches(self, trainer: Any) -> Any:
        loader, limit = trainer.datamodule.val_dataloader(), trainer.limit_val_batches
        count = limit if isinstance(limit, int) else int(limit * len(loader))
        return itertools.islice(loader, count or len(loader))

    def _validated(self, trainer: Trainer, task: Any) -> None:
        scored = self._scored if _differ(task, self._scored) else None
        with _holding(task, scored) if scored else contextlib.nullcontext():
            is_best = self._record(trainer, task)
        if is_best:
            with together():
                self._write_best(trainer)
                self._save(trainer, "best", scored)
        self._write_metrics(trainer)
        trainer.should_stop = trainer.should_stop or self._exhausted()

    def _record(self, trainer: Any, task: Any) -> bool:
        """Note the task's latest validation, and say whether it is the best so far."""
        score = task.metrics[task.monitor]
        if not math.isfinite(score):
            names = [name for name, metrics in task.per_file.items() if not all(map(math.isfinite, metrics.values()))]
            raise FloatingPointError(
                f"{task.monitor} is not finite at step {trainer.global_step}, on {', '.join(names[:8])}; "
                "check those files, or lower the learning rate"
            )
        row = {"epoch": trainer.current_epoch, "step": trainer.global_step, **task.metrics}
        self.history.append(row | ({"train_loss": sum(self.losses) / len(self.losses)} if self.losses else {}))
        self.losses = []
        sign = 1 if task.higher_is_better else -1
        chooses = not trainer.datamodule.uses_all  # Scores on training files can't show overfitting, so the last stays.
        if chooses and self.best and sign * score <= sign * self.best["metrics"][task.monitor]:
            self.stale += 1
            return False
        self.best = {"step": trainer.global_step, "metrics": task.metrics, "files": task.per_file, "kept": task.keep()}
        self.best["bank"], self.stale = task.bank.arguments(), 0
        return True

    def _write_best(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            with together():
                write_settings(
                    self.best["bank"] | trainer.lightning_module.bank_notes,  # type: ignore[operator]
                    self.path("bank.json"),
                )
                for name, document in self.best.get("kept", {}).items():
                    if name.endswith(".json"):
                        documents.write(self.path(os.path.basename(name)), document)

    def _write_metrics(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            columns = ["epoch", "step", "train_loss", *self.before["metrics"]]
            try:
                write_table(
                    self.path("metrics.csv"), columns, ([row.get(c, "") for c in columns] for row in self.history)
                )
            except PermissionError as error:
                warnings.warn(f"{error}. If it is open elsewhere, close it, and it will catch up.", stacklevel=2)

    def _save(self, trainer: Trainer, name: str, weights: Weights | None = None) -> None:
        """``weights`` stand in for the task's own, so that best.ckpt agrees with bank.json."""
        self._to_save = weights or {}
        try:
            trainer.save_checkpoint(self.path("checkpoints", f"{name}.ckpt"), weights_only=False)
        finally:
            self._to_save = {}
