"""The task that trains a cochleagram and a small network together to classify recordings."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core import checks
from ..layers.cochleagram import Cochleagram
from .data import Batch
from .metrics import Metric
from .task import BankTask


class Classify(BankTask):
    """A cochleagram, three conv1d layers and pooling over time. No item's result depends on the others in its batch.

    Args:
        classes: The labels' names. On the command line the default is all that the data have.
        channels: The width of the network.
        compression: "pcen", "log" or "power".
    """

    shown: ClassVar = {"accuracy": Metric("accuracy", "%")}
    fixed_by_weights = (*BankTask.fixed_by_weights, "classes", "channels", "compression")
    classes: list[str]

    def __init__(
        self,
        sample_rate: int | None = None,
        classes: list[str] | None = None,
        channels: int = 64,
        compression: str = "pcen",
        **kwargs: Any,
    ) -> None:
        super().__init__(sample_rate, **kwargs)
        if classes is None or len(set(classes)) < max(len(classes), 2):
            raise ValueError(
                f"classes must name two or more different labels, got {classes!r}; use --data LabelledFolder"
            )
        self.classes, width = [str(name) for name in classes], checks.whole("channels", channels)
        self.front_end = Cochleagram(self.bank, compression=compression, engine=self.engine)
        sizes = (self.bank.n_filters, width, width)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(size, width, 5, padding=2 * 2**depth, dilation=2**depth) for depth, size in enumerate(sizes)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in sizes)
        self.head = nn.Linear(2 * width, len(self.classes))

    def forward(self, audio: Tensor, lengths: Tensor) -> Tensor:
        """``(B, classes)`` logits."""
        x = self.front_end(audio, lengths)
        real = (torch.arange(x.size(2), device=x.device) * self.front_end.hop_length < lengths[:, None])[:, None]
        count = real.sum(2, keepdim=True).clamp(min=1)
        x = (x - (x * real).sum(2, keepdim=True) / count) * real  # Each band's mean is mostly speaker and microphone.
        x = x * torch.rsqrt(x.square().sum(2, keepdim=True).mean(1, keepdim=True) / count + 1e-8)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = norm(convolution(x).transpose(1, 2)).transpose(1, 2).relu() * real
        return self.head(torch.cat([(x / count).sum(2), x.amax(2)], 1))

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self._logits(batch)
        right = (logits.argmax(1) == batch.label).float()
        return functional.cross_entropy(logits, batch.label, reduction="none"), torch.stack(
            [right, torch.ones_like(right)], 1
        )

    def describe(self, sums: np.ndarray) -> dict[str, float]:
        return {"accuracy": float(sums[0] / sums[1])}

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """One recording's probability of each class."""
        return self._logits(batch)[0].softmax(0)

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        return {"label": self.classes[int(prediction.argmax())], "probability": float(prediction.max())}

    def _logits(self, batch: Batch) -> Tensor:
        return self(batch.audio, torch.tensor(batch.lengths).to(batch.audio.device, non_blocking=True))
