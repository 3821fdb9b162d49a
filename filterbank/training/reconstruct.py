"""The task that fits a bank so that its events reproduce target audio."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import losses
from ..algorithms.pursuit import pursue, pursue_long
from ..bank import Gammatone
from ..core import checks
from ..core.events import Events
from ..io.audio import save_audio
from ..layers.loss import CochleagramLoss
from ..layers.synthesis import Synthesis
from ..ops.pursuit import Goal
from .data import Batch, Item
from .metrics import Metric
from .task import BankTask

LOSSES = ("p_norm", "si_sdr", "stft", "cochleagram")


class FitBank(BankTask):
    """Fit a bank to audio: from known events where an item has them, and otherwise by matching pursuit at each step.

    Pursuit's amplitudes absorb each filter's gain, so gains mean something only where the events are known.

    Args:
        loss: "p_norm", "si_sdr", "stft" (multi-resolution) or "cochleagram" (through a fixed default bank).
        p: The exponent of the p-norm.
        reduction: "mean" or "sum" over time, inside the p-norm's root.
        events_per_second: How many events pursuit may use.
        norm: "peak", "energy" or "none". With "energy", a change of shape hardly moves the best amplitudes.
    """

    shown: ClassVar = {"snr_db": Metric("SNR", "dB")}
    fixed_by_training = (*BankTask.fixed_by_training, "loss")

    def __init__(
        self,
        sample_rate: int | None = None,
        loss: str = "p_norm",
        p: float = 2.0,
        reduction: str = "mean",
        events_per_second: float = 1000.0,
        norm: str = "energy",
        **kwargs: Any,
    ) -> None:
        super().__init__(sample_rate, norm=norm, **kwargs)
        checks.choice("loss", loss, LOSSES)
        losses.p_norm(torch.zeros(1), torch.zeros(1), p, reduction)  # Refuse bad settings now, not at the first step.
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
        events = batch.events
        if not all(batch.has_events):
            rate = self.events_per_second / self.bank.sample_rate
            counts = [0 if has else math.ceil(n * rate) for n, has in zip(batch.lengths, batch.has_events, strict=True)]
            found = pursue(self.bank, batch.audio, Goal(counts))
            events = Events(*(torch.cat(parts, 1) for parts in zip(events, found, strict=True)))
        return self.synthesis(events, length=batch.audio.size(1))

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        estimate = self(batch)
        if len(set(batch.lengths)) == 1:
            loss = self._loss(estimate, batch.audio)
        else:  # Each item is scored on its own length, so that its loss does not depend on its neighbours.
            rows = [row[:length] for row, length in zip(estimate, batch.lengths, strict=True)]
            loss = torch.stack(
                [self._loss(row, audio[: len(row)]) for row, audio in zip(rows, batch.audio, strict=True)]
            )
            estimate = torch.stack([functional.pad(row, (0, estimate.size(1) - len(row))) for row in rows])
        return loss, torch.stack([batch.audio, estimate.detach() - batch.audio], 1).square().sum(2)

    def describe(self, sums: np.ndarray) -> dict[str, float]:
        signal, error = sums
        return {"snr_db": float(10 * np.log10(signal / (error + 1e-15 * signal)))} if signal > 0 else {}

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """The reconstruction of one whole recording, ``(T,)``."""
        events = Events(*(part[0] for part in batch.events)) if batch.has_events[0] else None
        return self.explain(self.bank, Item(batch.names[0], batch.audio[0], events))[1]

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        save_audio(f"{path}.wav", prediction, self.bank.sample_rate)
        return {}

    @torch.no_grad()
    def explain(self, bank: Gammatone, item: Item) -> tuple[Events, Tensor]:
        events = item.events or pursue_long(bank, item.audio, self.events_per_second)
        return events, Synthesis(bank)(events, length=len(item.audio))

    def _loss(self, estimate: Tensor, target: Tensor) -> Tensor:
        if self.loss == "p_norm":
            return losses.p_norm(estimate, target, self.p, self.reduction)
        if self.loss == "si_sdr":
            return -losses.si_sdr(estimate, target)
        if self.loss == "cochleagram":
            return self.judge.differences(estimate, target).mean((-2, -1))
        return losses.multi_resolution_stft(estimate, target)
