"""An ear that may be impaired, as a front end."""

from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backends import modes
from ..backends.precision import widest
from ..core import audiograms, checks
from ..ops import ear
from .file import Saveable


class Ear(Saveable):
    """The envelopes in Kates's model of the ear: ``(..., T)`` audio to ``(..., 32, ceil(T / hop_length))`` frames.

    A frame is the mean over its hop, in dB above the listener's threshold. The filters widen with the level of the
    whole clip, so the layer can't stream. The bands are delayed to be in step with the lowest, by up to 18 ms. It has
    nothing to train, and is differentiable in the audio.

    Args:
        sample_rate: Of the audio, in Hz. The model itself runs at 24 kHz.
        audiogram: In dB HL, as for :func:`filterbank.metrics.haspi`. ``None`` is normal hearing.
        level: The dB SPL of a signal whose RMS is 1.
        hop_length: Samples in a frame. The default is 10 ms.

    >>> Ear(16000, [20, 30, 40, 50, 60, 60], level=65)(torch.randn(2, 1600)).shape
    torch.Size([2, 32, 10])
    """

    def __init__(
        self, sample_rate: int, audiogram: audiograms.Given = None, *, level: float, hop_length: int | None = None
    ) -> None:
        super().__init__()
        self.sample_rate, self.level = checks.rate(sample_rate, 1000), audiograms.checked_level(level)
        self.audiogram, self.engine = audiograms.checked(audiogram).standard().tolist(), "auto"
        least = -(-self.sample_rate // ear.RATE)  # A frame must hold a sample of the model's.
        self.hop_length = (
            round(self.sample_rate / 100) if hop_length is None else checks.samples("hop_length", hop_length, least)
        )

    @property
    def center_freq(self) -> Tensor:
        """The 32 centres in Hz, from 80 to 8,000."""
        return torch.tensor(ear.CENTRES, dtype=torch.get_default_dtype())

    def forward(self, x: Tensor) -> Tensor:
        """``(..., 32, frames)`` levels in dB above threshold, for ``(..., T)`` audio."""
        checks.audio("audio", x)
        losses, length = torch.tensor(self.audiogram, dtype=torch.float64, device="cpu"), x.size(-1)
        shape, count = audiograms.leading_shape(x.shape, losses.shape), -(-length // self.hop_length)
        if not shape.numel() * length:
            return x.sum(-1)[..., None, None].expand(*shape, ear.BANDS, count)
        rows = x.to(torch.promote_types(x.dtype, torch.float32)).expand(*shape, -1).reshape(-1, length)
        with modes.full_precision(x):
            hearing = tuple(map(tuple, losses.expand(*shape, 6).reshape(-1, 6).tolist()))
            if ear.batch.suits(x, self.sample_rate):
                frames = self._frames(rows, hearing, count, True)
            else:
                items = zip(rows.split(1), hearing, strict=True)
                frames = torch.cat([self._frames(row, (own,), count, False) for row, own in items])
        return frames.reshape(*shape, ear.BANDS, count).to(x.dtype)

    def arguments(self) -> dict[str, Any]:
        return {
            "sample_rate": self.sample_rate,
            "audiogram": self.audiogram,
            "level": self.level,
            "hop_length": self.hop_length,
        }

    def _frames(self, x: Tensor, hearing: ear.Hearing, count: int, at_once: bool) -> Tensor:
        up, down = Fraction(ear.RATE, self.sample_rate).limit_denominator(320).as_integer_ratio()
        x = ear.resampled(x, up, down, None)[0]
        if at_once:
            levels = ear.batch.envelopes(x, hearing, self.level)
        else:
            cochlea = ear.cochlea(x, hearing, self.level, False, self.engine)
            bands = cochlea.bands(slice(None))
            levels = ear.hair_cells(bands, hearing, self.level, None, cochlea.delays, None, self.engine).squeeze(1)
        edges = (torch.arange(count + 1, device=x.device) * (self.hop_length * up) // down).clamp(max=levels.size(2))
        totals = functional.pad(levels, (1, 0)).cumsum(2, dtype=widest(x.device)).index_select(2, edges)
        return (totals.diff(dim=2) / edges.diff().clamp(min=1)).to(x.dtype)
