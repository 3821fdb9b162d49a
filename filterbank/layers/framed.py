"""What the layers that make frames share: the advances that put each band's frames in step."""

import copy
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..bank import Gammatone, check_bank
from ..core import checks, limits
from ..core.filters import Filters, Recipe
from ..ops import clock, energy
from .base import BankLayer


class FrameLayer(BankLayer):
    """A layer of frames. ``advances`` has a number of samples per filter, or is empty if the bands are not aligned."""

    advances: list[int]
    __jit_unused_properties__ = ["frame_rate"]  # noqa: RUF012

    if TYPE_CHECKING:  # TorchScript takes its type from its value, which is a float only where it is not whole.
        hop_length: Any

    def __init__(self, bank: Gammatone, engine: str, align: bool) -> None:
        super().__init__(bank, engine, energy.ENGINES)
        self.advances = _advances(bank) if align else []  # changed only in place, since detached views share it
        self.add_buffers()

    @property
    def frame_rate(self) -> float:
        """Frames a second."""
        return self.bank.sample_rate / self.hop_length

    def frame_times(self, n: int) -> Tensor:
        """The middle of each of ``n`` frames, in seconds from the first sample: float64, on the CPU.

        Unless the bands are aligned, a sound shows in each one later than that, by its filter's delay.
        """
        steps = torch.arange(checks.whole("n", n, 0), dtype=torch.float64, device="cpu")
        return (self._first_middle() + steps * self.hop_length) / self.bank.sample_rate

    def _first_middle(self) -> float:
        """In samples."""
        raise NotImplementedError

    def replace_bank(self, bank: Any) -> None:
        """For a layer that makes its own bank, when it is loaded."""
        if (check_bank(bank).sample_rate, bank.n_filters) != (self.bank.sample_rate, self.bank.n_filters):
            raise ValueError(f"the bank must have {self.bank.n_filters} filters at {self.bank.sample_rate} Hz")
        self.bank = bank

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


def hop_and_window(
    sample_rate: int, hop_length: int | None, win_length: int | None, frame_rate: float | None = None
) -> tuple[Any, int]:
    """One that is left out follows the other, so that no click between two frames is over 12 dB down.

    The hop is an int, unless ``frame_rate`` gives one that is not whole.
    """
    usual_hop, usual_win = (max(1, round(seconds * sample_rate)) for seconds in (0.01, 0.025))
    win = None if win_length is None else checks.samples("win_length", win_length)
    if frame_rate is not None and hop_length is not None:
        raise ValueError("frame_rate and hop_length both set how far apart the frames are; give one of them")
    if frame_rate is None and hop_length is None:
        return usual_hop if win is None or usual_hop <= 0.8 * win else max(win // 2, 1), win or usual_win
    hop = checks.samples("hop_length", hop_length) if frame_rate is None else hop_of(sample_rate, frame_rate)
    return hop, win or (usual_win if hop <= round(0.02 * sample_rate) else math.ceil(2 * hop))


def hop_of(sample_rate: int, frame_rate: float) -> Any:
    """In samples: an int if it is whole, and otherwise a float."""
    hop = sample_rate / checks.number("frame_rate", frame_rate, 0)
    if not 1e-3 <= hop <= limits.TAPS:
        raise ValueError(
            f"frame_rate must be from {sample_rate / limits.TAPS:.3g} to {1000 * sample_rate:,} frames a second at "
            f"{sample_rate} Hz, got {frame_rate:g}"
        )
    return round(hop) if clock.exact(hop).denominator == 1 else hop


@torch.no_grad()
def host_filters(bank: Gammatone) -> Filters:
    """The bank's filters, for a constructor to read. On the meta device, they are those that it will start with."""
    if bank.device.type == "meta":
        bank = copy.deepcopy(bank).to_empty(device="cpu")
        bank.reset_parameters()
    return bank.recipe().filters


def centroids(bank: Gammatone) -> Tensor:
    """Of each filter's energy, in samples. A band's level follows that of a noise or a click this much later."""
    filters = host_filters(bank)
    return ((filters.order - 0.5) / filters.decay - 1).clamp(0, bank.kernel_size)  # Tap 0 is one sample in.


def _advances(bank: Gammatone) -> list[int]:
    """In whole milliseconds, since filters of one advance can be run together."""
    step = max(round(bank.sample_rate / 1000), 1)
    return [step * round(samples / step) for samples in centroids(bank).tolist()]
