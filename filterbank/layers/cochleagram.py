"""Audio to frames of energy."""

import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..backends import modes
from ..bank import Gammatone
from ..core import checks, limits
from ..ops import energy, pcen, stream
from . import compression as compress
from . import streaming
from .base import as_rows, from_rows
from .framed import FrameLayer
from .streaming import StreamState

Lengths = TypeVar("Lengths", int, Tensor)


class Cochleagram(FrameLayer):
    """``(..., T)`` audio to ``(..., C, ceil(T / hop))`` causal frames, trainable in every quantity of the bank.

    ``E[m] = sum_j w[j] |y[(m + 1) hop - win + j]|^2``, where ``y`` is the analytic output of a filter and ``w`` is a
    periodic Hann window that sums to 1.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames; ``None`` is 10 ms.
        win_length: Samples in the window; ``None`` is 25 ms.
        compression: ``"pcen"`` (trainable, kept as ``.pcen``), ``"log"`` for ``log(E + 1e-10)``, ``"db"`` for the
            same in decibels, ``"power"`` for the cube root, or ``None`` for ``E``.
        engine: ``"auto"``, ``"recursive"``, ``"fft"``, ``"triton"``, or the references ``"grouped"`` and ``"masked"``.
        center: Make ``T // hop + 1`` frames, with frame ``m`` centred on sample ``m hop``.
        align: Advance each band by its filter's delay, so that a click is upright. The advances are set now, from the
            bank as it is, and are saved with the layer.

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
            self.pcen.engine = energy.helpers(engine)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With integer ``lengths`` of shape ``(...)``, each item gives the frames it would alone, and then silence."""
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

    def step(self, chunk: Tensor, state: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """The frames that end within the next ``(..., n)`` samples. Zeros after the signal bring out the last ones."""
        bank, compressor, hop, win = self.bank, self.pcen, self.hop_length, self.win_length
        values, working = bank.snapshot(compressor), chunk
        if not streaming.is_plain(chunk, values):
            checks.signal("chunk", chunk)
            working = self._working(chunk)

        def build() -> stream.Frames:
            after = None
            if compressor is not None:
                # Another layer's state always comes this way, and the kernels do not check their indices.
                if state is not None and state.smoothed is not None and state.smoothed.shape[-1] != bank.n_filters:
                    raise ValueError(
                        f"the state is from a stream of {state.smoothed.shape[-1]} filters, and this layer has "
                        f"{bank.n_filters}; keep one state per layer and stream"
                    )
                after = stream.Compressor(compressor.values(working.dtype), compressor.eps, compressor.engine)
            recipe = self._recipe(energy.helpers(self.engine))
            return stream.Frames(recipe, self.framing(0), compressor=after, engine=self.engine)

        key = values, self.engine, working.dtype, hop, win, compressor and compressor.eps, self.center, *self.advances
        out, state = streaming.step(working, state, bank.kernel_size + win + max(self.advances or [0]), key, build)
        out = self._compress(out) if compressor is None else out
        return out if working is chunk else out.to(self._result_dtype(chunk)), state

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

    def learned(self) -> dict[str, Any]:
        if self.pcen is None:
            return super().learned()
        return super().learned() | self.pcen.learned() | {"eps": self.pcen.eps}

    def relearn(self, learned: dict[str, Any]) -> None:
        super().relearn(learned)
        if self.pcen is not None:
            self.pcen.relearn(learned)
            self.pcen.eps = checks.number("eps", learned["eps"], 1e-30)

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
