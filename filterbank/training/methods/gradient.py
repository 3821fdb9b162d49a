"""Fitting by backpropagation. The other methods override what they do differently."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..data import BankData, Batch
from ..plan import Plan
from ..task import BankTask, default_optimizer


class ByGradient:
    """Backpropagation through the task's loss, and the optimiser that the user chose."""

    name, length_flag = "gradient", Plan.length_flag
    repeatable = False  # Can the contest repeat the fit on other files, by `trial`?
    on_cpu = False  # Would its steps run there, even with known events and a GPU?
    finished = False

    def __init__(self, task: Any, data: BankData | None) -> None:
        self.task = task

    @classmethod
    def obstacles(cls, task: Any, base: type, clipping: float | None) -> dict[str, object]:
        """Each setting that it can't honour, by name, and whether the task has it. ``base`` is ``FitBank``."""
        return {}

    @staticmethod
    def longest(has_events: bool) -> int | None:
        """How many samples of a segment it looks at, if not all."""
        return None

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """Held from the first step to the end of the fit."""
        return contextlib.nullcontext()

    def optimizer(self) -> Any:
        return BankTask.configure_optimizers(self.task)

    def loss(self, batch: Batch) -> Tensor:
        return BankTask.training_loss(self.task, batch)

    def backward(self, backpropagate: Callable[[], None]) -> None:
        """Then drop a gain's gradient that is all zeros, as under pursuit, or weight decay would move the gain.

        A ``GradScaler`` fails on a step without any gradient, so it keeps that one if there is no other.
        """
        backpropagate()
        bank, scaled = self.task.bank, getattr(self.task.trainer.precision_plugin, "scaler", None) is not None
        if (grad := bank.raw_gain.grad) is not None and not grad.any() and not (scaled and bank.trainable == ("gain",)):
            bank.raw_gain.grad = None

    def step(self, closure: Callable[[], Any], by_optimizer: Callable[[], None]) -> None:
        """``closure`` runs the last batch of the step. ``by_optimizer`` does that and steps the optimiser."""
        by_optimizer()

    def state_dict(self) -> dict[str, Any]:
        """What to add to the package's own entry in a checkpoint."""
        return {}

    def resume(self, checkpoint: dict[str, Any]) -> None:
        pass


class WithoutOptimizer(ByGradient):
    """The base of the methods that move the bank by themselves, in ``move``."""

    length_flag = "--model.steps"

    @classmethod
    def obstacles(cls, task: Any, base: type, clipping: float | None) -> dict[str, object]:
        return {
            "an optimiser": task.make_optimizer is not default_optimizer,
            "a learning-rate schedule": task.make_scheduler is not None,
            "learning_rates": task.learning_rates,
            "gradient clipping": clipping,
        }

    def optimizer(self) -> None:
        warnings.filterwarnings("ignore", ".*configure_optimizers` returned `None`")

    def step(self, closure: Callable[[], Any], by_optimizer: Callable[[], None]) -> None:
        closure()
        self.move()
        self.task.zero_grad()

    def move(self) -> None:
        raise NotImplementedError
