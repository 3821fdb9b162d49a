"""The end of a fit: the contest, the bank that is kept, and what is said of it."""

import copy
import functools
import json
from typing import Any

from lightning.pytorch import Callback, Trainer

from ...bank import Gammatone
from ...bank.file import write_settings
from ...core.files import together, write_text
from .. import contest
from ..report import words
from ..report.outcome import Outcome
from .files import Checkpoints, Folder, MetricsTable
from .history import History, Patience
from .run import OfRun, Run, holding, skipped_files, validation_batches


def callbacks_of(run: Run) -> list[Callback]:
    """In the order in which they must be called."""
    return [kind(run) for kind in (History, Folder, Checkpoints, MetricsTable, Patience, Finish)]


class Finish(OfRun):
    """Hands back the bank that wins the contest, with the summary and the report."""

    holds_contest = True
    _stepped = _done = False  # in this process

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._stepped = True

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        run, task, self._done = self.run, pl_module, True
        entrants = contest.entrants(task, run.before, run.best, functools.partial(validation_batches, trainer))
        outcome = Outcome(
            task=task,
            entrants=entrants,
            kept=contest.winner(task, entrants),
            history=run.history,
            steps=trainer.global_step,
            best_step=run.best["step"],
            noted=run.best.get("kept", {}),
            skipped=skipped_files(trainer),
            patience=run.patience if run.exhausted else None,
            stepped=self._stepped,
            stopped=trainer.should_stop,
        )
        self._keep(trainer, outcome)
        if trainer.is_global_zero:
            with together():
                write_text(run.path("summary.json"), json.dumps(outcome.summary(), indent=2) + "\n")
                self._write_report(outcome)
            run.closing_words = words.closing(outcome, run.path())

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.run.before and not self._done:
            self.on_train_end(trainer, pl_module)

    def _keep(self, trainer: Trainer, outcome: Outcome) -> None:
        task, banks = outcome.task, {name: entrant.bank for name, entrant in outcome.entrants.items()}
        with together():
            if banks[outcome.kept] != self.run.best["bank"]:
                with holding(task.bank, Gammatone.from_arguments(banks[outcome.kept]).state_dict()):
                    weights = copy.deepcopy(task.state_dict())
                self.run.save(trainer, "best", weights)
            for file, name in (("bank.json", outcome.kept), ("control.json", "control")):
                if trainer.is_global_zero and name in banks:
                    write_settings(banks[name] | task.bank_notes, self.run.path(file))

    def _write_report(self, outcome: Outcome) -> None:
        from ..report import page  # It loads Matplotlib.

        write_text(self.run.path("report.html"), page.html(outcome))
