"""The record of a fit's validations, which checkpoints keep."""

import contextlib
import copy
import math
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import nn

from .run import OfRun, Run, Weights, holding, validation_batches

_KEPT = ("history", "before", "best", "stale", "losses")


class History(OfRun):
    """Notes each validation in the run, and validates before the first step and after the last. It goes first."""

    state_key = "Run"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # A callback that averages weights swaps them in for validation only, so those that were scored are kept.
        self._scored: Weights = {}

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self.run, key) for key in ("config", *_KEPT)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self.run).update({key: state_dict[key] for key in _KEPT if key in state_dict})

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not self.run.before:
            self._scored = {}
            pl_module.evaluate(validation_batches(trainer))
            self.update(trainer, pl_module)
            self.run.before = self.run.best

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.run.losses.append(float(trainer.callback_metrics["train_loss"]))

    def on_validation_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, *_: Any) -> None:  # type: ignore[override]
        if batch_idx == 0:
            self._scored = copy.deepcopy(pl_module.state_dict())

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        unscored = self.run.history[-1]["step"] != trainer.global_step
        if unscored or _differ(pl_module, self._scored):  # A callback may end by putting its average in.
            self._scored = {}
            pl_module.evaluate(validation_batches(trainer))
            self.update(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        pass

    def update(self, trainer: Trainer, task: Any) -> None:
        run, score = self.run, task.metrics[task.monitor]
        if not math.isfinite(score):
            names = [name for name, metrics in task.per_file.items() if not all(map(math.isfinite, metrics.values()))]
            raise FloatingPointError(
                f"{task.monitor} is not finite at step {trainer.global_step}, on {', '.join(names[:8])}; "
                "check those files, or lower the learning rate"
            )
        row = {"epoch": trainer.current_epoch, "step": trainer.global_step, **task.metrics}
        run.history.append(row | ({"train_loss": sum(run.losses) / len(run.losses)} if run.losses else {}))
        run.losses, sign = [], 1 if task.higher_is_better else -1
        chooses = not task.plan.split.uses_all  # Scores on training files can't show overfitting, so the last stays.
        if chooses and run.best and sign * score <= sign * run.best["metrics"][task.monitor]:
            run.stale += 1
            return
        run.best_weights, run.stale = self._scored if _differ(task, self._scored) else None, 0
        with holding(task, run.best_weights) if run.best_weights else contextlib.nullcontext():
            scores = {"step": trainer.global_step, "metrics": task.metrics, "files": task.per_file}
            run.best = scores | {"kept": task.keep(), "bank": task.bank.arguments()}


class Patience(OfRun):
    """Ends a fit that has gone too long without a new best."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        pass  # A resumed run gets one more validation.

    def update(self, trainer: Trainer, task: Any) -> None:
        trainer.should_stop |= self.run.exhausted


def _differ(module: nn.Module, weights: Weights) -> bool:
    now = module.state_dict()
    return now.keys() == weights.keys() and not all(torch.equal(now[name], weights[name]) for name in now)
