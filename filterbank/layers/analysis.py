"""Audio to sub-bands."""

from typing import Any

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import checks
from ..core.polyphase import checked_stride, stride_argument
from ..ops import convolve, open_length, strided, taps
from ..ops.convolve import Span
from .base import as_rows, from_rows
from .streaming import StreamLayer, accepted


class Analysis(StreamLayer):
    """Filter ``(..., T)`` audio into ``(..., C, T)`` sub-bands: ``y[c, t] = sum_k h[c, k] x[t - k]``.

    Args:
        bank: The filters. Layers may share one.
        mode: ``"causal"`` keeps ``T`` samples; ``"full"`` keeps the tails too, ``T + K - 1``.
        analytic: Return complex sub-bands, whose magnitude is the envelope and whose real part is the usual output.
        engine: ``"auto"``, ``"masked"``, ``"grouped"``, ``"fft"`` or ``"triton"``. They agree up to rounding.
        stride: Keep only the samples 0, ``stride``, ``2 stride`` and so on.

    >>> Analysis(Gammatone(16000, 32))(torch.randn(2, 1000)).shape
    torch.Size([2, 32, 1000])
    """

    def __init__(
        self, bank: Gammatone, *, mode: str = "causal", analytic: bool = False, engine: str = "auto", stride: int = 1
    ) -> None:
        super().__init__(bank, engine, convolve.ENGINES)
        checks.choice("mode", mode, ("causal", "full"))
        if isinstance(analytic, str):
            raise TypeError(f"analytic must be True or False, got {analytic!r}")
        self.mode = mode
        self.analytic = bool(analytic)
        self.stride = checked_stride(stride)
        if mode == "full":
            bank.length.tails = bank.length.size

    def forward(self, x: Tensor) -> Tensor:
        """``(..., T)`` audio to ``(..., C, ceil(T / stride))`` bands. Under ``"full"``, ``T`` grows by ``K - 1``."""
        checks.audio("audio", x)
        rows, full = as_rows(self._working(x), 1), self.mode == "full"
        recipe = self._recipe(not full)
        if not torch.jit.is_scripting() and recipe.found is not None:
            out = open_length.analyse(rows, recipe, self.analytic, self.stride, self.engine)
        else:
            filters, tail = taps.taps(recipe, rows.dtype, self.analytic, self.engine), recipe.size - 1 if full else 0
            if full and self.bank.length.tails not in (0, recipe.size):
                self.bank.length.tails = recipe.size
            if self.stride > 1:
                out = strided.analyse(rows, filters, 0, tail, self.stride, self.engine)
            else:
                out = convolve.convolve(rows[:, None], filters, Span(0, x.size(-1) + tail, False), self.engine)
        return from_rows(out if self.analytic else out.to(self._result_dtype(x)), x, 1)

    def step(self, chunk: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Filter the next ``(..., n)`` samples of a stream. Returns their ``(..., C, m)`` bands, and the next state.

        ``m`` is ``n`` at a stride of 1. For the tails of ``"full"``, end with ``K - 1`` zeros.
        """
        checks.signal("chunk", chunk)
        working, stream = self._stream(chunk, self.analytic, self.stride)
        kind = strided.State if self.stride > 1 else convolve.State
        out, state = stream.step(working, accepted(state, kind))
        return out if self.analytic or working is chunk else out.to(self._result_dtype(chunk)), state

    def arguments(self) -> dict[str, Any]:
        return {"mode": self.mode, "analytic": self.analytic, "engine": self.engine} | stride_argument(self.stride)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"stride": 1} | state)

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> Any:
        if self.stride > 1:
            return strided.AnalysisStream(self._taps(dtype), self.stride, self.engine)
        return convolve.Stream(self._taps(dtype), False, self.engine, reused)

    def _taps(self, dtype: torch.dtype) -> Tensor:
        return taps.taps(self._recipe(), dtype, self.analytic, self.engine)
