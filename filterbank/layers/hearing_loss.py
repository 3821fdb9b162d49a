"""Audio as a listener with a hearing loss would hear it."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backends import cache, modes
from ..backends.precision import floored
from ..bank import Gammatone
from ..core import audiograms, checks, streams
from ..core.filters import Filters, Recipe
from ..ops import energy, equalize, taps
from .base import as_rows, from_rows
from .equalizer import GainLayer, broadcast
from .streaming import accepted


class State(NamedTuple):
    """Those of the frames that measure each band's level, and of the equalizer."""

    levels: Any
    audio: equalize.State

    def detach(self) -> "State":
        return streams.detach(self)


class HearingLoss(GainLayer):
    """Simulate raised thresholds and loudness recruitment: ``(..., T)`` audio to audio, ``delay`` samples late.

    Under 105 dB SPL, a band at ``L`` with a loss of ``HL`` comes out at ``105 + (L - 105) 105 / (105 - HL)``. So a
    sound at the listener's threshold comes out at 0 dB SPL, and a very loud one is unchanged. It does not smear the
    spectrum, as a damaged ear also does. It is differentiable in the audio and in the bank.

    Args:
        bank: The bands. Their levels are read through filters three times as wide.
        audiogram: In dB HL, as for :func:`filterbank.metrics.haspi`. Values are held between 0 and 100.
        level: The dB SPL of a signal whose RMS is 1.
        hop_length: Samples between changes of gain. About 2 ms suits speech.
        delay: In samples. The bands are filters of twice this length, so a longer delay separates low bands more
            sharply.

    >>> x = torch.randn(320)
    >>> out = HearingLoss(Gammatone(16000, 32), None, level=65, hop_length=32, delay=96)(x)
    >>> torch.allclose(out[96:], x[:-96], atol=1e-5)
    True
    """

    _frequencies: list[float]
    _losses: list[float]
    _shape: list[int]

    def __init__(
        self, bank: Gammatone, audiogram: audiograms.Given, *, level: float, hop_length: int, delay: int
    ) -> None:
        super().__init__(bank, hop_length=hop_length, delay=delay)
        if not bank.carrier:
            raise ValueError("HearingLoss needs a bank with carrier=True, so that each band has a frequency")
        self._frequencies, losses = audiograms.checked(audiogram)
        self._losses, self._shape = losses.flatten().tolist(), list(losses.shape)
        self.level = audiograms.checked_level(level)

    def forward(self, x: Tensor) -> Tensor:
        """``(..., T)`` audio as the listener hears it. The audiogram's leading axes broadcast with the audio's."""
        checks.audio("audio", x)
        if not torch.jit.is_scripting() and not modes.portable():
            audiograms.leading_shape(x.shape, self._shape)
        rows, hop = as_rows(self._working(x), 1), self.hop_length
        wide = self._wide(True)
        frames = energy.energy(rows, wide, self._framing(wide.size, (x.size(-1) + hop - 1) // hop), self.engine)
        gains = self._gains(from_rows(frames, x, 1), self._exponents().to(frames.dtype))
        return self._equalized(x, gains).to(self._result_dtype(x))

    def step(self, chunk: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Take the next ``(..., n)`` samples. Returns the audio of each completed hop, and the next state."""
        checks.signal("chunk", chunk)
        working, (levels, equalizer, exponents) = self._stream(chunk, self.hop_length, self.delay)
        if exponents.dim() > 2:
            audiograms.leading_shape(chunk.shape, self._shape)
        heard, played = accepted(state, State) or (None, None)
        frames, heard = levels.step(working, heard)
        gains = self._gains(frames, exponents)
        out, played = equalizer.step(*(broadcast(working, gains) if exponents.dim() > 2 else (working, gains)), played)
        return out.to(self._result_dtype(chunk)), State(heard, played)

    def arguments(self) -> dict[str, Any]:
        losses = torch.tensor(self._losses, dtype=torch.float64, device="cpu").view(self._shape)
        return {
            "audiogram": audiograms.Audiogram(self._frequencies, losses).plain(),
            "level": self.level,
        } | super().arguments()

    def fix_stream(self) -> None:
        from ..ops.energy.fixed import FixedStream

        super().fix_stream()
        self.fixed_stream = FixedStream(self.fixed_stream[0]), *self.fixed_stream[1:]

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> tuple[energy.Stream, equalize.Stream, Tensor]:
        wide = taps.normalised(self._wide(False), self.engine)
        levels = energy.Stream(wide, self._framing(wide.size, 0), self.engine, dtype, reused)
        return levels, super()._new_stream(dtype, reused), self._exponents().to(dtype)

    def _wide(self, may_be_open: bool) -> Recipe:
        """Through the bank's own filters, a tone between two centres would read low, and the law would magnify that."""
        own = self._recipe(may_be_open)
        f = own.filters
        wide = Filters(torch.ones_like(f.amplitude), f.order, 3 * f.decay, f.omega, f.phase, f.chirp)
        return Recipe(wide, own.size, "analytic", own.ends, own.found)

    def _framing(self, size: int, count: int) -> energy.Framing:
        """Windows of 10 ms or two hops, held back so that each is centred on the audio that gets its gain."""
        hop = self.hop_length
        win = max(2 * hop, self.bank.sample_rate // 100)
        lag = self.delay - win // 2
        return energy.Framing(size, hop, win, hop, count, [lag] * (self.bank.n_filters if lag > 0 else 0))

    def _exponents(self) -> Tensor:
        """``(..., C, 1)``: the dB of gain for each dB of a band's level."""
        centres = self._recipe(True).filters.omega * (self.bank.sample_rate / (2 * math.pi))
        losses, frequencies = (
            cache.listed(centres, self._losses).view(self._shape),
            cache.listed(centres, self._frequencies),
        )
        loss = audiograms.interpolated(losses, frequencies, centres).clamp(0, 100)
        return (loss / (105 - loss))[..., None]

    def _gains(self, frames: Tensor, exponents: Tensor) -> Tensor:
        """A tone's analytic band has twice the tone's power. Gains stop 400 dB down, short of denormals."""
        under = floored(frames * (10 ** ((self.level - 105) / 10) / 2), 1e-13).log().clamp(max=0)
        return (0.5 * exponents * under).clamp(min=-46).exp()
