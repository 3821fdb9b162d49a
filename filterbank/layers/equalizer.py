"""Gains on frames, applied to the audio itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backends import modes
from ..backends.precision import widest
from ..bank import Gammatone
from ..core import checks, limits
from ..ops import equalize, stream, taps
from . import streaming
from .base import BankLayer, as_rows, from_rows
from .streaming import StreamState

_BANDS: dict[Any, Tensor] = {}  # Kept apart from the modules, as the recipes are.


class Equalizer(BankLayer):
    """Apply ``(..., C, ceil(T / hop))`` gains to the bands of ``(..., T)`` audio: ``sum_c g_c[n] (p_c * x)[n]``.

    The bands ``p_c`` follow the bank's filters, and sum to exactly a delay of ``delay`` samples, so unit gains return
    the input. ``g_c`` is linear between frames, and reaches frame ``m`` at sample ``(m + 1) hop - 1``, where a
    cochleagram's frame ends. It is differentiable in the audio, the gains and the bank.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames.
        delay: In samples. A longer one parts the low bands better.

    >>> x = torch.randn(320)
    >>> out = Equalizer(Gammatone(16000, 32), hop_length=32, delay=96)(x, torch.ones(32, 10))
    >>> torch.allclose(out[96:], x[:-96], atol=1e-5)
    True
    """

    def __init__(self, bank: Gammatone, *, hop_length: int, delay: int) -> None:
        super().__init__(bank, "auto", equalize.ENGINES)
        self.hop_length, self.delay = checks.whole("hop_length", hop_length), checks.whole("delay", delay, 0)
        size = 2 * (self.hop_length + self.delay)
        limits.enforce(
            "twice hop_length and delay",
            size,
            min(limits.TAPS, limits.BANK_TAPS // bank.n_filters),
            "both count samples",
        )

    def forward(self, x: Tensor, gains: Tensor) -> Tensor:
        checks.signal("audio", x)
        checks.signal("gains", gains, self.bank.n_filters)
        hop, length = self.hop_length, x.size(-1)
        count = (length + hop - 1) // hop
        if not torch.jit.is_scripting() and not modes.portable():
            self._check_gains(gains, x, count, count)
        dtype = torch.promote_types(self._result_dtype(x), gains.dtype)
        working = torch.promote_types(dtype, torch.float32)
        rows, frames = as_rows(self._working(x), 1).to(working), as_rows(self._working(gains), 2).to(working)
        frames = torch.cat([frames[:, :, :1].sum(2, keepdim=True), frames], 2)  # The first frame holds from the start.
        padded = functional.pad(rows, (2 * self.delay, count * hop - length))
        out = equalize.equalize(padded, frames, self._bands().to(working), hop, self.engine)
        return from_rows(functional.pad(out, (0, length - count * hop)).to(dtype), x, 1)

    def step(self, chunk: Tensor, gains: Tensor, state: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """Take the next ``(..., n)`` samples, and the gains of the frames that end within them.

        Those are the frames that a causal cochleagram's ``step`` gives for the same chunk. A sample comes out once its
        hop's frame is in, so chunks of whole hops come out whole. A hop that has begun may have its frame early.
        """
        bank, hop, working, frames = self.bank, self.hop_length, chunk, gains
        values = bank.snapshot()
        if not (streaming.is_plain(chunk, values) and streaming.is_plain(gains, values)):
            checks.signal("chunk", chunk)
            checks.signal("gains", gains)
            working, frames = self._working(chunk), self._working(gains)
            if frames.dtype != working.dtype:
                working, frames = working.double(), frames.double()
        seen, given = state.seen if isinstance(state, StreamState) and isinstance(state.seen, tuple) else (0, 0)
        *leading, length = chunk.shape
        least, most = (seen + length) // hop - given, -(-(seen + length) // hop) - given
        if gains.shape != (*leading, bank.n_filters, least):
            checks.signal("gains", gains, bank.n_filters)
            self._check_gains(gains, chunk, least, most)

        def build() -> stream.Gains:
            return stream.Gains(self._bands().to(working.dtype), hop, self.engine)

        key = None if frames.requires_grad else values, self.engine, working.dtype, hop, self.delay
        out, state = streaming.step(working, state, 2 * self.delay + hop, key, build, frames)
        return out if working is chunk else out.to(torch.promote_types(self._result_dtype(chunk), gains.dtype)), state

    def arguments(self) -> dict[str, Any]:
        return {"hop_length": self.hop_length, "delay": self.delay}

    @torch.jit.unused
    def _check_gains(self, gains: Tensor, x: Tensor, least: int, most: int) -> None:
        if gains.shape[:-2] != x.shape[:-1] or not least <= gains.size(-1) <= most:
            raise ValueError(
                f"for audio of shape {list(x.shape)} at a hop of {self.hop_length}, gains must have shape "
                f"{[*x.shape[:-1], self.bank.n_filters, max(least, 0)]}, got {list(gains.shape)}; a cochleagram with "
                "that hop_length, and without center or align, has such frames"
            )

    def _bands(self) -> Tensor:
        if not torch.jit.is_scripting():
            return self._kept_bands()
        return self._new_bands()

    @torch.jit.unused
    def _kept_bands(self) -> Tensor:
        if (key := self.bank.snapshot()) is None:
            return self._new_bands()
        if (known := _BANDS.get((key, self.delay))) is None:
            if len(_BANDS) >= 8:
                _BANDS.clear()
            with torch.inference_mode(False), torch.no_grad():
                known = _BANDS[key, self.delay] = self._new_bands()
        return known

    def _new_bands(self) -> Tensor:
        """In float64, since a share far down the skirts is a ratio of faint numbers."""
        return equalize.bands(taps.taps(self._recipe("auto"), widest(self.bank.device), False, "auto"), self.delay)
