"""Audio to sub-bands."""

import torch
from torch import Tensor
from torch.nn import functional

from .. import checks
from ..bank import Gammatone
from ..engines import choose, convolution, direct, modes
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
        super().__init__(bank, engine, choose.CONVOLUTION_ENGINES)
        checks.choice("mode", mode, ("causal", "full"))
        self.mode = mode
        self.analytic = bool(analytic)

    def forward(self, x: Tensor) -> Tensor:
        checks.signal("audio", x)
        rows = as_rows(self._working(x), 1)[:, None]
        tail = self.bank.kernel_size - 1 if self.mode == "full" else 0
        if not torch.jit.is_scripting() and not modes.portable():
            taps = self._filters(rows.dtype)
            out = convolution.convolve(rows, taps, self.mask, 0, x.size(-1) + tail, False, self.engine)
        else:
            padded = functional.pad(rows, (self.bank.kernel_size - 1, tail))
            out = direct.grouped(padded, self.bank._taps(rows.dtype, self.analytic), True)
            if self.analytic:
                out = torch.complex(out[:, : self.bank.n_filters], out[:, self.bank.n_filters :])
        return self._finish(out, x)

    def step(self, chunk: Tensor, state: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """Filter the next ``(..., n)`` samples of a stream. For the tails of ``"full"``, end with ``K - 1`` zeros."""
        checks.signal("chunk", chunk)
        memory = self.bank.kernel_size - 1
        joined, state = streaming.resume(self._working(chunk), state, memory)
        taps, kept = streaming.current_filters(self.bank, state, lambda: self._filters(joined.dtype))
        rows = as_rows(joined, 1)[:, None]
        out = convolution.convolve(rows, taps, self.mask, memory, chunk.size(-1), False, self.engine)
        return self._finish(out, chunk), StreamState(streaming.remember(joined, memory), filters=kept)

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}, analytic={self.analytic}, engine={self.engine!r}"

    def _filters(self, dtype: torch.dtype) -> Tensor:
        return self.bank._filters(dtype, self.analytic, self.engine)

    def _finish(self, out: Tensor, x: Tensor) -> Tensor:
        return from_rows(out if self.analytic else out.to(self._result_dtype(x)), x, 1)
