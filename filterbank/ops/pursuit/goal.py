"""When a pursuit stops."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Goal(NamedTuple):
    """Item ``i`` takes ``counts[i]`` events, or fewer if it reaches ``snr_db``. ``refit`` ends in least squares."""

    counts: Sequence[int]
    refit: bool = False
    snr_db: float | None = None
    lengths: Sequence[int] | None = None  # Each item's own, so that its padding is not coded.

    def items(self, audio: Tensor) -> list[tuple[Tensor, int]]:
        """Each item's audio and count."""
        rows = audio if self.lengths is None else [row[:n] for row, n in zip(audio, self.lengths, strict=True)]
        return list(zip(rows, self.counts, strict=True))

    @property
    def error_share(self) -> float:
        """The share of an item's energy that may be left."""
        return 0.0 if self.snr_db is None else 10 ** (-min(max(self.snr_db, 0.0), 300.0) / 10)
