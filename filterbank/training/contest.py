"""Which bank a fit hands back: the trained one, the untrained control, or the one that it started from."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..algorithms.learning import PIECE
from ..bank import Gammatone
from ..core.private_torch import forward_hooks
from . import control
from .data import Batch, collate
from .scoring import Scores, mean_scores
from .task import BankTask


class Entrant(NamedTuple):
    """A bank that a run might hand back: its arguments, its scores, and whether it may be chosen."""

    bank: dict[str, Any]
    scores: Scores
    eligible: bool = True


def entrants(
    task: BankTask, first: dict[str, Any], best: dict[str, Any], batches: Callable[[], Iterable[Batch]]
) -> dict[str, Entrant]:
    """The starting and the trained bank, from those two validations, and any control. Every rank must call it."""
    found = {
        name: Entrant(record["bank"], Scores(record["metrics"], record["files"]))
        for name, record in (("start", first), ("trained", best))
    }
    if (rival := task.plan.control) is None:
        return found
    if task.plan.split.uses_all:
        trained, scores = _cross_validated(task, rival)
        found["trained"] = Entrant(task.bank.arguments(), trained)
    else:
        scores = _scores(task, rival.bank, batches())
    settings = rival.bank.arguments() | {"trainable": task.start["trainable"]}
    return found | {"control": Entrant(settings, scores, _may_replace(task, settings))}


def winner(task: BankTask, found: dict[str, Entrant]) -> str:
    sign = 1 if task.higher_is_better else -1
    eligible = (name for name, entrant in found.items() if entrant.eligible)
    return max(eligible, key=lambda name: sign * found[name].scores.metrics[task.monitor])


def _may_replace(task: BankTask, rival: dict[str, Any]) -> bool:
    """Not if the user laid the bank out, or froze a quantity in which the control differs from it."""
    held = set(Gammatone.quantities) - (set(task.start["trainable"]) & set(task.bank.trainable))
    is_free = not task.plan.laid_out and not task.needs_checkpoint
    return is_free and all(np.allclose(rival[name], task.start[name]) for name in held)


def _scores(task: BankTask, bank: Gammatone, batches: Iterable[Batch], alone: bool = False) -> Scores:
    """By a twin of the task, which has this bank in place of its own. It shares hooks: a profiler's can't be copied."""
    shared = {id(hook): hook for hook in forward_hooks(task)}
    twin = copy.deepcopy(task, shared | {id(task.bank): copy.deepcopy(bank).to(task.bank.device)})
    twin.trainer = task.trainer
    twin.evaluate(batches, alone)
    return Scores(twin.metrics, twin.per_file)


def _cross_validated(task: Any, own: control.Control) -> list[Scores]:
    """For each file in turn, choose a control and train a bank on the others, as the run did on all of them."""
    data, files = task.trainer.datamodule, [dict[str, Any](), dict[str, Any]()]
    for train, held in data.folds(task.bank, PIECE):
        chosen = control.choose(task.bank, task.start, train, task.events_per_second)
        for scores, bank in zip(files, (task.fitting.trial(train, chosen, data), (chosen or own).bank), strict=True):
            batches = (collate([held[index, 0, 1.0]]) for index in range(len(held)))
            scores.update(_scores(task, bank, batches, alone=True).files)
    return [Scores(mean_scores("val", scores), scores) for scores in files]
