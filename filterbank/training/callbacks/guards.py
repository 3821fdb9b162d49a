"""The callbacks that a task brings to any trainer."""

import contextlib
import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer

from ...bank import Gammatone
from . import Onlooker


class FiniteParameters(Onlooker):
    """Stops before a checkpoint could store a parameter that is not finite."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not torch.stack([p.isfinite().all() for p in pl_module.parameters()]).all():
            names = ", ".join(sorted(set(batch.names)))
            raise FloatingPointError(
                f"a parameter is not finite after step {trainer.global_step}, on {names}; "
                "check those files, or lower the learning rate"
            )


class OutgrownKernel(Onlooker):
    """Warns once if training pushes a filter past a kernel whose length was given."""

    warned = False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        bank = pl_module.bank
        if self.warned or bank.length.automatic or not trainer.is_global_zero:
            return
        allowed = (2 * Gammatone.from_arguments(pl_module.start).truncation()).clamp(min=1e-4)
        worst = int(((lost := bank.truncation().cpu()) / allowed).argmax())
        if lost[worst] > allowed[worst]:
            self.warned = True
            warnings.warn(
                f"training has pushed the tail of filter {worst} past the kernel's {bank.kernel_size} taps: "
                f"it now loses {lost[worst]:.1e} of its energy; start again with a larger kernel_size",
                stacklevel=2,
            )


class MethodSpan(Onlooker):
    """Holds a fitting method's ``running`` context, and ends the fit when the method has finished."""

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._held.enter_context(pl_module.fitting.running())
        trainer.should_stop |= pl_module.fitting.finished

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer.should_stop |= pl_module.fitting.finished

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._held.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._held.close()
