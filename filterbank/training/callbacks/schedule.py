"""Freezing and unfreezing on a schedule."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from ...bank.quantities import OF_ANY_BANK
from ...core import checks


class FreezeSchedule(Callback):
    """Freeze and unfreeze quantities of a task's bank at given epochs, counted from 0.

    A quantity that is to be unfrozen starts frozen, unless it is also frozen at an earlier epoch. The state follows
    from the epoch alone, so a resumed run picks the schedule up where it was.

    Args:
        unfreeze: The epoch at which each named quantity starts to train.
        freeze: The epoch at which each named quantity stops.

    >>> schedule = FreezeSchedule(unfreeze={"center_freq": 5}, freeze={"gain": 10})
    >>> schedule.at(0), schedule.at(10)
    ({'center_freq': False, 'gain': True}, {'center_freq': True, 'gain': False})
    """

    def __init__(self, unfreeze: dict[str, int] | None = None, freeze: dict[str, int] | None = None) -> None:
        self.changes: dict[str, dict[int, bool]] = {}
        for trains, epochs in ((True, unfreeze), (False, freeze)):
            for name, epoch in (epochs or {}).items():
                checks.choice("a quantity's name", name, OF_ANY_BANK)
                changes = self.changes.setdefault(name, {})
                if checks.whole(f"the epoch for {name}", epoch, 0) in changes:
                    raise ValueError(f"{name} is both frozen and unfrozen at epoch {epoch}; choose one")
                changes[epoch] = trains

    def at(self, epoch: int) -> dict[str, bool]:
        """Whether each scheduled quantity trains in this epoch."""
        state = {}
        for name, changes in self.changes.items():
            past = [when for when in changes if when <= epoch]
            state[name] = changes[max(past)] if past else not changes[min(changes)]
        return state

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit" and self.changes:
            pl_module.bank.unfreeze(*self.changes)  # DDP then takes charge of them all from the start.

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        for name, trains in self.at(trainer.current_epoch).items():
            (pl_module.bank.unfreeze if trains else pl_module.bank.freeze)(name)
