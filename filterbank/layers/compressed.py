"""What a cochleagram and a gammatonegram share: their framing, compression, padded batches and streams."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import checks
from ..core.private_torch import own_child
from ..ops import clock, energy, pcen
from . import compression as compress
from .base import as_rows, from_rows
from .framed import FrameLayer, hop_and_window
from .padding import Lengths, checked_counts, per_row, within
from .stages import Stages, State
from .streaming import StreamLayer

_NO_CLOCK = clock.Clock(0, 0, 0.0, 0, 0)


class CompressedFrames(FrameLayer, StreamLayer):
    """Frames of energy, compressed. A subclass finds the energies, of whole signals and of streams.

    Where the hop is not a whole number of samples, ``ratio`` has its numerator and denominator, and ``_clock`` places
    the frames among what the subclass reads them from. Otherwise ``ratio`` is empty.
    """

    advances: list[int]  # TorchScript reads only the nearest class that has annotations.
    ratio: list[int]
    _clock: clock.Clock

    def __init__(
        self, bank: Gammatone, hop_length: int | None, win_length: int | None, compression: str | None, engine: str,
        center: bool, align: bool, frame_rate: float | None,
    ) -> None:  # fmt: skip
        super().__init__(bank, engine, checks.flag("align", align))
        self.center = checks.flag("center", center)
        checks.choice("compression", compression, ("pcen", "log", "db", "power", None))
        self.hop_length, self.win_length = hop_and_window(bank.sample_rate, hop_length, win_length, frame_rate)
        self.ratio = [] if isinstance(self.hop_length, int) else [*clock.exact(self.hop_length).as_integer_ratio()]
        self._clock, self._given_rate = _NO_CLOCK, None if frame_rate is None else float(frame_rate)
        if self.hop_length > max(0.84 * self.win_length, 1):
            warnings.warn(
                f"windows of {self.win_length} samples, {self.hop_length:g} apart, leave gaps in which a click is over "
                "12 dB down; leave out one of hop_length and win_length, and it will suit the other",
                stacklevel=3,
            )
        self.compression = compression
        # The smoother forgets in the same time whatever the hop: 0.04 a frame at 10 ms.
        smoothing = max(1 - 0.96 ** (self.hop_length / (0.01 * bank.sample_rate)), pcen.MIN_SMOOTHING)
        self.pcen = None
        if compression == "pcen":
            self.pcen = compress.PCEN(bank.n_filters, smoothing=smoothing).to(bank.device, bank.dtype)
            self.pcen.engine = engine

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., C, frames)`` compressed energies.

        If the items are padded, give their ``lengths`` as integers, whose shape is ``(...)`` or a beginning of it. Each
        item then gives the frames that it would alone, followed by silent ones.
        """
        checks.audio("audio", x)
        rows = as_rows(self._working(x), 1)
        if lengths is not None:
            lengths = per_row(lengths, x)
            rows = within(rows, lengths)
        hop, parts = self._hop()
        if len(self.ratio) == 0:
            frames = self._energies(rows)
        else:
            count = (rows.size(1) * parts + hop - 1 + int(self.center)) // hop
            first, early = clock.places(self._clock, 0, count, rows.device)
            frames = self._timed_energies(rows, first, early)
        if lengths is not None:
            frames = within(frames, (lengths * parts + hop - 1 + int(self.center)) // hop)
        out = self._compress(frames) if self.pcen is None else self.pcen(frames)
        return from_rows(out.to(self._result_dtype(x)), x, 1)

    def step(self, chunk: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Take the next ``(..., n)`` samples of a stream, and a state that is ``None`` at first.

        Returns the ``(..., C, m)`` frames that end within those samples, and the next state. With a hop that
        is not whole, a cochleagram's frame may come up to a quarter of a window later.
        """
        if type(chunk) is not Tensor or chunk.dtype is not torch.float32 or not chunk.ndim:
            checks.signal("chunk", chunk)
        compressor = own_child(self, "pcen")
        settings = self.hop_length, self.win_length, self.center, compressor and compressor.eps, *self.advances
        working, stages = self._stream(chunk, *settings, also=compressor)
        out, state = stages.step(working, state)
        out = self._compress(out) if compressor is None else out
        return out if working is chunk else out.to(self._result_dtype(chunk)), state

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        (hop, parts), counts = self._hop(), checked_counts(lengths)
        return (
            (counts.long() if isinstance(counts, Tensor) and parts > 1 else counts) * parts + hop - 1 + self.center
        ) // hop  # type: ignore[return-value]

    def framing(self, length: int, size: int | None = None) -> energy.Framing:
        """Where the frames of ``length`` samples lie, for filters of ``size`` taps or of the bank's present number."""
        hop, win = int(self.hop_length), self.win_length
        end, count = win - win // 2 if self.center else hop, (length + hop - 1 + int(self.center)) // hop
        return self._framing(self.bank.length.size if size is None else size, hop, win, end, count)

    def uncompressed(self) -> Self:
        """A layer on the same bank that gives this one's energies."""
        kind = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}."))
        layer: Self = kind(self.bank, **self.arguments() | {"compression": None})
        layer.advances[:] = self.advances
        layer.mirror()
        return layer

    def arguments(self) -> dict[str, Any]:
        hop = {"frame_rate": self._given_rate} if self.ratio else {"hop_length": self.hop_length}
        return hop | {"win_length": self.win_length, "compression": self.compression, "center": self.center}

    def fix_stream(self) -> None:
        if self.ratio:
            raise ValueError(
                f"at {self.frame_rate:g} frames a second, chunks would not all give as many frames, as an exported "
                "stream's must; use a hop_length, or export the layer for whole signals"
            )
        super().fix_stream()
        self.fixed_stream.first = self._fixed(self.fixed_stream.first)

    def upgrade(self, state_dict: dict[str, Any], prefix: str, version: int | None) -> None:
        """PCEN's entries are of the same release as the bank's, which say more."""
        if self.pcen is not None and self.bank.is_absolute(state_dict, prefix + "bank."):
            state_dict.pop(prefix + "pcen.stored_start", None)
            self.pcen.upgrade(state_dict, prefix + "pcen.", 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"ratio": [], "_clock": _NO_CLOCK} | state)

    def _hop(self) -> tuple[int, int]:
        return (self.ratio[0], self.ratio[1]) if len(self.ratio) > 0 else (int(self.hop_length), 1)

    def _first_middle(self) -> float:
        return self.win_length % 2 / 2 if self.center else self.hop_length - self.win_length / 2

    def _energies(self, rows: Tensor) -> Tensor:
        """``(B, C, frames)`` for ``(B, T)`` audio."""
        raise NotImplementedError

    def _timed_energies(self, rows: Tensor, first: Tensor, early: Tensor) -> Tensor:
        """The same at the clock's places."""
        raise NotImplementedError

    def _stream_of_energies(self, dtype: torch.dtype, reused: bool) -> Any:
        raise NotImplementedError

    def _fixed(self, stream: Any) -> Any:
        """That stream in fixed shapes, for export."""
        raise NotImplementedError

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> Stages:
        first, after = self._stream_of_energies(dtype, reused), self.pcen
        return Stages(
            first, None if after is None else pcen.Stream(after.values(dtype), after.eps, after.engine, reused)
        )

    def _compress(self, frames: Tensor) -> Tensor:
        kind = self.compression
        if kind is None:
            return frames
        if kind == "power":
            return compress.power(frames)
        return compress.log(frames) if kind == "log" else compress.decibels(frames)
