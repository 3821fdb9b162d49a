"""Callbacks, each with one job. Those that keep a run's folder share a ``Run``."""

from lightning.pytorch import Callback, Trainer, callbacks


class Onlooker(Callback):
    """A callback that does not change what training does."""

    holds_contest = False


def holds_contest(trainer: Trainer) -> bool:
    """Will the trained bank be compared with others at the end?"""
    return any(getattr(each, "holds_contest", False) for each in trainer.callbacks)  # type: ignore[attr-defined]


def can_cross_validate(trainer: Trainer) -> bool:
    """Trial fits are part of the contest, and would not repeat what some other callback does to the training."""
    harmless = Onlooker, callbacks.Checkpoint, callbacks.ProgressBar, callbacks.ModelSummary, callbacks.Timer
    return holds_contest(trainer) and all(isinstance(each, harmless) for each in trainer.callbacks)  # type: ignore[attr-defined]
