"""The two ways in which ``FitBank`` moves a bank, and the choice between them, which is made once for each run."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..algorithms.learning import PIECE
from ..algorithms.pursuit import constant_offset
from ..core.events import Events
from .data import Batch
from .newton import Newton
from .task import BankTask, default_optimizer

NAMES = ("auto", "newton", "gradient")
_HOOKS = ("forward", "assess", "training_step", "configure_optimizers", "_loss")


class ByGradient:
    """Backpropagation through the task's loss, and the optimiser that the user chose."""

    name, length_flag = "gradient", BankTask.length_flag
    samples_used: int | None = None
    finished = False

    def optimizer(self, task: Any) -> Any:
        return BankTask.configure_optimizers(task)

    def loss(self, task: Any, batch: Batch) -> Tensor:
        return BankTask.training_loss(task, batch)

    def after_backward(self, task: Any) -> None:
        """Or weight decay would move a gain that no known event has asked to. A ``GradScaler`` needs one gradient."""
        gain, scaled = task.bank.raw_gain, getattr(task.trainer.precision_plugin, "scaler", None) is not None
        if gain.grad is not None and not gain.grad.any() and not (scaled and task.bank.trainable == ("gain",)):
            gain.grad = None


class ByNewton:
    """Gauss-Newton steps, which need no learning rate and read no gradient."""

    name, length_flag = "newton", "--model.steps"

    def __init__(self, newton: Newton) -> None:
        self.newton = newton

    @property
    def samples_used(self) -> int | None:
        return None if self.newton.memory["has_events"] else PIECE

    @property
    def finished(self) -> bool:
        return self.newton.finished

    def optimizer(self, task: Any) -> Any:
        ByGradient().optimizer(task)  # That notes which quantities DDP keeps in step.
        return self.newton

    def loss(self, task: Any, batch: Batch) -> Tensor:
        segments, pairs = [], []
        with torch.no_grad():
            made = task.synthesis(batch.events, length=batch.audio.size(1)) if any(batch.has_events) else None
            for index in np.flatnonzero(batch.counted):
                audio = batch.audio[index, : batch.lengths[index]]
                if made is not None and batch.has_events[index]:
                    self.newton.note(audio, Events(*(part[index] for part in batch.events)))
                    pairs.append((made[index, : len(audio)], audio))
                else:
                    segments.append(audio - constant_offset(task.bank, audio))
            if segments:
                pairs += self.newton.code(segments, task.events_per_second / task.bank.sample_rate)
            loss = sum(float(task.item_loss(*pair)) for pair in pairs) / max(len(pairs), 1)
        # Lightning and DDP run backward whatever the optimiser, so they are given one that finds nothing.
        return loss * batch.weight.sum() + 0 * torch.stack(task.bank.leaves()).sum()

    def after_backward(self, task: Any) -> None:
        pass


def obstacle_to_newton(task: Any, base: type, clipping: float | None = None) -> str:
    """The first setting that only the gradient method can honour, if there is one. ``base`` is ``FitBank``."""
    obstacles = {
        "an optimiser": task.make_optimizer is not default_optimizer,
        "a learning-rate schedule": task.make_scheduler is not None,
        "learning_rates": task.learning_rates,
        "gradient clipping": clipping,
        "a loss other than si_sdr or p_norm with p=2": (task.loss, task.p) != ("p_norm", 2) and task.loss != "si_sdr",
        "samples_per_period": task.bank.samples_per_period,
        "a subclass that changes what is trained": task.needs_checkpoint
        or any(getattr(type(task), hook) is not getattr(base, hook) for hook in _HOOKS),
    }
    return next((name for name, present in obstacles.items() if present), "")


def choose(task: Any, base: type, trained_by: str | None) -> str:
    """The method's name, from the task's settings and from the method of any checkpoint that was loaded."""
    obstacle = obstacle_to_newton(task, base, task.trainer.gradient_clip_val)
    if task.method == "newton" and obstacle:
        raise ValueError(f'method "newton" can\'t be used with {obstacle}; leave one of the two out')
    name = task.method if task.method != "auto" else "gradient" if obstacle or trained_by == "gradient" else "newton"
    if task.trainer.ckpt_path and trained_by not in (None, name):
        raise ValueError(
            f'the checkpoint was trained by method "{trained_by}", and these settings ask for "{name}"; '
            "leave them out, or start a new run from that run's bank with --bank bank.json"
        )
    if name == "gradient" and task.steps != base.steps:  # type: ignore[attr-defined]
        warnings.warn('steps is for method "newton" alone; limit this run by --trainer.max_steps', stacklevel=2)
    return name
