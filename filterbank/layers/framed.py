"""What the layers that make frames share: the advances that put each band's frames in step."""

import copy
from typing import Any

import torch

from ..bank import Gammatone
from ..core import checks
from ..core.filters import Filters, Recipe
from ..ops import energy
from .base import BankLayer


class FrameLayer(BankLayer):
    """A layer of frames. ``advances`` has a number of samples per filter, or is empty if the bands are not aligned."""

    advances: list[int]

    def __init__(self, bank: Gammatone, engine: str, align: bool) -> None:
        super().__init__(bank, engine, energy.ENGINES)
        self.advances = _advances(bank) if align else []  # changed only in place, since detached views share it
        self.add_buffers()

    def stored(self) -> dict[str, Any]:
        return {"stored_advances": list(self.advances)} if self.advances else {}

    def restore(self, stored: dict[str, Any]) -> None:
        if "stored_advances" in stored:
            given = checks.per_filter("advances", stored["stored_advances"], self.bank.n_filters)
            self.advances[:] = [checks.samples("each of advances", advance, 0) for advance in given]

    def _recipe_and_advances(self, may_be_open: bool) -> Recipe:
        if not torch.jit.is_scripting():
            self._heed_advances()
        bank = self.bank
        return self._recipe(may_be_open, bank.even_frames[0] and bank.carrier and bank.norm == "peak")

    @torch.jit.unused
    def _heed_advances(self) -> None:
        self.heed_buffers()

    def _framing(self, size: int, hop: int, win: int, end: int, count: int) -> energy.Framing:
        """Frames whose first, before any advance, ends at sample ``end``."""
        most = max(self.advances) if len(self.advances) > 0 else 0
        return energy.Framing(size, hop, win, end + most, count, [most - a for a in self.advances])


def hop_and_window(sample_rate: int, hop_length: int | None, win_length: int | None) -> tuple[int, int]:
    """One that is left out follows the other, so that no click between two frames is over 12 dB down."""
    usual_hop, usual_win = (max(1, round(seconds * sample_rate)) for seconds in (0.01, 0.025))
    win = None if win_length is None else checks.samples("win_length", win_length)
    if hop_length is None:
        return usual_hop if win is None or usual_hop <= 0.8 * win else max(win // 2, 1), win or usual_win
    hop = checks.samples("hop_length", hop_length)
    return hop, win or (usual_win if hop <= round(0.02 * sample_rate) else 2 * hop)


@torch.no_grad()
def host_filters(bank: Gammatone) -> Filters:
    """The bank's filters, for a constructor to read. On the meta device, they are those that it will start with."""
    if bank.device.type == "meta":
        bank = copy.deepcopy(bank).to_empty(device="cpu")
        bank.reset_parameters()
    return bank.recipe().filters


def _advances(bank: Gammatone) -> list[int]:
    """To the centroid of each filter's energy, in whole milliseconds: filters of one advance can be run together."""
    filters, step = host_filters(bank), max(round(bank.sample_rate / 1000), 1)
    centroid = ((filters.order - 0.5) / filters.decay - 1).clamp(0, bank.kernel_size)  # Tap 0 is one sample in.
    return [step * round(samples / step) for samples in centroid.tolist()]
