"""Sub-bands to their envelopes, as an inner hair cell has them."""

from typing import Any

from torch import Tensor

from ..core import checks, limits
from ..ops import haircell
from .file import Saveable
from .streaming import accepted


class HairCell(Saveable):
    """Half-wave rectify ``(..., C, T)`` bands, smooth them by a causal Butterworth low-pass, and thin them out.

    Args:
        sample_rate: Of the bands, in Hz.
        cutoff: Where the low-pass is 3 dB down, in Hz.
        order: Of the low-pass, up to 16.
        stride: Samples 0, ``stride``, ``2 stride`` and so on are kept, ``ceil(T / stride)`` in all.

    >>> import torch
    >>> HairCell(16000, stride=4)(torch.randn(2, 8, 1000)).shape
    torch.Size([2, 8, 250])
    """

    _lowpass: haircell.Lowpass

    def __init__(self, sample_rate: int, cutoff: float = 1000.0, *, order: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.sample_rate, self.cutoff = checks.rate(sample_rate), checks.number("cutoff", cutoff, 0)
        if not 1e-6 * self.sample_rate < self.cutoff < 0.499999 * self.sample_rate:
            raise ValueError(f"cutoff must lie well between 0 and Nyquist, {self.sample_rate / 2:g} Hz, got {cutoff:g}")
        self.order, self.stride = checks.whole("order", order), checks.samples("stride", stride)
        limits.enforce("order", self.order, 16, "use a lower one")
        self._lowpass, self.engine = haircell.butterworth(self.order, self.cutoff / self.sample_rate), "auto"
        limits.enforce(
            "the low-pass's length", self._lowpass.size, limits.TAPS, "move the cutoff away from 0 and Nyquist"
        )

    def forward(self, bands: Tensor) -> Tensor:
        """``(..., C, T)`` bands to ``(..., C, ceil(T / stride))`` envelopes, in the same unit."""
        checks.signal("bands", bands)
        return haircell.transduce(bands, self._lowpass, 0, self.stride, self.engine)

    def step(self, chunk: Tensor, state: haircell.State | None = None) -> tuple[Tensor, haircell.State]:
        """Take the next ``(..., C, n)`` samples of a stream. Returns their envelopes, and the next state."""
        checks.signal("chunk", chunk)
        return haircell.step(chunk, accepted(state, haircell.State), self._lowpass, self.stride, self.engine)

    def arguments(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate, "cutoff": self.cutoff, "order": self.order, "stride": self.stride}
