"""Audio to sub-bands."""

from typing import Any

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import checks
from ..ops import convolve, stream, taps
from ..ops.convolve import Span
from . import streaming
from .base import BankLayer, as_rows, from_rows
from .streaming import StreamState


class Analysis(BankLayer):
    """Filter ``(..., T)`` audio into ``(..., C, T)`` sub-bands: ``y[c, t] = sum_k h[c, k] x[t - k]``.

    Args:
        bank: The filters. Layers may share one.
        mode: ``"causal"`` keeps ``T`` samples; ``"full"`` keeps the tails too, ``T + K - 1``.
        analytic: Return complex sub-bands, whose magnitude is the envelope and whose real part is the usual output.
        engine: ``"auto"``, ``"masked"``, ``"grouped"``, ``"fft"`` or ``"triton"``. They agree up to rounding.

    >>> Analysis(Gammatone(16000, 32))(torch.randn(2, 1000)).shape
    torch.Size([2, 32, 1000])
    """

    def __init__(self, bank: Gammatone, *, mode: str = "causal", analytic: bool = False, engine: str = "auto") -> None:
        super().__init__(bank, engine, convolve.ENGINES)
        checks.choice("mode", mode, ("causal", "full"))
        if isinstance(analytic, str):
            raise TypeError(f"analytic must be True or False, got {analytic!r}")
        self.mode = mode
        self.analytic = bool(analytic)

    def forward(self, x: Tensor) -> Tensor:
        checks.signal("audio", x)
        rows = as_rows(self._working(x), 1)[:, None]
        tail = self.bank.kernel_size - 1 if self.mode == "full" else 0
        out = convolve.convolve(rows, self._taps(rows.dtype), Span(0, x.size(-1) + tail, False), self.engine)
        return from_rows(out if self.analytic else out.to(self._result_dtype(x)), x, 1)

    def step(self, chunk: Tensor, state: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """Filter the next ``(..., n)`` samples of a stream. For the tails of ``"full"``, end with ``K - 1`` zeros."""
        checks.signal("chunk", chunk)
        working = self._working(chunk)

        def build() -> stream.Bands:
            return stream.Bands(self._taps(working.dtype), summed=False, engine=self.engine)

        key = self.bank.snapshot(), self.engine, working.dtype, self.analytic
        out, state = streaming.step(working, state, self.bank.kernel_size - 1, key, build)
        return out if self.analytic or working is chunk else out.to(self._result_dtype(chunk)), state

    def arguments(self) -> dict[str, Any]:
        return {"mode": self.mode, "analytic": self.analytic, "engine": self.engine}

    def _taps(self, dtype: torch.dtype) -> Tensor:
        helpers = convolve.helpers(self.engine)
        return taps.taps(self._recipe(helpers), dtype, self.analytic, helpers)
