"""The task that trains a cochleagram and a small network together to classify recordings."""

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..algorithms import placement
from ..backends.precision import floored
from ..core import checks
from ..core.files import PathLike
from ..core.private_torch import SeesStateDicts
from ..io.audio import stream_audio
from ..layers import file
from ..layers.base import as_rows, from_rows
from ..layers.compressed import CompressedFrames
from ..layers.loading import FRONT_ENDS
from ..layers.padding import per_row
from . import windows
from .checkpoints import KEY, read_checkpoint
from .data import Batch, Item, LabelledFolder
from .plan import Plan
from .scoring import Metric
from .task import BankTask
from .windows import Window


class Classify(BankTask, SeesStateDicts):
    """A cochleagram, three conv1d layers and pooling over time. No item's result depends on the others in its batch.

    The network sees how each band changes about its mean and, apart from that, the shape of the means across bands.

    Args:
        classes: The labels' names. On the command line the default is all that the data have.
        channels: The width of the network.
        compression: "pcen", "log", "db" or "power".
        layer: The front end: "cochleagram", or the quicker "gammatonegram".
    """

    shown: ClassVar = {"accuracy": Metric("accuracy", "%")}
    fixed_by_weights = (*BankTask.fixed_by_weights, "classes", "channels", "compression", "layer")
    default_lr, placing_items = 0.003, 2000
    classes: list[str]
    clip_seconds: float | None = None  # the usual length of the clips that it was trained on, if that is known
    spectrum: nn.Linear | None  # None in a classifier of version 1, which saw only the changes

    def __init__(
        self,
        sample_rate: int | None = None,
        classes: list[str] | None = None,
        channels: int = 64,
        compression: str = "pcen",
        layer: str = "cochleagram",
        **kwargs: Any,
    ) -> None:
        super().__init__(sample_rate, **kwargs)
        if classes is None or len(set(classes)) < max(len(classes), 2):
            raise ValueError(
                f"classes must name two or more different labels, got {classes!r}; use --data LabelledFolder"
            )
        self.classes, width = [str(name) for name in classes], checks.whole("channels", channels)
        checks.choice("layer", layer, list(FRONT_ENDS))
        own = {"engine": self.engine} if layer == "cochleagram" else {"center": False}
        self.front_end = FRONT_ENDS[layer](self.bank, compression=compression, **own)
        sizes = (self.bank.n_filters, width, width)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(size, width, 5, padding=2 * 2**depth, dilation=2**depth) for depth, size in enumerate(sizes)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in sizes)
        self.head = nn.Linear(2 * width, len(self.classes))
        self.spectrum = nn.Linear(self.bank.n_filters, width, bias=False)

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio at the bank's sample rate to ``(..., classes)`` logits, in the order of ``classes``.

        If the items are padded, give their ``lengths`` as ``(...)`` integers.
        """
        frames = as_rows(self.front_end(audio, lengths), 2).to(self.head.weight.dtype)
        return from_rows(self._network(frames, None if lengths is None else per_row(lengths, audio)[:, 0]), audio, 1)

    def _network(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        real = torch.ones_like(x[:, :1], dtype=torch.bool)
        if lengths is not None:
            real = (torch.arange(x.size(2), device=x.device) * self.front_end.hop_length < lengths[:, None])[:, None]
        count = real.sum(2, keepdim=True).clamp(min=1)
        means = (x * real).sum(2, keepdim=True) / count
        x, shape = (x - means) * real, (means - means.mean(1, keepdim=True))[:, :, 0]
        change = x.square().sum(2, keepdim=True).mean(1, keepdim=True) / count
        x, steady = x * torch.rsqrt(floored(change, 1e-8)), None
        if self.spectrum is not None:
            size = shape.square().mean(1, keepdim=True)
            # PCEN leaves only a trace of the mean spectrum. Scaling that up where the bands vary much over time would
            # let the network learn the speakers, so it is scaled down there.
            size = size if getattr(self.front_end, "pcen", None) is None else size + change[:, 0]
            steady = self.spectrum(shape * torch.rsqrt(floored(size, 1e-6)))[:, None]
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = convolution(x).transpose(1, 2)
            x, steady = norm(x if steady is None else x + steady).transpose(1, 2).relu() * real, None
        return self.head(torch.cat([(x / count).sum(2), x.amax(2)], 1))

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self._logits(batch)
        guess = logits.argmax(1)
        figures = torch.stack([guess == batch.label, torch.ones_like(guess), batch.label, guess], 1)
        return functional.cross_entropy(logits, batch.label, reduction="none"), figures.float()

    def describe(self, sums: np.ndarray) -> dict[str, float]:
        return {"accuracy": float(sums[0] / sums[1])}

    @torch.no_grad()
    def hear(self, blocks: Iterable[Tensor], seconds: float) -> list[Window]:
        """Classify a recording, given as ``(n,)`` blocks, in windows of this length."""
        rate, found = self.bank.sample_rate, []
        cuts = itertools.chain(windows.cut(blocks, max(round(seconds * rate), 1)), [None])
        for own, later in itertools.pairwise(cuts):
            start, audio = own  # type: ignore[misc]
            sound = windows.sound_in(audio, rate, start > 0 or later is not None)
            chances = self(sound.to(self.bank.device)).float().softmax(0).tolist() if len(sound) else None
            found.append(Window(start / rate, (start + len(audio)) / rate, len(sound) / rate, chances))
        return found

    def predict_step(self, batch: Batch, index: int = 0) -> Tensor:
        """One recording's probability of each class, over its windows that hold sound. Those are left in ``heard``."""
        data, name, self.heard = self.data_in_use(), batch.names[0], []
        try:
            if isinstance(data, LabelledFolder) and batch.counted[0]:  # The batch has only the recording's middle.
                seconds = data.window_seconds or self.clip_seconds or data.max_seconds
                self.heard = self.hear(stream_audio(name, self.bank.sample_rate), seconds)
            elif batch.counted[0]:
                self.heard = self.hear(batch.audio[:1], self.clip_seconds or 10.0)
        except (ValueError, OSError) as error:
            if data is None:
                raise
            data.report({name: str(error)})
        return windows.summed(self.heard, len(self.classes))

    def write_prediction(self, prediction: Tensor, path: Path) -> dict[str, object]:
        if prediction.isnan().any():
            return {"label": "", "probability": ""}
        return {"label": self.classes[int(prediction.argmax())], "probability": float(prediction.max())}

    def make_plan(self) -> Plan:
        if isinstance(data := self.data_in_use(), LabelledFolder):
            self.clip_seconds = data.clip_seconds(self.bank.sample_rate)
        return super().make_plan()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["clip_seconds"] = self.clip_seconds

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.clip_seconds = checkpoint[KEY].get("clip_seconds")

    def place(self, items: Iterable[Item], low: float, high: float) -> tuple[Tensor, Tensor]:
        """Where the classes' spectra differ most."""
        rate = self.bank.sample_rate
        spectra, labels = zip(*((placement.spectrum(item.audio, rate), item.label) for item in items), strict=True)
        return placement.cells(
            placement.separation(torch.stack(spectra), labels), self.bank.n_filters, rate / 2, low, high
        )

    def keep(self) -> dict[str, Any]:
        pairs = [(row[4:6] / row[3]).round().astype(int).tolist() for row in self.file_sums.values() if len(row) == 6]
        kept: dict[str, Any] = {"label_and_guess": pairs}
        if isinstance(self.front_end, CompressedFrames):
            with contextlib.suppress(TypeError):  # A subclass that no file can hold is still in the checkpoint.
                kept["front_end.json"] = file.document(self.front_end)
        return kept

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "spectrum"):
            self.spectrum = None

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        if prefix + "head.weight" in state_dict and prefix + "spectrum.weight" not in state_dict:
            self.spectrum = None

    def _logits(self, batch: Batch) -> Tensor:
        return self(batch.audio, torch.tensor(batch.lengths).to(batch.audio.device, non_blocking=batch.audio.is_cuda))


def load_classifier(path: PathLike) -> Classify:
    """For the commands that use a checkpoint without a trainer."""
    checkpoint = read_checkpoint(path)
    if (name := checkpoint[KEY].get("task")) != f"{Classify.__module__}.{Classify.__qualname__}":
        raise ValueError(f"{path} is a checkpoint of {name}, not of Classify; give that run's bank.json as the bank")
    settings = {key: value for key, value in checkpoint["hyper_parameters"].items() if not key.startswith("_")}
    task = Classify(**settings | {"engine": "auto"} if settings.get("engine") == "triton" else settings)
    task.load_state_dict(checkpoint["state_dict"])
    return task.eval()
