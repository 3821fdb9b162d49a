"""Audio made by a hidden bank from random binary events, to see whether training finds that bank."""

from typing import Any

import numpy as np
import torch

from ...bank import Gammatone
from ...bank.quantities import OF_ANY_BANK
from ...core import checks
from ...core.events import Events
from ...layers.synthesis import Synthesis
from .base import BankData, Item, Items


class SyntheticEvents(BankData):
    """Clips from a hidden bank, which is the task's starting bank with some quantities replaced.

    Args:
        hidden: Each replaced quantity's values, one per filter, such as ``{"gain": [0.5, 2.0]}``.
        length: Samples per clip.
        density: The chance of an event, per filter and sample.
        snr_db: The level of each clip over the white noise added to it; ``None`` adds none.
        n_train: Clips to train on.
        n_val: Other clips, for validation and tests.
    """

    def __init__(
        self,
        hidden: dict[str, list[float]] | None = None,
        length: int = 1000,
        density: float = 0.01,
        snr_db: float | None = 30.0,
        n_train: int = 256,
        n_val: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden = dict(hidden or {})
        for name in self.hidden:
            checks.choice("each key of hidden", name, OF_ANY_BANK)
        self.length = checks.whole("length", length)
        self.density = checks.number("density", density, 0)
        self.snr_db = None if snr_db is None else checks.number("snr_db", snr_db)
        self.n_train, self.n_val = checks.whole("n_train", n_train), checks.whole("n_val", n_val)

    def has_events(self) -> bool:
        return True

    def items(self, part: str, bank: Gammatone) -> Items:
        task: Any = self.trainer and self.trainer.lightning_module
        hidden = Gammatone.from_arguments({**task.start, **self.hidden, "trainable": False})
        indices = range(self.n_val, self.n_val + self.n_train) if part == "train" else range(self.n_val)
        return _Clips(Synthesis(hidden), indices, self.length, self.density, self.snr_db)


class _Clips(Items):
    def __init__(self, synthesis: Synthesis, seeds: range, length: int, density: float, snr_db: float | None) -> None:
        self.synthesis, self.seeds, self.length, self.density, self.snr_db = synthesis, seeds, length, density, snr_db

    def __len__(self) -> int:
        return len(self.seeds)

    def name(self, index: int) -> str:
        return f"synthetic-{self.seeds[index]}"

    def read(self, index: int, random: np.random.Generator) -> Item:
        random = np.random.default_rng(self.seeds[index])  # A clip is the same in every epoch.
        struck = random.random((self.length, self.synthesis.bank.n_filters)) < self.density
        time, channel = torch.from_numpy(struck).nonzero().unbind(1)
        events = Events(time, channel, torch.ones(len(time)))
        audio = self.synthesis(events, length=self.length)
        if self.snr_db is not None:
            noise = torch.from_numpy(random.standard_normal(self.length, np.float32))
            audio = audio + noise * audio.square().mean().sqrt() * 10 ** (-self.snr_db / 20)
        return Item(self.name(index), audio, events)
