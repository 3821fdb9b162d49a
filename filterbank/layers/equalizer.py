"""Gains on frames, applied to the audio itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backends import cache, modes
from ..backends.precision import widest
from ..bank import Gammatone
from ..core import checks, limits
from ..ops import equalize, open_length, taps
from .base import as_rows, from_rows
from .streaming import StreamLayer, accepted


class GainLayer(StreamLayer):
    """A layer that puts gains, one a hop, on the bands of audio."""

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

    def arguments(self) -> dict[str, Any]:
        return {"hop_length": self.hop_length, "delay": self.delay}

    def _equalized(self, x: Tensor, gains: Tensor) -> Tensor:
        hop, length, count = self.hop_length, x.size(-1), gains.size(-1)
        x, gains = broadcast(x, gains)
        dtype = torch.promote_types(self._result_dtype(x), gains.dtype)
        working = torch.promote_types(dtype, torch.float32)
        rows, frames = as_rows(self._working(x), 1).to(working), as_rows(self._working(gains), 2).to(working)
        frames = torch.cat([frames[:, :, :1].sum(2, keepdim=True), frames], 2)  # The first frame holds from the start.
        padded = functional.pad(rows, (2 * self.delay, count * hop - length))
        out = equalize.equalize(padded, frames, self._bands().to(working), hop, self.engine)
        return from_rows(functional.pad(out, (0, length - count * hop)).to(dtype), x, 1)

    def _bands(self) -> Tensor:
        if not torch.jit.is_scripting():
            return self._kept_bands()
        return self._new_bands()

    @torch.jit.unused
    def _kept_bands(self) -> Tensor:
        return cache.kept(self, "bands", self._key((self.delay,)), self._new_bands)

    def _new_bands(self) -> Tensor:
        """In float64, since a share far down the skirts is a ratio of faint numbers."""
        recipe, dtype = self._recipe(True), widest(self.bank.device)
        if not torch.jit.is_scripting() and recipe.found is not None:
            return open_length.bands(recipe, self.delay)
        return equalize.bands(taps.taps(recipe, dtype, False, "auto"), self.delay)

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> Any:
        return equalize.Stream(self._bands().to(dtype), self.hop_length, self.engine, reused)


class Equalizer(GainLayer):
    """Apply ``(..., C, ceil(T / hop))`` gains to the bands of ``(..., T)`` audio: ``sum_c g_c[n] (p_c * x)[n]``.

    The bands ``p_c`` follow the bank's filters, and sum to exactly a delay of ``delay`` samples, so unit gains return
    the input. ``g_c`` is linear between frames, and reaches frame ``m`` at sample ``(m + 1) hop - 1``, where a
    cochleagram's frame ends. The leading axes of audio and gains broadcast. It is differentiable in the audio, the
    gains and the bank.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames.
        delay: In samples. The bands are filters of twice this length, so a longer delay separates low bands more
            sharply.

    >>> x = torch.randn(320)
    >>> out = Equalizer(Gammatone(16000, 32), hop_length=32, delay=96)(x, torch.ones(32, 10))
    >>> torch.allclose(out[96:], x[:-96], atol=1e-5)
    True
    """

    def forward(self, x: Tensor, gains: Tensor) -> Tensor:
        """``(..., T)`` audio, ``delay`` samples late. The gains are factors on amplitude."""
        checks.audio("audio", x)
        checks.signal("gains", gains, self.bank.n_filters)
        hop, length = self.hop_length, x.size(-1)
        count = (length + hop - 1) // hop
        if not torch.jit.is_scripting() and not modes.portable():
            self._check_gains(gains, x, count)
        return self._equalized(x, gains)

    def step(self, chunk: Tensor, gains: Tensor, state: equalize.State | None = None) -> tuple[Tensor, equalize.State]:
        """Take the next ``(..., n)`` samples, and the gains of the frames that end within them.

        Those are the frames that a causal cochleagram's ``step`` gives for the same chunk. A sample comes out once its
        hop's frame is in, so chunks of whole hops come out whole. You may also pass the frame of a hop that is not
        yet complete. Returns that audio, and the next state.
        """
        checks.signal("chunk", chunk)
        checks.signal("gains", gains, self.bank.n_filters)
        promoted = chunk.double() if gains.dtype is torch.float64 else chunk
        working, stream = self._stream(promoted, self.hop_length, self.delay)
        frames = gains if gains.dtype is working.dtype and gains.is_cpu else self._working(gains).to(working.dtype)
        if gains.shape[:-2] != chunk.shape[:-1]:
            self._check_gains(gains, chunk, gains.size(-1))
            working, frames = broadcast(working, frames)
        state = accepted(state, equalize.State)
        out, state = stream.step(working, frames, state)
        return out if working is chunk else out.to(torch.promote_types(self._result_dtype(chunk), gains.dtype)), state

    @torch.jit.unused
    def _check_gains(self, gains: Tensor, x: Tensor, count: int) -> None:
        pairs = zip(gains.shape[-3::-1], x.shape[-2::-1], strict=False)
        if gains.size(-1) != count or not all(a == b or a == 1 or b == 1 for a, b in pairs):
            raise ValueError(
                f"for audio of shape {list(x.shape)} at a hop of {self.hop_length}, gains must have shape "
                f"{[*x.shape[:-1], self.bank.n_filters, count]}, got {list(gains.shape)}; a cochleagram with "
                "that hop_length, and without center or align, has such frames"
            )


def broadcast(x: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """Both with the same leading axes."""
    leading = list(torch.broadcast_tensors(x[..., :0], gains[..., 0, :0])[0].shape[:-1])
    return x.expand(leading + list(x.shape[-1:])), gains.expand(leading + list(gains.shape[-2:]))
