"""Fitting by the Gauss-Newton learner, which has no optimiser and no backward pass."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...algorithms.learning import PIECE
from ...algorithms.newton import Learner
from ...backends.choice import has_kernels
from ...bank import Gammatone
from ...core.events import Events
from ..checkpoints import KEY
from ..control import Control
from ..data import AudioFolder, BankData, Batch
from ..scoring import gather
from .gradient import WithoutOptimizer

_HOOKS = ("forward", "assess", "training_step", "configure_optimizers", "_loss")


class ByNewton(WithoutOptimizer):
    name, repeatable, on_cpu = "newton", True, True

    def __init__(self, task: Any, data: BankData | None) -> None:
        super().__init__(task, data)
        files = len(data.split("train")) if isinstance(data, AudioFolder) else 100
        self.learner = Learner(task.bank, task.steps, data is not None and data.has_events(), files, gather)

    @classmethod
    def obstacles(cls, task: Any, base: type, clipping: float | None) -> dict[str, object]:
        return super().obstacles(task, base, clipping) | {
            "a loss other than si_sdr or p_norm with p=2": task.loss != "si_sdr"
            and (task.loss, task.p) != ("p_norm", 2),
            "samples_per_period": task.bank.samples_per_period,
            "a subclass that changes what is trained": task.needs_checkpoint
            or any(getattr(type(task), hook) is not getattr(base, hook) for hook in _HOOKS),
        }

    @staticmethod
    def longest(has_events: bool) -> int | None:
        return None if has_events else PIECE

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self.learner.taken >= self.learner.steps

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """Pursuit gets all the threads."""
        if self.learner.has_events or not has_kernels():
            return super().running()
        from ...backends.cpu.runtime import kernels_only

        return kernels_only()

    @torch.no_grad()
    def loss(self, batch: Batch) -> Tensor:
        """Hand the batch to the learner. The loss is only shown."""
        task, segments, pairs = self.task, [], []
        if not self.learner.taken:
            task.plan.start_from(task.plan.control, task.bank, task.start)
        made = task.synthesis(batch.events, length=batch.audio.size(1)) if any(batch.has_events) else None
        for index in np.flatnonzero(batch.counted):
            audio = batch.audio[index, : batch.lengths[index]]
            if made is not None and batch.has_events[index]:
                self.learner.note(audio, Events(*(part[index] for part in batch.events)))
                pairs.append((made[index, : len(audio)], audio))
            else:
                segments.append(audio)
        pairs += self.learner.code(segments, task.events_per_second) if segments else []
        return sum(float(task.item_loss(*pair)) for pair in pairs) / max(len(pairs), 1) * batch.weight.sum()

    def backward(self, backpropagate: Callable[[], None]) -> None:
        pass

    def move(self) -> None:
        self.learner.step()

    def state_dict(self) -> dict[str, Any]:
        return {"learner": self.learner.state_dict()}

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Version 2 of checkpoints has the learner's state in the place of an optimiser's."""
        stored = checkpoint[KEY].get("learner") or checkpoint["optimizer_states"][0]["param_groups"][0]
        self.learner.load_state_dict(stored)

    def trial(self, items: Any, control: Control | None, data: BankData) -> Gammatone:
        """The bank that this fit would have given on these items and with this control, in one process."""
        task, random = self.task, np.random.default_rng(data.seed)
        bank = Gammatone.from_arguments(task.start | ({"kernel_size": None} if task.bank.length.automatic else {}))
        task.plan.start_from(control, bank, task.start)
        learner = Learner(bank, task.steps, False, len(items.recordings))
        for step in range(min(task.trainer.global_step, task.steps)):
            drawn = random.choice(len(items), data.batch_size * task.trainer.world_size)
            found = (items[int(index), data.seed + step, 1.0] for index in drawn)
            if segments := [item.audio for item in found if not item.problem]:
                learner.code(segments, task.events_per_second)
                learner.step()
        return bank
