"""Audio to frames of energy, by filtering it."""

import functools
import math
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..bank import Gammatone
from ..ops import clock, energy
from .compressed import CompressedFrames


class Cochleagram(CompressedFrames):
    """``(..., T)`` audio to ``(..., C, ceil(T / hop))`` causal frames, trainable in every quantity of the bank.

    ``E[m] = sum_j w[j] |y[(m + 1) hop - win + j]|^2``, where ``y`` is the analytic output of a filter and ``w`` is a
    periodic Hann window that sums to 1.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames; ``None`` is 10 ms, or half of a window under 12.5 ms.
        win_length: Samples in the window; ``None`` is 25 ms, or twice a hop over 20 ms.
        compression: ``"pcen"`` (trainable, kept as ``.pcen``), ``"log"`` for ``log(E + 1e-10)``, ``"db"`` for the
            same in decibels, ``"power"`` for the cube root, or ``None`` for ``E``.
        engine: ``"auto"``; ``"fast"``, which gives up some accuracy in quiet frames for speed; one of the methods
            ``"recursive"``, ``"fft"`` and ``"triton"``; or the references ``"grouped"`` and ``"masked"``.
        center: Make ``T // hop + 1`` frames, with frame ``m`` centred on sample ``m hop``.
        align: Move each band earlier by its filter's delay, so that a click comes at the same time in all of them.
            Those shifts are set now, from the bank as it is. They are saved with the layer, and do not follow training.
        frame_rate: Frames a second, in place of ``hop_length``. The frames then lie exactly where a hop of
            ``sample_rate / frame_rate`` puts them, though that is not a whole number of samples.

    >>> Cochleagram(Gammatone(16000, 40))(torch.randn(2, 16000)).shape
    torch.Size([2, 40, 100])
    """

    def __init__(
        self,
        bank: Gammatone,
        *,
        hop_length: int | None = None,
        win_length: int | None = None,
        compression: str | None = "pcen",
        engine: str = "auto",
        center: bool = False,
        align: bool = False,
        frame_rate: float | None = None,
    ) -> None:
        super().__init__(bank, hop_length, win_length, compression, engine, center, align, frame_rate)
        if self.ratio:
            # Short frames, whose windows sum to a constant, are pooled again. The two windows together have the
            # variance of the one that was asked for.
            fine, lead = self._fine()
            span = math.sqrt(max(self.win_length**2 - 4 * fine**2 * (fine > 1), 4 * fine**2))
            self._clock = clock.centred(Fraction(*self.ratio), lead + self._first_middle(), span, fine)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"engine": self.engine, "align": bool(self.advances)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"center": False, "advances": []} | state)  # Version 1 had neither.

    def _energies(self, rows: Tensor) -> Tensor:
        recipe = self._recipe_and_advances(True)
        return energy.energy(rows, recipe, self.framing(rows.size(1), recipe.size), self.engine)

    def _fine(self) -> tuple[int, int]:
        """The hop of the short frames, and the silence before the audio that they start in."""
        hop = max(self.win_length // 16, 1)
        return hop, (self.win_length // hop + 2) * hop

    def _timed_energies(self, rows: Tensor, first: Tensor, early: Tensor) -> Tensor:
        (hop, lead), recipe = self._fine(), self._recipe_and_advances(True)
        rows = functional.pad(rows, (lead, int(self.hop_length) + lead + 2 * hop))
        fine = energy.energy(
            rows, recipe, self._framing(recipe.size, hop, 2 * hop, hop, rows.size(1) // hop), self.engine
        )
        return _pooled(self._clock, fine, first, early)

    def _stream_of_energies(self, dtype: torch.dtype, reused: bool) -> Any:
        recipe, (hop, lead) = self._recipe_and_advances(False), self._fine()
        if not self.ratio:
            return energy.Stream(recipe, self.framing(0, recipe.size), self.engine, dtype, reused)
        fine = energy.Stream(recipe, self._framing(recipe.size, hop, 2 * hop, hop, 0), self.engine, dtype, reused)

        def source(chunk: Tensor, state: Any) -> Any:
            return fine.step(functional.pad(chunk, (lead, 0)) if state is None else chunk, state)

        return clock.Stream(self._clock, source, functools.partial(_pooled, self._clock))

    def _fixed(self, stream: Any) -> Any:
        from ..ops.energy.fixed import FixedStream

        return FixedStream(stream)


def _pooled(times: clock.Clock, fine: Tensor, first: Tensor, early: Tensor) -> Tensor:
    return clock.weighted(fine, first, torch.sin(math.pi * clock.shares(times, early, fine.dtype)) ** 2)
