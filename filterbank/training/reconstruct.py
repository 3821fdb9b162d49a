"""The task that fits a bank so that its events reproduce target audio."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import losses
from ..algorithms.learning import PIECE
from ..algorithms.pursuit import NOTABLE_OFFSET, constant_offset, pursue, pursue_long
from ..bank import Gammatone
from ..core import checks
from ..core.events import Events
from ..io.audio import save_audio
from ..layers.loss import CochleagramLoss
from ..layers.synthesis import Synthesis
from ..ops.pursuit import Goal
from . import checkpoints, control
from .data import BankData, Batch, Item
from .metrics import Metric
from .newton import Newton, SpareThreads
from .task import BankTask, default_optimizer

METHODS = ("auto", "newton", "gradient")
LOSSES = ("p_norm", "si_sdr", "stft", "cochleagram")
_LAYOUT = ("f_min", "f_max", "center_freq", "bandwidth", "scale", "kernel_size")
_MOVED = ("center_freq", "bandwidth")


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
    _newton: Newton | None = None
    _control: control.Control | None = None
    _scoring_control = False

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
        checks.choice("method", method, METHODS)
        self.method, self.steps = method, checks.whole("steps", steps)
        self.loss, self.p, self.reduction = loss, p, reduction
        self.events_per_second = checks.number("events_per_second", events_per_second, 0)
        self.synthesis = Synthesis(self.bank, engine=self.engine)
        if loss == "cochleagram":  # A judge of its own, which the bank in training cannot retune in its favour.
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
        layer = Synthesis(self._control.bank) if self._control and self._scoring_control else self.synthesis
        found, gain = pursue(layer.bank, self._centred(batch).audio, Goal(counts)), layer.bank.raw_gain
        # The gain gets a gradient of exactly zero, which DDP waits for and `on_after_backward` drops.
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
        return not data.has_events() or (self.method != "gradient" and not self._obstacle_to_newton())

    def place(self, items: Iterable[Item], low: float, high: float) -> tuple[Tensor, Tensor]:
        """Whichever codes the audio best: cells of its spectrum, or the tiling of a scale."""
        items, rate, count = list(items), self.bank.sample_rate, self.bank.n_filters
        centres, widths = super().place(items, low, high)
        banks = [Gammatone(rate, center_freq=centres, bandwidth=(k * widths).clamp(0.11, rate / 2)) for k in (0.8, 1.6)]
        banks += [
            Gammatone.tiled(rate, count, scale, f_min=low, f_max=high) for scale in ("erb", "mel", "bark", "linear")
        ]
        pieces = self._pieces(items[:: -(-len(items) // 16)], PIECE // 2)
        best = banks[control.best(banks, pieces, self.events_per_second) if pieces else 0].physical()
        return best["center_freq"].detach(), best["bandwidth"].detach()

    def configure_callbacks(self) -> Any:
        return [SpareThreads()]

    def configure_optimizers(self) -> Any:
        gradient, obstacle = super().configure_optimizers, self._obstacle_to_newton(self.trainer.gradient_clip_val)
        if self.method == "newton" and obstacle:
            raise ValueError(f'method "newton" can\'t be used with {obstacle}; leave one of the two out')
        by_newton = self.method == "newton" or (
            self.method == "auto" and not obstacle and self._trained_by != "gradient"
        )
        method = "newton" if by_newton else "gradient"
        if self.trainer.ckpt_path and self._trained_by not in (None, method):
            raise ValueError(
                f'the checkpoint was trained by method "{self._trained_by}", and these settings ask for "{method}"; '
                "leave them out, or start a new run from that run's bank with --bank bank.json"
            )
        self._newton, self._control, optimizer = None, None, gradient()
        self.length_flag = "--model.steps" if by_newton else BankTask.length_flag
        self.advice = f"try more {self.length_flag}, more audio, or more of the quantities in --model.trainable"
        if not by_newton and self.steps != FitBank.steps:
            warnings.warn('steps is for method "newton" alone; limit this run by --trainer.max_steps', stacklevel=2)
        if by_newton:
            data = getattr(self.trainer, "datamodule", None)
            optimizer = self._newton = Newton(self.bank, self.steps, isinstance(data, BankData) and data.has_events())
        return optimizer

    @property
    def samples_used(self) -> int | None:
        return PIECE if self._newton is not None and not self._newton.memory["has_events"] else None

    def training_loss(self, batch: Batch) -> Tensor:
        if self._newton is None:
            return super().training_loss(batch)
        segments, pairs = [], []
        with torch.no_grad():
            made = self.synthesis(batch.events, length=batch.audio.size(1)) if any(batch.has_events) else None
            for index in np.flatnonzero(batch.counted):
                audio = batch.audio[index, : batch.lengths[index]]
                if made is not None and batch.has_events[index]:
                    self._newton.note(audio, Events(*(part[index] for part in batch.events)))
                    pairs.append((made[index, : len(audio)], audio))
                else:
                    segments.append(audio - constant_offset(self.bank, audio))
            if segments:
                pairs += self._newton.code(segments, self.events_per_second / self.bank.sample_rate)
            loss = sum(float(self._loss(*pair)) for pair in pairs) / max(len(pairs), 1)
        # Lightning and DDP run backward whatever the optimiser, so they are given one that finds nothing.
        return loss * batch.weight.sum() + 0 * torch.stack(self.bank.leaves()).sum()

    def on_after_backward(self) -> None:
        super().on_after_backward()
        if (grad := self.bank.raw_gain.grad) is not None and not grad.any():
            self.bank.raw_gain.grad = None  # Or weight decay would move a gain that no known event has asked to.

    def on_train_start(self) -> None:
        self._stop_if_finished()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """No small step takes a filter far, so the first is to the control's layout, unless the user has chosen one."""
        data, newton = getattr(self.trainer, "datamodule", None), self._newton
        chosen = any(self.hparams.get(name) is not None for name in _LAYOUT)
        if newton is None or newton.memory["taken"] or chosen or not isinstance(data, BankData):
            return
        untouched = all(values == self.start[name] for name, values in self.bank.arguments().items() if name in _MOVED)
        if untouched and set(_MOVED) <= set(self.bank.trainable) and (rival := self._choose_control(data)):
            self.bank.assign({name: rival.bank.physical()[name] for name in _MOVED})
            self.bank.follow()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        self._stop_if_finished()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[checkpoints.KEY]["method"] = self._method_in_use

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._trained_by = checkpoint[checkpoints.KEY].get("method", "gradient")

    def compare(self, data: BankData, batches: Callable[[], Iterable[Batch]]) -> dict[str, Any]:
        entries: dict[str, Any] = {"method": self._method_in_use}
        if (chosen := self._choose_control(data)) is None:
            return entries
        own = self.metrics, self.per_file
        chosen.bank.to(self.bank.device)
        self._scoring_control = True
        entries |= {f"{key}_control": value for key, value in self.evaluate(batches()).items() if "offset" not in key}
        entries |= {"val_files_control": self.per_file, "control": {"f_min": chosen.f_min, "erbs": chosen.width}}
        self._scoring_control, (self.metrics, self.per_file) = False, own
        chosen.bank.cpu()
        return entries

    def remarks(self, summary: dict[str, Any]) -> list[str]:
        lines, after = super().remarks(summary), summary["val_snr_db_after"]
        if not lines and self.monitor == "val_snr_db" and after < summary["val_snr_db_before"] + 0.05:
            lines.append(f"Training gained next to nothing; {self.advice}.")
        if self._control and "control" in summary:
            rival = summary["val_snr_db_control"]
            lines.append(f"The best of a grid of untrained banks ({self._control}) scores {rival:.2f} dB.")
            if rival >= after:
                placing = "--model.scale auto, " * (self.hparams.get("scale") != "auto")
                lines.append(f"Training did not beat that; try {placing}more {self.length_flag} or more audio.")
        if (share := summary.get("val_offset_share_after", 0)) > NOTABLE_OFFSET:
            lines.append(f"A constant offset, {share:.1%} of the energy, was left out of the coding and of the SNR.")
        return lines

    def sections(self, best: Gammatone, held_out: list[Item], kept: dict[str, Any]) -> dict[str, str]:
        from . import coding_report

        pieces = self._pieces(held_out[:4], 2 * PIECE)
        if not pieces:
            return {}
        rivals = {"control": self._control.bank} if self._control else {}
        audio = torch.nn.utils.rnn.pad_sequence(pieces, batch_first=True)
        banks = {"before": Gammatone.from_arguments(self.start), **rivals, "after": best}
        return {"Coding": coding_report.section(banks, audio, self.events_per_second)}

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """The reconstruction of one whole recording, ``(T,)``."""
        events = Events(*(part[0] for part in batch.events)) if batch.has_events[0] else None
        return self.explain(self.bank, Item(batch.names[0], batch.audio[0], events))[1]

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        save_audio(f"{path}.wav", prediction, self.bank.sample_rate)
        return {}

    @torch.no_grad()
    def explain(self, bank: Gammatone, item: Item) -> tuple[Events, Tensor]:
        offset = 0 if item.events else constant_offset(bank, item.audio)
        events = item.events or pursue_long(bank, item.audio - offset, self.events_per_second)
        return events, Synthesis(bank)(events, length=len(item.audio)) + offset

    @property
    def _method_in_use(self) -> str:
        return "gradient" if self._newton is None else "newton"

    def _choose_control(self, data: BankData) -> control.Control | None:
        if self._control is None and not data.has_events() and self.bank.carrier:
            pieces = self._pieces(data.items("train", self.bank).spread(16), PIECE // 2)
            self._control = control.choose(self.start, pieces, self.events_per_second) if pieces else None
        return self._control

    def _stop_if_finished(self) -> None:
        self.trainer.should_stop |= self._newton is not None and self._newton.finished

    def _centred(self, batch: Batch) -> Batch:
        """The batch without the constant offset of each item that pursuit is to code."""
        audio = batch.audio.clone()
        for row, length, known in zip(audio, batch.lengths, batch.has_events, strict=True):
            row[:length] -= 0 if known else constant_offset(self.bank, row[:length])
        return dataclasses.replace(batch, audio=audio)

    def _pieces(self, items: Iterable[Item], size: int) -> list[Tensor]:
        """The middle of each item that pursuit would code, centred, and without the silent ones."""
        centred = (item.audio - constant_offset(self.bank, item.audio) for item in items if not item.events)
        return [piece for audio in centred if (piece := audio[max(len(audio) - size, 0) // 2 :][:size]).any()]

    def _obstacle_to_newton(self, clipping: float | None = None) -> str:
        """The first setting that only the gradient method can honour, if there is one."""
        hooks = ("forward", "assess", "training_step", "configure_optimizers", "_loss")
        obstacles = {
            "an optimiser": self.make_optimizer is not default_optimizer,
            "a learning-rate schedule": self.make_scheduler is not None,
            "learning_rates": self.learning_rates,
            "gradient clipping": clipping,
            "a loss other than si_sdr or p_norm with p=2": (self.loss, self.p) != ("p_norm", 2)
            and self.loss != "si_sdr",
            "samples_per_period": self.bank.samples_per_period,
            "a subclass that changes what is trained": self.needs_checkpoint
            or any(getattr(type(self), hook) is not getattr(FitBank, hook) for hook in hooks),
        }
        return next((name for name, present in obstacles.items() if present), "")

    def _loss(self, estimate: Tensor, target: Tensor) -> Tensor:
        if self.loss == "p_norm":
            return losses.p_norm(estimate, target, self.p, self.reduction)
        if self.loss == "si_sdr":
            return -losses.si_sdr(estimate, target)
        if self.loss == "cochleagram":
            return self.judge.differences(estimate, target).mean((-2, -1))
        return losses.multi_resolution_stft(estimate, target)
