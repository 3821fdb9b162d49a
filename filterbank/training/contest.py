"""Which bank a fit hands back: the trained one, the untrained control, or the one that it started from."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import callbacks

from ..algorithms.learning import PIECE
from ..algorithms.pursuit import constant_offset
from ..bank import Gammatone
from . import control
from .data import BankData, Batch, collate
from .folder import AudioFolder
from .newton import Newton, SpareThreads
from .run import Run
from .scoring import Entrant, Scores, mean_scores

_LAYOUT = ("f_min", "f_max", "center_freq", "bandwidth", "scale", "kernel_size", "chirp", "samples_per_period")
_MOVED = ("center_freq", "bandwidth")
_ONLOOKERS = (Run, SpareThreads, callbacks.Checkpoint, callbacks.ProgressBar, callbacks.ModelSummary, callbacks.Timer)


def can_cross_validate(trainer: Any) -> bool:
    """Only a ``Run`` asks for the trial fits, and they would not repeat what another callback does to the training."""
    present = trainer.callbacks
    return any(isinstance(each, Run) for each in present) and all(isinstance(each, _ONLOOKERS) for each in present)


class Contest:
    """A fit's control, and the scores of the banks that compete with the trained one."""

    def __init__(self, task: Any, data: BankData) -> None:
        self.task, self.data, self.control = task, data, None
        if not data.has_events() and task.bank.carrier:
            self.control = self._best_of_the_grid(data.items("train", task.bank))

    def start_from_control(self, bank: Gammatone, chosen: control.Control | None) -> None:
        """No small step takes a filter far, so the first is to the control's layout, unless the user has chosen one."""
        task = self.task
        untouched = all(bank.arguments()[name] == task.start[name] for name in _MOVED)
        laid_out = any(task.hparams.get(name) is not None for name in _LAYOUT if name != "chirp")
        if chosen and untouched and not laid_out and set(_MOVED) <= set(bank.trainable):
            bank.restart({name: chosen.bank.physical()[name] for name in _MOVED})

    def entrants(self, batches: Callable[[], Iterable[Batch]]) -> dict[str, Entrant]:
        """The control with its scores; and, where no file was held out, the trained bank's cross-validated scores."""
        if self.control is None:
            return {}
        task, found = self.task, {}
        if isinstance(self.data, AudioFolder) and self.data.uses_all:
            trained, scores = self._cross_validated(self.data)
            found["trained"] = Entrant(task.bank.arguments(), trained, True)
        else:
            scores = self._scores(self.control.bank, batches())
        settings = self.control.bank.arguments() | {"trainable": task.start["trainable"]}
        return found | {"control": Entrant(settings, scores, self._may_replace(settings))}

    def _may_replace(self, rival: dict[str, Any]) -> bool:
        """Not if the user laid the bank out, or froze a quantity in which the control differs from it."""
        task = self.task
        free = set(task.start["trainable"]) & set(task.bank.trainable)
        held = [name for name in Gammatone.quantities if name not in free]
        laid_out = task.needs_checkpoint or any(task.hparams.get(name) is not None for name in _LAYOUT)
        return not laid_out and all(np.allclose(rival[name], task.start[name]) for name in held)

    def _best_of_the_grid(self, items: Any) -> control.Control | None:
        pieces = control.middles(self.task.bank, items.spread(16), PIECE // 2)
        return control.choose(self.task.start, pieces, self.task.events_per_second) if pieces else None

    def _scores(self, bank: Gammatone, batches: Iterable[Batch], alone: bool = False) -> Scores:
        """By a twin of the task, which has this bank in place of its own."""
        task = self.task
        twin = copy.deepcopy(task, {id(task.bank): copy.deepcopy(bank).to(task.bank.device)})
        twin.trainer = task.trainer
        twin.evaluate(batches, alone)
        return Scores(twin.metrics, twin.per_file)

    def _cross_validated(self, data: AudioFolder) -> tuple[Scores, Scores]:
        """For each file in turn, choose a control and train a bank on the others, as the run did on all of them."""
        task, files = self.task, ({}, {})  # type: ignore[var-annotated]
        for train, held in data.folds(task.bank, PIECE):
            bank, chosen = Gammatone.from_arguments(task.start | self._length()), self._best_of_the_grid(train)
            self.start_from_control(bank, chosen)
            newton = Newton(bank, task.steps, False, len(train.recordings), alone=True)
            random = np.random.default_rng(data.seed)
            for step in range(min(task.trainer.global_step, task.steps)):
                drawn = random.choice(len(train), data.batch_size * task.trainer.world_size)
                items = (train[int(index), data.seed + step, 1.0] for index in drawn)
                if segments := [item.audio - constant_offset(bank, item.audio) for item in items if not item.problem]:
                    with torch.no_grad():
                        newton.code(segments, task.events_per_second / bank.sample_rate)
                    newton.step()
            for scores, rival in zip(files, (bank, (chosen or self.control).bank), strict=True):  # type: ignore[union-attr]
                batches = (collate([held[index, 0, 1.0]]) for index in range(len(held)))
                scores.update(self._scores(rival, batches, alone=True).files)
        return Scores(mean_scores("val", files[0]), files[0]), Scores(mean_scores("val", files[1]), files[1])

    def _length(self) -> dict[str, Any]:
        return {"kernel_size": None} if self.task.bank.length.automatic else {}
