"""Audio to frames of energy."""

import warnings
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..backends import modes
from ..bank import Gammatone
from ..core import checks, limits, streams
from ..ops import energy, pcen
from ..ops.energy.stream import state_after
from . import compression as compress
from .base import as_rows, from_rows
from .framed import FrameLayer
from .streaming import StreamLayer, StreamState, accepted

Lengths = TypeVar("Lengths", int, Tensor)


class State(NamedTuple):
    """The states of a cochleagram's two stages. The second is ``None`` without PCEN."""

    energy: Any
    pcen: Any

    def detach(self) -> "State":
        return streams.detach(self)


class Cochleagram(FrameLayer, StreamLayer):
    """``(..., T)`` audio to ``(..., C, ceil(T / hop))`` causal frames, trainable in every quantity of the bank.

    ``E[m] = sum_j w[j] |y[(m + 1) hop - win + j]|^2``, where ``y`` is the analytic output of a filter and ``w`` is a
    periodic Hann window that sums to 1.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames; ``None`` is 10 ms.
        win_length: Samples in the window; ``None`` is 25 ms.
        compression: ``"pcen"`` (trainable, kept as ``.pcen``), ``"log"`` for ``log(E + 1e-10)``, ``"db"`` for the
            same in decibels, ``"power"`` for the cube root, or ``None`` for ``E``.
        engine: ``"auto"``; ``"fast"``, which gives up some accuracy in quiet frames for speed; one of the methods
            ``"recursive"``, ``"fft"`` and ``"triton"``; or the references ``"grouped"`` and ``"masked"``.
        center: Make ``T // hop + 1`` frames, with frame ``m`` centred on sample ``m hop``.
        align: Move each band earlier by its filter's delay, so that a click comes at the same time in all of them.
            Those shifts are set now, from the bank as it is. They are saved with the layer, and do not follow training.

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
    ) -> None:
        super().__init__(bank, engine, checks.flag("align", align))
        self.center = checks.flag("center", center)
        checks.choice("compression", compression, ("pcen", "log", "db", "power", None))
        hop, win = (max(1, round(seconds * bank.sample_rate)) for seconds in (0.01, 0.025))
        self.hop_length = hop if hop_length is None else checks.whole("hop_length", hop_length)
        self.win_length = win if win_length is None else checks.whole("win_length", win_length)
        limits.enforce(
            "hop_length or win_length", max(self.hop_length, self.win_length), limits.TAPS, "both count samples"
        )
        if win_length is None and self.hop_length > win:
            warnings.warn(
                f"hop_length={self.hop_length} is longer than the default window of {win} samples, so no frame sees "
                f"the audio between windows; pass win_length, such as {2 * self.hop_length}",
                stacklevel=2,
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

        If the items are padded, give their ``lengths`` as ``(...)`` integers. Each then gives the frames that it would
        alone, followed by silent ones.
        """
        checks.signal("audio", x)
        rows, hop = as_rows(self._working(x), 1), self.hop_length
        if lengths is not None:
            if not torch.jit.is_scripting():
                lengths = checked_lengths(lengths, x)
            lengths = lengths.reshape(-1, 1)
            rows = torch.where(torch.arange(rows.size(1), dtype=torch.int64, device=x.device) < lengths, rows, 0.0)
        frames = self._energy(rows, self.framing(rows.size(1)))
        if lengths is not None:
            starts = torch.arange(frames.size(2), dtype=torch.int64, device=x.device) * hop
            frames = torch.where((starts < lengths + int(self.center))[:, None], frames, 0.0)
        out = self._compress(frames) if self.pcen is None else self.pcen(frames)
        return from_rows(out.to(self._result_dtype(x)), x, 1)

    def step(self, chunk: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Take the next ``(..., n)`` samples of a stream, and a state that is ``None`` at first.

        Returns the ``(..., C, m)`` frames that end within those samples, and the next state.
        """
        checks.signal("chunk", chunk)
        compressor = self.pcen
        settings = self.hop_length, self.win_length, self.center, compressor and compressor.eps, *self.advances
        working, (first, second) = self._stream(chunk, *settings, also=compressor)
        heard, smoothed = accepted(state, State, self._upgraded) or (None, None)
        frames, after = first.step(working, heard)
        if second is None:
            out = self._compress(frames)
        else:
            out, smoothed = second.step(frames, smoothed, first.counted(heard, frames))
        return out if working is chunk else out.to(self._result_dtype(chunk)), State(after, smoothed)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        return (checked_counts(lengths) + self.hop_length - 1 + self.center) // self.hop_length

    def framing(self, length: int) -> energy.Framing:
        """Where the frames of ``length`` samples lie."""
        hop, win = self.hop_length, self.win_length
        return self._framing(
            hop, win, win - win // 2 if self.center else hop, (length + hop - 1 + int(self.center)) // hop
        )

    def uncompressed(self) -> "Cochleagram":
        """A layer on the same bank that gives this one's energies."""
        changed: dict[str, Any] = {"compression": None}
        layer = Cochleagram(self.bank, **self.arguments() | changed)
        layer.advances[:] = self.advances
        return layer

    def arguments(self) -> dict[str, Any]:
        sizes = {"hop_length": self.hop_length, "win_length": self.win_length, "compression": self.compression}
        return sizes | {"engine": self.engine, "center": self.center, "align": bool(self.advances)}

    def fix_stream(self) -> None:
        from ..ops.energy.fixed import FixedStream

        super().fix_stream()
        self.fixed_stream = FixedStream(self.fixed_stream[0]), self.fixed_stream[1]

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> tuple[energy.Stream, pcen.Stream | None]:
        first, after = energy.Stream(self._recipe(), self.framing(0), self.engine, dtype, reused), self.pcen
        return first, None if after is None else pcen.Stream(after.values(dtype), after.eps, after.engine, reused)

    def _upgraded(self, old: StreamState) -> State:
        if self.pcen is None or old.smoothed is None:
            return State(state_after(old.past, old.seen), None)
        smoothing = self.pcen.smoothing.detach().double()
        weight = (1 - (1 - smoothing) ** self.framing(0).complete(old.seen)) / smoothing
        return State(
            state_after(old.past, old.seen),
            pcen.State(torch.stack([old.totals, weight.to(old.totals).expand_as(old.totals)])),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"center": False, "advances": []} | state)  # Version 1 had neither.

    def _compress(self, frames: Tensor) -> Tensor:
        kind = self.compression
        if kind is None:
            return frames
        if kind == "power":
            return compress.power(frames)
        return compress.log(frames) if kind == "log" else compress.decibels(frames)


def checked_counts(lengths: Lengths) -> Lengths:
    if not isinstance(lengths, Tensor):
        return lengths if isinstance(lengths, torch.SymInt) else checks.whole("lengths", lengths, 0)
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must count samples, as integers, got {lengths.dtype}")
    return lengths


def checked_lengths(given: Tensor, x: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        return given
    lengths = checked_counts(given if isinstance(given, Tensor) else torch.as_tensor(given))
    if lengths.shape != x.shape[:-1]:
        raise ValueError(
            f"lengths must have the audio's leading shape, {list(x.shape[:-1])}, got {list(lengths.shape)}"
        )
    if lengths.is_cpu and not torch.compiler.is_compiling() and not modes.transformed():
        wrong = lengths[(lengths < 0) | (lengths > x.size(-1))]
        if len(wrong):
            raise ValueError(f"lengths must be from 0 to the audio's {x.size(-1)} samples, got {int(wrong[0])}")
    return lengths.to(x.device, non_blocking=x.is_cuda and lengths.is_cpu)  # MPS might read it once it is freed.
