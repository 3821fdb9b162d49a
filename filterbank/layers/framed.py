"""What the layers that make frames share: the advances that put each band's frames in step."""

from typing import Any

import torch
from torch import Tensor

from ..bank import Gammatone
from ..bank.state import KeepsSettings
from ..core import checks, limits
from ..ops import energy
from .base import BankLayer


class FrameLayer(BankLayer, KeepsSettings):
    """A layer of frames. ``advances`` has a number of samples per filter, or is empty if the bands are not aligned."""

    advances: list[int]

    def __init__(self, bank: Gammatone, engine: str, align: bool) -> None:
        super().__init__(bank, engine, energy.ENGINES)
        self.advances = _advances(bank) if align else []  # changed only in place, since detached views share it
        self.register_settings()

    def stored(self) -> dict[str, Any]:
        return {"stored_advances": self.advances} if self.advances else {}

    def restore(self, stored: dict[str, Any]) -> None:
        if "stored_advances" in stored:
            self._advance(stored["stored_advances"])

    def learned(self) -> dict[str, Any]:
        return {"advances": list(self.advances)} if self.advances else {}

    def relearn(self, learned: dict[str, Any]) -> None:
        if "advances" in learned:
            self._advance(learned["advances"])

    def _advance(self, advances: Any) -> None:
        samples = [
            checks.whole("each of advances", a, 0) for a in checks.per_filter("advances", advances, self.bank.n_filters)
        ]
        limits.enforce("an advance", max(samples), limits.TAPS, "it counts samples")
        self.advances[:] = samples

    def _framing(self, hop: int, win: int, end: int, count: int) -> energy.Framing:
        """Frames whose first, before any advance, ends at sample ``end``."""
        most = max(self.advances) if len(self.advances) > 0 else 0
        return energy.Framing(self.bank.kernel_size, hop, win, end + most, count, [most - a for a in self.advances])

    def _energy(self, rows: Tensor, framing: energy.Framing) -> Tensor:
        return energy.energy(rows, self._recipe(energy.helpers(self.engine)), framing, self.engine)


@torch.no_grad()
def _advances(bank: Gammatone) -> list[int]:
    """To the centroid of each filter's energy, in whole milliseconds: filters of one advance can be run together."""
    if bank.device.type == "meta":
        return [0] * bank.n_filters  # until a state dict is loaded
    filters, step = bank.recipe().filters, max(round(bank.sample_rate / 1000), 1)
    centroid = ((filters.order - 0.5) / filters.decay - 1).clamp(0, bank.kernel_size)  # Tap 0 is one sample in.
    return [step * round(samples / step) for samples in centroid.tolist()]
