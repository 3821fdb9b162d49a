"""Sub-bands or events to audio."""

from typing import Any

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import checks
from ..core.events import Events, check_events
from ..core.polyphase import checked_stride, stride_argument
from ..ops import convolve, open_length, scatter, strided, taps
from ..ops.convolve import Span
from .base import as_rows, from_rows
from .streaming import StreamLayer, accepted


class Synthesis(StreamLayer):
    """Drive each filter with its own input and sum: ``y[t] = sum_c sum_k h[c, k] x[c, t - k]``.

    The input is dense, ``(..., C, T)``, or :class:`Events` with ``length=``. Events are scattered straight into the
    output by every engine but ``"masked"``, and are differentiable in the bank and in their amplitudes.

    Args:
        bank: The filters. Layers may share one.
        engine: ``"auto"``, ``"masked"``, ``"grouped"``, ``"fft"`` or ``"triton"``. They agree up to rounding.
        stride: The samples of dense input stand this far apart in the audio. Events keep their own times.

    >>> synthesis = Synthesis(Gammatone(16000, 32))
    >>> synthesis(torch.randn(2, 32, 1000)).shape
    torch.Size([2, 1000])
    >>> synthesis(Events(torch.tensor([0, 80]), torch.tensor([2, 9]), torch.ones(2)), length=400).shape
    torch.Size([400])
    """

    def __init__(self, bank: Gammatone, *, engine: str = "auto", stride: int = 1) -> None:
        super().__init__(bank, engine, convolve.ENGINES)
        self.stride = checked_stride(stride)

    def forward(self, x: Tensor | tuple[Tensor, Tensor, Tensor], length: int | None = None) -> Tensor:
        """``(..., length)`` audio. For dense input, ``length`` defaults to ``T stride``; more keeps the tails."""
        if not torch.jit.is_scripting():
            if isinstance(x, Events):
                check_events(x, self.bank.n_filters)
            else:
                checks.signal("the input, unless it is filterbank.Events,", x)  # type: ignore[arg-type]
            if length is not None and not torch.compiler.is_compiling() and not torch.jit.is_tracing():
                length = checks.whole("length", length, 0)
        if isinstance(x, Tensor):
            return self._dense(x, length, True).squeeze(-2)
        if length is None:
            raise ValueError("events need length=, the number of samples to render")
        return self._sparse(Events(x[0], x[1], x[2]), length)

    @torch.jit.export
    def bands(self, x: Tensor) -> Tensor:
        """Each filter's output for ``(..., C, T)`` input, before the sum."""
        return self._dense(x, None, False)

    def step(self, chunk: Tensor, state: convolve.State | None = None) -> tuple[Tensor, convolve.State]:
        """Take the next ``(..., C, n)`` inputs of a stream. Returns ``(..., n stride)`` audio, and the next state."""
        checks.signal("chunk", chunk, self.bank.n_filters)
        working, stream = self._stream(chunk, self.stride)
        out, state = stream.step(working, accepted(state, convolve.State))
        return out if working is chunk else out.to(self._result_dtype(chunk)), state

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | stride_argument(self.stride)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"stride": 1} | state)

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> Any:
        if self.stride > 1:
            return strided.SynthesisStream(self._taps(dtype), self.stride, self.engine)
        return convolve.Stream(self._taps(dtype), True, self.engine, reused)

    def _taps(self, dtype: torch.dtype) -> Tensor:
        return taps.taps(self._recipe(), dtype, False, self.engine)

    def _dense(self, x: Tensor, length: int | None, summed: bool) -> Tensor:
        checks.signal("the input", x, self.bank.n_filters)
        rows, size = as_rows(self._working(x), 2), x.size(-1) * self.stride if length is None else length
        recipe, stride = self._recipe(True), self.stride if summed else 1
        rows = strided.spread(rows, self.stride) if stride != self.stride else rows
        if not torch.jit.is_scripting() and recipe.found is not None:
            out = open_length.synthesise(rows, recipe, Span(0, size, summed), stride, self.engine)
        else:
            filters = taps.taps(recipe, rows.dtype, False, self.engine)
            if stride > 1:
                out = strided.synthesise(rows, filters, 0, size, stride, self.engine)[:, None]
            else:
                out = convolve.convolve(rows, filters, Span(0, size, summed), self.engine)
        return from_rows(out.to(self._result_dtype(x)), x, 2)

    def _sparse(self, events: Events, length: int) -> Tensor:
        amplitude, recipe = as_rows(self._working(events.amplitude), 1), self._recipe(True)
        rows = Events(as_rows(events.time, 1).long(), as_rows(events.channel, 1).long(), amplitude)
        if not torch.jit.is_scripting() and recipe.found is not None:
            out = open_length.render(rows, recipe, length, self.engine)
        else:
            out = scatter.render(rows, taps.taps(recipe, amplitude.dtype, False, self.engine), length, self.engine)
        return from_rows(out.to(self._result_dtype(events.amplitude)), events.amplitude, 1)
