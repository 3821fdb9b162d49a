"""A task's metrics: how they are shown, and how they are gathered file by file, over batches and ranks."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed

from .data import BankData, Batch


def gather(value: Any) -> list[Any]:
    """Every rank's ``value``."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values = [None] * distributed.get_world_size()
    with torch.inference_mode(False):
        distributed.all_gather_object(values, value)
    return values


class Metric(NamedTuple):
    """How one of the keys that a task's ``describe`` returns is shown.

    Attributes:
        label: Its name in the printed summary and the report.
        unit: Follows the value. With ``"%"``, a value from 0 to 1 is shown as a percentage.
        of_data: It describes the data, and training does not move it, so it is not compared before and after.

    >>> Metric("SNR", "dB").show(3.14159), Metric("accuracy", "%").show(0.5), Metric("error").show(0.012345)
    ('3.14 dB', '50.0%', '0.01235')
    """

    label: str
    unit: str = ""
    of_data: bool = False

    def show(self, value: float) -> str:
        if self.unit == "%":
            return f"{value:.1%}"
        return f"{value:.2f} {self.unit}" if self.unit == "dB" else f"{value:.4g} {self.unit}".rstrip()

    @property
    def heading(self) -> str:
        """For an axis or a column that holds the values as they are."""
        title = self.label[:1].upper() + self.label[1:]
        return title if self.unit in ("", "%") else f"{title} ({self.unit})"


class Scores(NamedTuple):
    """One evaluation: each metric's mean over the files, and each file's own."""

    metrics: dict[str, float]
    files: dict[str, dict[str, float]]


def mean_scores(prefix: str, files: dict[str, dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the files that have it."""
    keys = dict.fromkeys(key for metrics in files.values() for key in metrics)
    return {f"{prefix}_{key}": float(np.mean([m[key] for m in files.values() if key in m])) for key in keys}


class Scored(LightningModule):
    """The part of a task that validates and tests. Each file counts once, however many items it was cut into."""

    #: How to show each key that ``describe`` returns. One that is left out is shown by its key.
    shown: ClassVar[dict[str, Metric]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.metrics: dict[str, float] = {}  # of the last evaluation
        self.per_file: dict[str, dict[str, float]] = {}
        self.file_sums: dict[str, np.ndarray] = {}  # each file's items, loss and figures
        self._sums: dict[str, np.ndarray] = {}

    def data_in_use(self) -> BankData | None:
        """The trainer's data module, if it is one of this package's."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, BankData) else None

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each item's loss, ``(B,)``, and ``(B, n)`` further figures that add up over a file's items."""
        raise NotImplementedError

    def describe(self, sums: np.ndarray) -> dict[str, float]:
        """A file's metrics, from the sums of those figures. A file that can't be scored has none."""
        raise NotImplementedError

    def metric(self, key: str) -> Metric:
        """How to show "loss", or a key of ``describe``."""
        return self.shown.get(key, Metric(key.replace("_", " ")))

    def validation_step(self, batch: Batch, index: int = 0) -> None:
        self._report(batch)
        loss, figures = self.assess(batch)
        rows = torch.cat([torch.ones_like(loss)[:, None], loss[:, None], figures], 1).cpu().double().numpy()
        for name, counted, row in zip(batch.names, batch.counted, rows, strict=True):
            if counted:
                self._sums[name] = self._sums.get(name, 0) + row

    def test_step(self, batch: Batch, index: int = 0) -> None:
        self.validation_step(batch)

    def on_predict_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._report(batch)

    def on_validation_epoch_end(self) -> None:
        for key, value in self._collect("val").items():
            self.log(key, value, prog_bar=not self.metric(key.removeprefix("val_")).of_data, sync_dist=True)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._collect("test"), sync_dist=True)

    def evaluate(self, batches: Iterable[Batch], alone: bool = False) -> dict[str, float]:
        """Validate outside Lightning's schedule, as before the first step and after the last.

        With ``alone``, these batches are all there are, whatever other ranks exist.
        """
        training = self.training
        self.eval()
        with torch.no_grad():
            for batch in batches:
                self.validation_step(self.trainer.strategy.batch_to_device(batch))
        self.train(training)
        return self._collect("val", alone)

    def _report(self, batch: Batch) -> None:
        for problem in batch.fatal:
            raise ValueError(problem)
        if data := self.data_in_use():
            data.report(batch.problems)

    def _collect(self, prefix: str, alone: bool = False) -> dict[str, float]:
        """Join all ranks' sums, and average each metric over the files that have it."""
        sums: dict[str, np.ndarray] = {}
        for part in [self._sums] if alone else gather(self._sums):
            for name, row in part.items():
                sums[name] = sums.get(name, 0) + row
        self._sums, self.file_sums = {}, sums
        self.per_file = {
            name: {"loss": float(row[1] / row[0]), **self.describe(row[2:])} for name, row in sorted(sums.items())
        }
        self.metrics = mean_scores(prefix, self.per_file)
        if len(self.metrics) < 2 and not alone and not self.trainer.sanity_checking:
            raise ValueError(
                "all of the audio to be scored is silent or was skipped; repair it, or choose other files with val_path"
            )
        return self.metrics
