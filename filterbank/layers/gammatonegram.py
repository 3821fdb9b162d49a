"""Audio to frames of energy, by one STFT."""

import functools
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backends import cache
from ..bank import Gammatone
from ..core import checks, limits
from ..core.sizes import fft_size
from ..ops import clock, energy, open_length, stft, taps
from .base import as_rows, from_rows
from .compressed import CompressedFrames
from .framed import host_filters


class Gammatonegram(CompressedFrames):
    """``(..., T)`` audio to ``(..., C, T // hop + 1)`` frames: an STFT's power, weighted by the bank's power responses.

    It costs about what a mel spectrogram does, on any device, and every filter can learn. Its window is the square root
    of Hann, so wide filters give the frames and the level of ``Cochleagram(bank, center=True, align=True)``. Narrow
    ones are blurred, since it has the resolution of an STFT.

    Args:
        bank: The filters. Layers may share one.
        n_fft: An even number, and at least the window's length. ``None`` is a quick size whose bins are close enough
            for the narrowest filter as it is now, up to four windows.
        hop_length: As for :class:`Cochleagram`.
        win_length: As for :class:`Cochleagram`.
        compression: As for :class:`Cochleagram`.
        center: Centre frame ``m`` on sample ``m hop``. Otherwise there are ``ceil(T / hop)`` causal frames.
        frame_rate: As for :class:`Cochleagram`. Each window starts at the sample nearest to its exact place.

    >>> Gammatonegram(Gammatone(16000, 40))(torch.randn(2, 16000)).shape
    torch.Size([2, 40, 101])
    """

    def __init__(
        self,
        bank: Gammatone,
        *,
        n_fft: int | None = None,
        hop_length: int | None = None,
        win_length: int | None = None,
        compression: str | None = "pcen",
        center: bool = True,
        frame_rate: float | None = None,
    ) -> None:
        super().__init__(bank, hop_length, win_length, compression, "auto", center, False, frame_rate)
        if self.ratio:
            found = clock.centred(Fraction(*self.ratio), self._first_middle() + 0.5, self.win_length, 1)
            self._clock = found._replace(reach=self.win_length)
        self.n_fft = _quick_size(bank, self.win_length) if n_fft is None else checks.whole("n_fft", n_fft, 2)
        if self.n_fft % 2 or self.n_fft < self.win_length:
            raise ValueError(f"n_fft must be even, and at least win_length, {self.win_length}; got {self.n_fft}")
        limits.enforce("n_filters x n_fft", bank.n_filters * self.n_fft, limits.BANK_TAPS, "use a smaller n_fft")

    def arguments(self) -> dict[str, Any]:
        return {"n_fft": self.n_fft} | super().arguments()

    def weights(self, dtype: torch.dtype) -> Tensor:
        """``(C, n_fft // 2 + 1)``: how much of each bin's power each filter takes."""
        if not torch.jit.is_scripting():
            return self._kept_weights(dtype)
        return self._new_weights(dtype)

    @torch.jit.unused
    def _kept_weights(self, dtype: torch.dtype) -> Tensor:
        return cache.kept(self, "weights", self._key((self.n_fft, dtype)), lambda: self._new_weights(dtype))

    def _new_weights(self, dtype: torch.dtype) -> Tensor:
        recipe = self._recipe_and_advances(True)
        if not torch.jit.is_scripting() and recipe.found is not None:
            return open_length.weights(recipe, self.n_fft, dtype)
        return stft.weights(taps.folded(recipe, dtype, self.n_fft, self.engine))

    def _energies(self, rows: Tensor) -> Tensor:
        return stft.energy(rows, self.weights(rows.dtype), self.framing(rows.size(1), 0))

    def _timed_energies(self, rows: Tensor, first: Tensor, early: Tensor) -> Tensor:
        win = self.win_length
        padded = functional.pad(rows, (win, win + int(self.hop_length) + 2))
        return _at(self.weights(rows.dtype), win, padded, first + win, early)

    def _stream_of_energies(self, dtype: torch.dtype, reused: bool) -> Any:
        if self.ratio:
            return clock.Stream(self._clock, None, functools.partial(_at, self.weights(dtype), self.win_length))
        return stft.Stream(self.weights(dtype), self.framing(0, 0))

    def _fixed(self, stream: Any) -> Any:
        return stft.FixedStream(stream)


def _at(weights: Tensor, win: int, x: Tensor, first: Tensor, early: Tensor) -> Tensor:
    """The frames whose windows start at these samples."""
    framing = energy.Framing(0, win, win, win, first.size(0), torch.jit.annotate(list[int], []))
    return from_rows(stft.energy(clock.runs(as_rows(x, 1), first, win), weights, framing), x, 1)


def _quick_size(bank: Gammatone, win: int) -> int:
    """With bins this close, the narrowest filter's level on white noise is right to about half a dB."""
    filters = host_filters(bank)
    wanted = float((3.1 * filters.order.sqrt() / filters.decay).max())
    return 2 * fft_size(-(-int(min(max(wanted, win), 4 * win)) // 2), [1, 3, 5, 25])
