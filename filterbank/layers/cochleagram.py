"""Audio to frames of energy."""

import warnings

import torch
from torch import Tensor

from ..backends import modes
from ..bank import Gammatone
from ..core import checks, limits
from ..ops import energy, pcen, stream
from . import compression as compress
from . import streaming
from .base import BankLayer, as_rows, from_rows
from .streaming import StreamState


class Cochleagram(BankLayer):
    """``(..., T)`` audio to ``(..., C, ceil(T / hop))`` causal frames, trainable in every quantity of the bank.

    ``E[m] = sum_j w[j] |y[(m + 1) hop - win + j]|^2``, where ``y`` is the analytic output of a filter and ``w`` is a
    periodic Hann window that sums to 1.

    Args:
        bank: The filters. Layers may share one.
        hop_length: Samples between frames; ``None`` is 10 ms.
        win_length: Samples in the window; ``None`` is 25 ms.
        compression: ``"pcen"`` (trainable, kept as ``.pcen``), ``"log"`` for ``log(E + 1e-10)``, ``"power"`` for
            the cube root, or ``None`` for ``E``.
        engine: ``"auto"``, ``"recursive"``, ``"fft"``, ``"triton"``, or the references ``"grouped"`` and ``"masked"``.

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
    ) -> None:
        super().__init__(bank, engine, energy.ENGINES)
        checks.choice("compression", compression, ("pcen", "log", "power", None))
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
                lengths = _checked_lengths(lengths, x)
            lengths = lengths.reshape(-1, 1)
            rows = torch.where(torch.arange(rows.size(1), dtype=torch.int64, device=x.device) < lengths, rows, 0.0)
        recipe = self._recipe(energy.helpers(self.engine))
        frames = energy.energy(rows, recipe, hop, self.win_length, self.engine, self.mask)
        if lengths is not None:
            starts = torch.arange(frames.size(2), dtype=torch.int64, device=x.device) * hop
            frames = torch.where((starts < lengths)[:, None], frames, 0.0)
        out = self._compress(frames) if self.pcen is None else self.pcen(frames)
        return from_rows(out.to(self._result_dtype(x)), x, 1)

    def step(self, chunk: Tensor, state: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """The frames that end within the next ``(..., n)`` samples. For a partial last one, fill its hop with zeros."""
        bank, compressor, hop, win = self.bank, self.pcen, self.hop_length, self.win_length
        values, working = bank.snapshot(compressor), chunk
        # The commonest call needs no more checks, which would take as long as filtering it.
        if not (values and values[0][1] is torch.float32 and _is_plain(chunk)):
            checks.signal("chunk", chunk)
            working = self._working(chunk)

        def build() -> stream.Frames:
            after = None
            if compressor is not None:
                # Another layer's state always comes this way, and the kernels do not check their indices.
                if state is not None and state.smoothed is not None and state.smoothed.shape[1] != bank.n_filters:
                    raise ValueError(
                        f"the state is from a stream of {state.smoothed.shape[1]} filters, and this layer has "
                        f"{bank.n_filters}; keep one state per layer and stream"
                    )
                after = stream.Compressor(compressor.values(working.dtype), compressor.eps, compressor.engine)
            recipe = self._recipe(energy.helpers(self.engine))
            return stream.Frames(recipe, hop=hop, win=win, compressor=after, engine=self.engine, mask=self.mask)

        key = values, self.engine, working.dtype, hop, win, compressor and compressor.eps
        out, state = streaming.step(working, state, bank.kernel_size + win, key, build)
        out = self._compress(out) if compressor is None else out
        return out if working is chunk else out.to(self._result_dtype(chunk)), state

    def extra_repr(self) -> str:
        sizes = f"hop_length={self.hop_length}, win_length={self.win_length}"
        return f"{sizes}, compression={self.compression!r}, engine={self.engine!r}"

    def _compress(self, frames: Tensor) -> Tensor:
        kind = self.compression
        if kind is None:
            return frames
        return compress.log(frames) if kind == "log" else compress.power(frames)


def _is_plain(chunk: Tensor) -> bool:
    return type(chunk) is Tensor and chunk.dtype is torch.float32 and chunk.is_cpu and chunk.ndim > 0


def _checked_lengths(given: Tensor, x: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        return given
    lengths = given if isinstance(given, Tensor) else torch.as_tensor(given)
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must count samples, as integers, got {lengths.dtype}")
    if lengths.shape != x.shape[:-1]:
        raise ValueError(
            f"lengths must have the audio's leading shape, {list(x.shape[:-1])}, got {list(lengths.shape)}"
        )
    if lengths.is_cpu and not torch.compiler.is_compiling() and not modes.transformed():
        wrong = lengths[(lengths < 0) | (lengths > x.size(-1))]
        if len(wrong):
            raise ValueError(f"lengths must be from 0 to the audio's {x.size(-1)} samples, got {int(wrong[0])}")
    return lengths.to(x.device, non_blocking=lengths.is_cpu)
