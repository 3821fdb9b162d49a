"""What every task shares: the bank, the plan of a fit, and the optimiser."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..algorithms import placement
from ..bank import Gammachirp, Gammatone
from ..bank.quantities import OF_ANY_BANK
from ..core import checks, scales
from ..core.files import atomic
from . import checkpoints
from .callbacks.guards import FiniteParameters, OutgrownKernel
from .data import BankData, Batch, Item
from .plan import LAYOUT, Plan
from .scoring import Scored, gather


def plain(value: Any) -> Any:
    """``value`` in built-in types, which a checkpoint can hold and still load under ``weights_only``."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {plain(key): plain(entry) for key, entry in value.items()}
    return [plain(entry) for entry in value] if isinstance(value, list | tuple | set) else value


def default_optimizer(groups: list[dict[str, Any]], lr: float = 0.02) -> torch.optim.Optimizer:
    return torch.optim.Adam(groups, lr=lr)


class BankTask(Scored):
    """The base of the tasks. It owns a :class:`filterbank.Gammatone`, whose arguments it takes.

    Set ``make_optimizer`` and ``make_scheduler`` to choose those from Python; the default is Adam at ``default_lr``.
    The guide "Classify, and other tasks" shows how to write a task of your own.

    Args:
        sample_rate: In Hz. On the command line the default is the rate of most of the audio.
        n_filters: The number of filters; 32 unless given.
        f_min: The lowest centre, 60 Hz unless given; or where the scale starts.
        f_max: The highest centre, 0.95 of Nyquist unless given; or where the scale ends.
        center_freq: The centres in Hz, in place of the three settings above.
        order: The starting order, between 0.5 and 16: a number or one per filter.
        bandwidth: The starting bandwidth in Hz; one ERB unless given.
        gain: The starting gain.
        phase: The starting phase in radians.
        carrier: False leaves gamma envelopes without the cosine.
        norm: "peak", "energy", "analytic" or "none".
        kernel_size: Taps per filter; unless given, it follows the filters as they train.
        samples_per_period: Draws every filter with this many taps to a period of its centre, as Gammatone does.
        trainable: true, false, or a list of center_freq, bandwidth, order, gain, phase and chirp.
        engine: How the filters are run.
        learning_rates: Rates for single quantities, in place of the optimiser's, such as {"center_freq": 0.005}.
        scale: Start from filters that tile this scale: "erb", "mel", "bark", "log" or "linear". "auto" places them
            from the training data.
        chirp: The starting chirp, which makes the bank a Gammachirp.
    """

    #: The figure that chooses the best step: "val_" and then "loss" or a key that ``describe`` returns.
    monitor = "val_loss"
    higher_is_better = False
    #: Arguments that a checkpoint's weights settle, so that no flag may change them. A subclass adds its own.
    fixed_by_weights: ClassVar[tuple[str, ...]] = (
        *("sample_rate", "n_filters", "f_min", "f_max", "carrier", "norm", "samples_per_period", "scale"),
        *OF_ANY_BANK,
    )
    #: Arguments that a checkpoint's optimiser state and best score settle, when it is resumed.
    fixed_by_training: ClassVar[tuple[str, ...]] = ("learning_rates",)
    #: Adam's rate, unless an optimiser is given.
    default_lr: ClassVar[float] = 0.02
    #: How many training items ``scale="auto"`` looks at.
    placing_items: ClassVar[int] = 64
    #: That of the fit under way, or of the last one.
    plan = Plan()
    #: The labels' names, in a task that takes labelled data.
    classes: list[str] | None = None
    _unplaced: tuple[float, float] | None = None  # the range in Hz in which "auto" has yet to place the filters
    _unplanned = False  # from the start of a fit until any checkpoint has been loaded

    @classmethod
    def __subclasses__(cls) -> list[Any]:
        """Without torch.export's proxies, which take their base's name and would make `--model NAME` ambiguous."""
        own = cls.__module__, cls.__qualname__
        return [kind for kind in type.__subclasses__(cls) if (kind.__module__, kind.__qualname__) != own]

    def __init__(
        self,
        sample_rate: int | None = None,
        n_filters: int | None = None,
        f_min: float | None = None,
        f_max: float | None = None,
        center_freq: list[float] | None = None,
        order: float | list[float] = 4.0,
        bandwidth: float | list[float] | None = None,
        gain: float | list[float] = 1.0,
        phase: float | list[float] = 0.0,
        carrier: bool = True,
        norm: str = "peak",
        kernel_size: int | None = None,
        samples_per_period: float | None = None,
        trainable: bool | list[str] = True,
        engine: str = "auto",
        learning_rates: dict[str, float] | None = None,
        scale: str | None = None,
        chirp: float | list[float] | None = None,
    ) -> None:
        super().__init__()
        if sample_rate is None:
            raise ValueError("the task needs a sample_rate, in Hz")
        if center_freq is not None and (n_filters, f_min, f_max, scale) != (None, None, None, None):
            raise ValueError(
                "center_freq, or a bank file, sets the centres; leave out n_filters, f_min, f_max and scale"
            )
        checks.choice("scale", scale, (None, *scales.SCALES, "auto"))
        kind, count = Gammatone if chirp is None else Gammachirp, 32 if n_filters is None else n_filters
        names = {*inspect.signature(Gammatone).parameters, *kind.quantities}
        low = f_min if f_min is not None else 60.0 if scale in (None, "log") else 0.0
        options = {name: value for name, value in locals().items() if name in names and value is not None}
        options |= {"n_filters": count, "f_min": low}
        self.bank = kind.tiled(scale=scale.replace("auto", "erb"), **options) if scale else kind(**options)
        if scale == "auto":
            if bandwidth is not None or not carrier or samples_per_period:
                raise ValueError(
                    'scale "auto" sets centres and bandwidths; leave out bandwidth, carrier and samples_per_period'
                )
            self._unplaced = low, f_max or sample_rate / 2
        self.engine = engine
        self.learning_rates = dict(learning_rates or {})
        for name, rate in self.learning_rates.items():
            checks.choice("each key of learning_rates", name, list(self.bank.quantities))
            checks.number(f"the learning rate of {name}", rate, 0)
        self.save_hyperparameters(logger=False)
        self.hparams.update(plain(dict(self.hparams)))

        self.make_optimizer: Callable[..., torch.optim.Optimizer] = default_optimizer
        self.make_scheduler: Callable[[torch.optim.Optimizer], Any] | None = None
        self.start = self.bank.arguments()
        self._synchronised: tuple[str, ...] = ()
        self._resting: list[str] = []

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """The prediction for a batch of one whole recording."""
        raise ValueError(f"{type(self).__name__} makes no predictions, since it has no predict_step")

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        """Keep what ``predict_step`` returned: as a file, or by returning its columns in ``predictions.csv``.

        ``path`` is the recording's own place among the run's predictions, and wants a suffix. The default is ``.npy``.
        """
        with atomic(f"{path}.npy") as draft:
            np.save(draft, prediction.detach().cpu().numpy())
        return {}

    @property
    def scored_under(self) -> str:
        """A clause for the settings that a score depends on, and that a bank file does not hold."""
        return ""

    @property
    def bank_notes(self) -> dict[str, Any]:
        """What a bank file is to say of how its bank was fitted."""
        return {}

    @property
    def needs_checkpoint(self) -> bool:
        """Has the task trained weights that a bank file does not hold?"""
        return any(p.requires_grad for p in self._other_parameters())

    def keep(self) -> dict[str, Any]:
        """Plain values to remember of a best step, just after its validation.

        One whose key ends in ".json" is a document, and the run's folder gets it as a file.
        """
        return {}

    def prefers_cpu(self, data: BankData) -> bool:
        """Would most of the work stay on the CPU, even with a GPU?"""
        return False

    def place(self, items: Iterable[Item], low: float, high: float) -> tuple[Tensor, Tensor]:
        """Centres and bandwidths for ``scale="auto"``. By default they follow the audio's amplitude spectrum."""
        spectra = torch.stack([placement.spectrum(item.audio, self.bank.sample_rate) for item in items])
        return placement.cells(spectra.mean(0).sqrt(), self.bank.n_filters, self.bank.sample_rate / 2, low, high)

    def training_loss(self, batch: Batch) -> Tensor:
        return (self.assess(batch)[0] * batch.weight).sum()

    def make_plan(self) -> Plan:
        """Choose how to run the fit. The data are told their split."""
        if data := self.data_in_use():
            data.follow(Plan.split)
        return Plan(frozenset(name for name in LAYOUT if self.hparams.get(name) is not None))

    def configure_callbacks(self) -> Any:
        return [FiniteParameters(), OutgrownKernel()]

    def configure_optimizers(self) -> Any:
        # Lightning calls this just after DDP has noted, once and for all, which parameters it keeps in step.
        self._synchronised = self.bank.trainable
        groups: list[dict[str, Any]] = []
        for name in self.bank.quantities:  # Frozen ones too, so that they can be unfrozen later.
            group: dict[str, Any] = {"params": [self.bank.leaf(name)], "name": name}
            groups.append(group | ({"lr": self.learning_rates[name]} if name in self.learning_rates else {}))
        others = self._other_parameters()
        make = self.make_optimizer
        make = functools.partial(make, lr=self.default_lr) if make is default_optimizer else make
        optimizer = make(groups + ([{"params": others, "name": "others"}] if others else []))
        if self.make_scheduler is None:
            return optimizer
        schedule = {"scheduler": self.make_scheduler(optimizer), "monitor": "val_loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):  # That one steps with validation, ahead of the checkpoint.
            try:
                scheduler.step()
            except (ArithmeticError, TypeError, IndexError) as error:
                raise ValueError(f"{type(scheduler).__name__} can't step with its settings: {error}") from error

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer.precision == "16-true":
            raise ValueError('precision "16-true" is too coarse to train a bank in; use "16-mixed" or "32-true"')
        if self._unplaced and (stage == "fit" or not self.trainer.ckpt_path):
            self._place(*self._unplaced)
        if stage == "fit" and not any(p.requires_grad for p in self.parameters()):
            raise ValueError(
                f"nothing is trainable; set trainable to true, or to some of {', '.join(self.bank.quantities)}"
            )
        self._unplanned = stage == "fit"

    def on_fit_start(self) -> None:
        if self._unplanned:
            self._unplanned, self.plan = False, self.make_plan()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        self._report(batch)
        loss = self.training_loss(batch)
        if self.trainer.strategy.reduce_boolean_decision(not bool(loss.isfinite()), all=False):
            names = sorted({name for part in gather(batch.names) for name in part})
            raise FloatingPointError(
                f"the loss is not finite at step {self.global_step}, on {', '.join(names)}; "
                "check those files, or lower the learning rate"
            )
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch.names), sync_dist=True)
        # DDP waits for a gradient for all that it noted. What has been frozen since gets a zero, which is then dropped.
        self._resting = [name for name in self._synchronised if name not in self.bank.trainable]
        for name in self._resting:
            loss = loss + 0 * self.bank.leaf(name).requires_grad_().sum()
        return loss

    def on_after_backward(self) -> None:
        if self._resting:
            self.bank.freeze(*self._resting)
        if self.trainer.world_size > 1:  # What has been unfrozen since, DDP would silently leave to drift apart.
            for name in self.bank.trainable:
                if name not in self._synchronised and (grad := self.bank.leaf(name).grad) is not None:
                    grad.copy_(self.trainer.strategy.reduce(grad, reduce_op="mean"))

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(scheduler := config.scheduler, ReduceLROnPlateau):
                    key = getattr(scheduler, "monitor", "val_loss")
                    checks.choice("the schedule's monitor", key, list(self.metrics))
                    scheduler.step(self.metrics[key])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        task = f"{type(self).__module__}.{type(self).__qualname__}"
        checkpoint[checkpoints.KEY] = {"format_version": checkpoints.VERSION, "task": task}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_checkpoint(checkpoint, "the checkpoint")
        self._unplaced = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves out what belongs to one fit."""
        return {key: value for key, value in super().__getstate__().items() if key not in ("plan", "fitting")}

    def _place(self, low: float, high: float) -> None:
        if (data := self.data_in_use()) is None or data.has_events():
            raise ValueError('scale "auto" needs one of this package\'s data modules, and audio without known events')
        items = (item for item in data.items("train", self.bank).each(self.placing_items) if item.audio.any())
        if (first := next(items, None)) is None:
            raise ValueError('scale "auto" found no training audio that is not silent')
        centres, widths = self.place(itertools.chain([first], items), low, high)
        self.bank.restart({"center_freq": centres, "bandwidth": widths.clamp(0.11, 0.99 * self.bank.sample_rate)})
        self.start, self._unplaced = self.bank.arguments() | {"trainable": self.start["trainable"]}, None

    def _other_parameters(self) -> list[torch.nn.Parameter]:
        return [p for p in self.parameters() if all(p is not own for own in self.bank.parameters())]
