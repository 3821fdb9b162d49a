"""The task that fits a bank so that its events reproduce target audio."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import losses
from ..algorithms.learning import PIECE
from ..algorithms.pursuit import constant_offset, pursue, pursue_long
from ..bank import Gammatone
from ..bank.file import FITTED_FOR
from ..core import checks
from ..core.events import Events
from ..io.audio import save_audio
from ..layers.loss import CochleagramLoss
from ..layers.synthesis import Synthesis
from ..ops.pursuit import Goal
from . import callbacks, checkpoints, control, methods
from .callbacks.guards import MethodSpan
from .data import AudioFolder, BankData, Batch, Item, Split
from .plan import Plan
from .scoring import Metric
from .task import BankTask

LOSSES = ("p_norm", "si_sdr", "stft", "cochleagram")


class FitBank(BankTask):
    """Fit a bank to audio: from known events where an item has them, and otherwise by matching pursuit at each step.

    Pursuit's amplitudes absorb each filter's gain, so gains move only where the events are known. It codes each segment
    without its constant offset.

    Args:
        loss: "p_norm", "si_sdr", "stft" (multi-resolution) or "cochleagram" (through a fixed default bank).
        p: The exponent of the p-norm.
        reduction: "mean" or "sum" over time, inside the p-norm's root.
        events_per_second: How many events pursuit may use.
        norm: "peak", "energy", "analytic" or "none". With "energy", a change of shape hardly moves the amplitudes.
        method: "newton" takes Gauss-Newton steps, and needs no learning rate. "gradient" uses the optimiser. "auto" is
            "newton" unless another setting needs the optimiser.
        steps: How many steps "newton" takes.
    """

    shown: ClassVar = {"snr_db": Metric("SNR", "dB"), "offset_share": Metric("constant offset", "%", of_data=True)}
    fixed_by_training = (*BankTask.fixed_by_training, "loss")
    # Defaults, which a task that version 1 pickled needs too.
    method, steps = "auto", 50
    _trained_by: str | None = None  # the method of the checkpoint that was loaded
    fitting: methods.ByGradient  # the plan's method, at work

    def __init__(
        self,
        sample_rate: int | None = None,
        loss: str = "p_norm",
        p: float = 2.0,
        reduction: str = "mean",
        events_per_second: float = 1000.0,
        norm: str = "energy",
        method: str = "auto",
        steps: int = 50,
        **kwargs: Any,
    ) -> None:
        super().__init__(sample_rate, norm=norm, **kwargs)
        checks.choice("loss", loss, LOSSES)
        losses.p_norm(torch.zeros(1), torch.zeros(1), p, reduction)  # Refuse bad settings now, not at the first step.
        checks.choice("method", method, ("auto", *methods.METHODS))
        self.method, self.steps = method, checks.whole("steps", steps)
        self.loss, self.p, self.reduction = loss, p, reduction
        self.events_per_second = checks.number("events_per_second", events_per_second, 0)
        self.synthesis = Synthesis(self.bank, engine=self.engine)
        if loss == "cochleagram":  # Through a reference bank, which training cannot retune in its own favour.
            low = min(60.0, self.bank.sample_rate / 20)
            self.judge = CochleagramLoss(Gammatone(self.bank.sample_rate, 32, f_min=low, trainable=False))
        if loss in ("p_norm", "si_sdr"):
            self.monitor, self.higher_is_better = "val_snr_db", True

    def forward(self, batch: Batch) -> Tensor:
        """The reconstruction of each item."""
        length = batch.audio.size(1)
        known = self.synthesis(batch.events, length=length) if any(batch.has_events) else 0 * batch.audio
        if all(batch.has_events):
            return known
        rate = self.events_per_second / self.bank.sample_rate
        counts = [0 if has else math.ceil(n * rate) for n, has in zip(batch.lengths, batch.has_events, strict=True)]
        layer = self.synthesis
        found, gain = pursue(layer.bank, self._centred(batch).audio, Goal(counts)), layer.bank.raw_gain
        # The gain gets a gradient of exactly zero, which DDP waits for and the method then drops.
        return known + torch.func.functional_call(layer, {"bank.raw_gain": gain.detach() + 0 * gain}, (found, length))

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        whole, batch = batch.audio, self._centred(batch)
        estimate = self(batch)
        if len(set(batch.lengths)) == 1:
            loss = self._loss(estimate, batch.audio)
        else:  # Each item is scored on its own length, so that its loss does not depend on its neighbours.
            rows = [row[:length] for row, length in zip(estimate, batch.lengths, strict=True)]
            loss = torch.stack(
                [self._loss(row, audio[: len(row)]) for row, audio in zip(rows, batch.audio, strict=True)]
            )
            estimate = torch.stack([functional.pad(row, (0, estimate.size(1) - len(row))) for row in rows])
        return loss, torch.stack([batch.audio, estimate.detach() - batch.audio, whole - batch.audio], 1).square().sum(2)

    def describe(self, sums: np.ndarray) -> dict[str, float]:
        signal, error, offset = sums
        if not signal > 1e-12 * offset:
            return {}
        snr_db = 10 * np.log10(signal / (error + 1e-15 * signal))
        return {"snr_db": float(snr_db), "offset_share": float(offset / (signal + offset))}

    def prefers_cpu(self, data: BankData) -> bool:
        """Pursuit and the Gauss-Newton steps run there."""
        return not data.has_events() or methods.preferred(self, FitBank).on_cpu

    def place(self, items: Iterable[Item], low: float, high: float) -> tuple[Tensor, Tensor]:
        """Whichever codes the audio best: cells of its spectrum, or the tiling of a scale."""
        items, rate, count = list(items), self.bank.sample_rate, self.bank.n_filters
        centres, widths = super().place(items, low, high)
        banks = [Gammatone(rate, center_freq=centres, bandwidth=(k * widths).clamp(0.11, rate / 2)) for k in (0.8, 1.6)]
        banks += [
            Gammatone.tiled(rate, count, scale, f_min=low, f_max=high) for scale in ("erb", "mel", "bark", "linear")
        ]
        pieces = control.middles(self.bank, items[:: -(-len(items) // 16)], PIECE // 2)
        best = banks[control.best(banks, pieces, self.events_per_second) if pieces else 0].physical()
        return best["center_freq"].detach(), best["bandwidth"].detach()

    def make_plan(self) -> Plan:
        method, data, rival = methods.choose(self, FitBank, self._trained_by), self.data_in_use(), None
        has_events = data is not None and data.has_events()
        pursues, uses_all = self.bank.carrier and not has_events, False
        if isinstance(data, AudioFolder) and data.has_few_files():
            crosses = method.repeatable and pursues and callbacks.can_cross_validate(self.trainer)
            uses_all = data.uses_all if self.trainer.ckpt_path else crosses  # A resumed run keeps its split.
        plan, split = super().make_plan(), Split(uses_all, method.longest(has_events))
        if data is not None:
            data.follow(split)
            if pursues and (method.repeatable or callbacks.holds_contest(self.trainer)):
                rival = control.choose(self.bank, self.start, data.items("train", self.bank), self.events_per_second)
        self.fitting = method(self, data)
        if (checkpoint := vars(self).pop("_resumed", None)) is not None:
            self.fitting.resume(checkpoint)
        return Plan(plan.laid_out, method.name, method.length_flag, split, rival)

    @property
    def bank_notes(self) -> dict[str, Any]:
        return {FITTED_FOR: self.events_per_second}

    @property
    def scored_under(self) -> str:
        where = " where none are given" * bool((data := self.data_in_use()) and data.has_events())
        return f", at {self.events_per_second:,g} events a second{where}"

    def item_loss(self, estimate: Tensor, target: Tensor) -> Tensor:
        """The loss of ``(..., T)`` reconstructions, ``(...)``."""
        return self._loss(estimate, target)

    def configure_callbacks(self) -> Any:
        return [*super().configure_callbacks(), MethodSpan()]

    def configure_optimizers(self) -> Any:
        BankTask.on_fit_start(self)  # Lightning asks for the optimiser first, and the plan says whether there is one.
        return self.fitting.optimizer()

    def training_loss(self, batch: Batch) -> Tensor:
        return self.fitting.loss(batch)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        self.fitting.backward(functools.partial(super().backward, loss, *args, **kwargs))

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        by_optimizer = functools.partial(super().optimizer_step, epoch, batch_idx, optimizer, optimizer_closure)
        self.fitting.step(optimizer_closure, by_optimizer)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[checkpoints.KEY]["method"] = self.plan.method or "gradient"
        checkpoint[checkpoints.KEY] |= self.fitting.state_dict() if self.plan.method else {}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._trained_by = checkpoint[checkpoints.KEY].get("method", "gradient")
        if self._unplanned:
            self._resumed = checkpoint
        elif self.plan.method and self.trainer.state.fn == "fit":  # A tuner is undoing its trial steps.
            self.fitting.resume(checkpoint)

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """The reconstruction of one whole recording, ``(T,)``."""
        events = Events(*(part[0] for part in batch.events)) if batch.has_events[0] else None
        return self.explain(self.bank, Item(batch.names[0], batch.audio[0], events))[1]

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        save_audio(f"{path}.wav", prediction, self.bank.sample_rate)
        return {}

    @torch.no_grad()
    def explain(self, bank: Gammatone, item: Item) -> tuple[Events, Tensor]:
        """An item's events and its reconstruction under ``bank``."""
        offset = 0 if item.events else constant_offset(bank, item.audio)
        events = item.events or pursue_long(bank, item.audio - offset, self.events_per_second)
        return events, Synthesis(bank)(events, length=len(item.audio)) + offset

    def _centred(self, batch: Batch) -> Batch:
        """The batch without the constant offset of each item that pursuit is to code."""
        audio = batch.audio.clone()
        for row, length, known in zip(audio, batch.lengths, batch.has_events, strict=True):
            row[:length] -= 0 if known else constant_offset(self.bank, row[:length])
        return dataclasses.replace(batch, audio=audio)

    def _loss(self, estimate: Tensor, target: Tensor) -> Tensor:
        if self.loss == "p_norm":
            return losses.p_norm(estimate, target, self.p, self.reduction)
        if self.loss == "si_sdr":
            return -losses.si_sdr(estimate, target)
        if self.loss == "cochleagram":
            return self.judge.differences(estimate, target).mean((-2, -1))
        return losses.multi_resolution_stft(estimate, target)
