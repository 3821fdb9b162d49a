"""What a fit found, and its summary.json."""

import functools
import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...bank import Gammatone
from ..contest import Entrant
from ..data import Item
from ..scoring import Metric, Scores
from ..task import BankTask


class Change(NamedTuple):
    """How a metric's change from the starting bank to the kept one is spread over the files that have both."""

    files: int
    min: float | None
    max: float | None
    sd: float | None


@dataclass(frozen=True)
class Outcome:
    """All that the summary, the closing words and the report are made from.

    Attributes:
        task: With its ``plan``.
        entrants: "start", "trained" and perhaps "control".
        kept: Which of those won.
        history: A row for each validation.
        steps: How many were taken.
        best_step: The step of the trained bank.
        noted: What the task's ``keep`` gave at that step.
        skipped: The files that could not be read, each with the reason.
        patience: The run's, if it ran out.
        stepped: Whether this process took any step.
        stopped: Whether the fit ended before the trainer's own limits.
    """

    task: BankTask
    entrants: dict[str, Entrant]
    kept: str
    history: list[dict[str, float]]
    steps: int
    best_step: int
    noted: dict[str, Any]
    skipped: dict[str, str]
    patience: int | None
    stepped: bool
    stopped: bool

    @property
    def crossed(self) -> bool:
        """Are the scores from trial fits?"""
        return self.task.plan.split.uses_all

    @functools.cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores "before", of the "trained" bank and of any "control", and "after", which are the kept bank's."""
        found = {"before" if name == "start" else name: entrant.scores for name, entrant in self.entrants.items()}
        return found | {"after": self.entrants[self.kept].scores}

    @functools.cached_property
    def shown(self) -> dict[str, Metric]:
        """The loss, and each metric that training can move."""
        keys = (key.removeprefix("val_") for key in self.scores["after"].metrics)
        return {key: metric for key in keys if not (metric := self.task.metric(key)).of_data}

    @functools.cached_property
    def start(self) -> Gammatone:
        return Gammatone.from_arguments(self.task.start)

    @functools.cached_property
    def bank(self) -> Gammatone:
        """The one that was kept."""
        return Gammatone.from_arguments(self.entrants[self.kept].bank)

    @functools.cached_property
    def held_out(self) -> list[Item]:
        """Some validation items that are not silent."""
        items = self.task.trainer.datamodule.items("val", self.bank)  # type: ignore[attr-defined]
        return [item for item in items.spread(8) if item.audio.any()] or [i for i in items.spread(64) if i.audio.any()]

    def mean(self, key: str, when: str) -> Any:
        """A metric's mean over the files, or ``None``."""
        return self.scores[when].metrics.get(f"val_{key}")

    def by_file(self, key: str, when: str) -> dict[str, float]:
        return {name: metrics[key] for name, metrics in self.scores[when].files.items() if key in metrics}

    def change(self, key: str) -> Change:
        before = self.by_file(key, "before")
        moves = [value - before[name] for name, value in self.by_file(key, "after").items() if name in before]
        spread = statistics.stdev(moves) if len(moves) > 1 else None
        return Change(len(moves), min(moves, default=None), max(moves, default=None), spread)

    def summary(self) -> dict[str, Any]:
        plan = self.task.plan
        summary: dict[str, Any] = {"kept": self.kept, "steps": self.steps, "best_step": self.best_step}
        summary["validation"] = "cross-validation" if self.crossed else "held-out"
        for key in self.scores["after"].metrics:
            summary |= {f"{key}_{when}": scores.metrics.get(key) for when, scores in self.scores.items()}
        summary |= {f"val_{key}_change": self.change(key)._asdict() for key in self.shown}
        summary |= {"method": plan.method} if plan.method else {}
        summary |= {"control": {"f_min": plan.control.f_min, "erbs": plan.control.width}} if plan.control else {}
        summary |= {"stopped_early": self.patience is not None, "skipped": self.skipped}
        return summary | {f"val_files_{when}": scores.files for when, scores in self.scores.items()}
