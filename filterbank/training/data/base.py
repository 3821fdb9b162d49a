"""What every data module shares: reproducible epochs, sharding across ranks, and the form of a batch."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from ...bank import Gammatone
from ...core import checks
from ...core.events import Events

_NO_EVENTS = Events(torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long), torch.zeros(0))


@dataclass
class Item:
    """One stretch of audio. ``weight`` is its share of the batch's loss: zero for padding, or if it has a problem."""

    name: str
    audio: Tensor
    events: Events | None = None
    label: int = 0
    problem: str = ""
    fatal: bool = False  # The problem is a mistake that other files may share unseen, so skipping would hide it.
    weight: float = 0.0


@dataclass
class Batch:
    """Items padded to one length. The lists stay on the host, so reading them never stalls a device."""

    audio: Tensor
    events: Events
    label: Tensor
    weight: Tensor
    names: list[str]
    lengths: list[int]
    has_events: list[bool]
    counted: list[bool]
    problems: dict[str, str]
    fatal: list[str]

    def __len__(self) -> int:
        return len(self.names)


def collate(items: Sequence[Item]) -> Batch:
    events = zip(*(item.events or _NO_EVENTS for item in items), strict=True)
    return Batch(
        audio=pad_sequence([item.audio for item in items], batch_first=True),
        events=Events(*(pad_sequence(list(parts), batch_first=True) for parts in events)),
        label=torch.tensor([item.label for item in items]),
        weight=torch.tensor([item.weight for item in items]),
        names=[item.name for item in items],
        lengths=[len(item.audio) for item in items],
        has_events=[item.events is not None for item in items],
        counted=[item.weight > 0 for item in items],
        problems={item.name: item.problem for item in items if item.problem},
        fatal=[item.problem for item in items if item.fatal],
    )


def _start_worker(_: int) -> None:
    """Ctrl-C can cut a batch's handover short, and the worker's sending thread would then print a traceback."""
    report = sys.excepthook
    sys.excepthook = lambda kind, *rest: None if issubclass(kind, ConnectionError | EOFError) else report(kind, *rest)


class Items(Dataset[Item]):
    """Items that are read only when asked for. A file's fault travels in the item, so that no worker dies of it."""

    def __len__(self) -> int:
        raise NotImplementedError

    def name(self, index: int) -> str:
        raise NotImplementedError

    def read(self, index: int, random: np.random.Generator) -> Item:
        raise NotImplementedError

    def spread(self, most: int) -> list[Item]:
        return list(self.each(most))

    def each(self, most: int) -> Iterator[Item]:
        """Up to ``most`` readable items from all over the set, the same on every rank."""
        indices = np.unique(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))
        return (item for index in indices if not (item := self[int(index), 0, 1.0]).problem)

    def __getitem__(self, key: tuple[int, int, float]) -> Item:
        index, seed, weight = key
        try:
            item = self.read(index, np.random.default_rng([seed, index]))
        except (ValueError, OSError) as error:
            return Item(self.name(index), torch.zeros(1), _NO_EVENTS, problem=str(error))
        item.weight = weight
        return item


class Shard(DistributedSampler):
    """One rank's part of an epoch, which depends only on the seed and the epoch's number.

    Ranks take turns through one order, so together they see the batches that a single process would. Where items run
    out, ranks get repeats of weight zero. Being a ``DistributedSampler`` tells Lightning not to shard it again.
    """

    def __init__(self, items: Items, batch_size: int, ranks: int, rank: int, seed: Callable[[], int] | None) -> None:
        super().__init__(items, ranks, rank, shuffle=seed is not None)
        self.count, self.global_batch, self.epoch_seed = len(items), batch_size * ranks, seed

    def __iter__(self) -> Iterator[Any]:
        seed = self.epoch_seed() if self.epoch_seed else 0
        order = np.random.default_rng(seed).permutation(self.count) if self.shuffle else range(self.count)
        for place in range(self.rank, self.total_size, self.num_replicas):
            in_batch = min(self.global_batch, self.count - place // self.global_batch * self.global_batch)
            yield int(order[place % self.count]), seed, self.num_replicas / in_batch if place < self.count else 0.0


class Split(NamedTuple):
    """How a fit draws on its data.

    Attributes:
        uses_all: Whether training takes every file, so that validation scores files that were trained on.
        longest: How many samples of a training segment a step looks at, if not all. No more than that need be read.
    """

    uses_all: bool = False
    longest: int | None = None


class BankData(LightningDataModule):
    """The base of the data modules. They take the sample rate from the task's bank, so the two cannot disagree.

    Args:
        batch_size: Items per step on each device.
        num_workers: Processes that read ahead; 0 reads in the training process.
    """

    uses_all, longest = Split()  # as the fit's plan has set them

    def __init__(self, batch_size: int = 8, num_workers: int = 0) -> None:
        super().__init__()
        self.batch_size = checks.whole("batch_size", batch_size)
        self.num_workers = checks.whole("num_workers", num_workers, 0)
        self.seed = torch.initial_seed() % 2**32
        self._resumed_at = 0
        self.skipped: dict[str, str] = {}  # the files that could not be read, each with the reason

    def items(self, part: str, bank: Gammatone) -> Items:
        """The items of "train", "val", "test" or "predict"."""
        raise NotImplementedError

    def follow(self, split: Split) -> None:
        self.uses_all, self.longest = split

    def suggest(self, setting: str) -> Any:
        """What the data suggest for a setting of the task that was left open, or ``None``."""
        return 16000 if setting == "sample_rate" else None

    def has_events(self) -> bool:
        """Is any training item known to bring its events?"""
        return False

    def short_name(self, name: str) -> str:
        """An item's name as a relative path, under which to keep its prediction."""
        return os.path.basename(name)

    def report(self, problems: dict[str, str]) -> None:
        """Hear of the files that a batch could not read."""
        for problem in problems.values():
            raise ValueError(problem)

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.seed = self.trainer.strategy.broadcast(self.seed)

    def state_dict(self) -> dict[str, Any]:
        trainer: Any = self.trainer
        epochs, batches = trainer.fit_loop.epoch_progress.current, trainer.fit_loop.epoch_loop.batch_progress
        following = epochs.ready if batches.is_last_batch else epochs.processed  # current_epoch lags at an epoch's end.
        return {"seed": self.seed, "epoch": max(following, self._resumed_at), "batch_size": self.batch_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed, self._resumed_at = state_dict["seed"], state_dict["epoch"]

    def _epoch(self) -> int:
        """Workers begin to read a resumed epoch before Lightning has moved its counter on, or called set_epoch."""
        return max(self.trainer.current_epoch if self.trainer else 0, self._resumed_at)

    def train_dataloader(self) -> DataLoader[Item]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Item]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Item]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Item]:
        return self._loader("predict")

    def _loader(self, part: str) -> DataLoader[Item]:
        trainer: Any = self.trainer
        if trainer is None:
            raise ValueError("this data module reads at its task's sample rate; pass both to a Trainer")
        items = self.items(part, trainer.lightning_module.bank)
        size = 1 if part == "predict" else self.batch_size
        seed = (lambda: (self.seed << 32) + self._epoch()) if part == "train" else None
        shard = Shard(items, size, trainer.world_size, trainer.global_rank, seed)
        workers = self.num_workers
        return DataLoader(
            items,
            batch_size=size,
            sampler=shard,
            num_workers=workers,
            collate_fn=collate,
            worker_init_fn=_start_worker,
            persistent_workers=workers > 0,
        )
