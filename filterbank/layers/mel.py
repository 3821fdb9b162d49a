"""The gammatones that stand in for a mel spectrogram's triangles. docs/coming-from.md has the method."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import scales

POOLING = 0.6  # of the STFT's window
_HANN_BINS = 1.5  # a Hann window's equivalent noise bandwidth
_NARROW = 2.0  # in bins


class Mel(NamedTuple):
    """The settings of a mel spectrogram that decide its bands."""

    sample_rate: int
    n_fft: int
    n_mels: int
    f_min: float
    f_max: float
    norm: str | None
    mel_scale: str

    def points(self) -> Tensor:
        """The triangles' corners and tips, in Hz."""
        if self.mel_scale == "htk":
            return scales.space("mel", self.f_min, self.f_max, self.n_mels + 2)
        step = math.log(6.4) / 27  # Slaney's scale is linear up to its 15th mel, at 1 kHz, and logarithmic above.
        low, high = (0.015 * hz if hz < 1000 else 15 + math.log(hz / 1000) / step for hz in (self.f_min, self.f_max))
        mels = torch.linspace(low, high, self.n_mels + 2, dtype=torch.float64, device="cpu")
        return torch.where(mels < 15, mels / 0.015, 1000 * torch.exp(step * (mels - 15)))

    def bins(self) -> Tensor:
        return torch.linspace(0, self.sample_rate // 2, self.n_fft // 2 + 1, dtype=torch.float64, device="cpu")

    def triangles(self) -> Tensor:
        """``(n_mels, bins)`` weights."""
        points, bins = self.points()[:, None], self.bins()
        low, tip, high = points[:-2], points[1:-1], points[2:]
        weights = torch.minimum((bins - low) / (tip - low), (high - bins) / (high - tip))
        weights = weights * (weights > 1e-9)
        return weights * 2 / (high - low) if self.norm == "slaney" else weights


def stand_ins(mel: Mel, win: int, noise_gain: float, power: float, trainable: object) -> Gammatone:
    """A filter for each triangle, as the STFT samples and blurs it.

    Args:
        mel: The triangles.
        win: The length of the STFT's Hann window.
        noise_gain: The power in a bin, for white noise of unit variance.
        power: The exponent of the magnitudes. On white noise, ``energy ** (power / 2)`` has the mean of the mel band.
        trainable: As for the bank.
    """
    weights, bins, rate = mel.triangles(), mel.bins(), mel.sample_rate
    area = weights.sum(1)
    shares = weights / area.clamp(min=1e-300)[:, None]
    centres = torch.where(area > 0, shares @ bins, mel.points()[1:-1]).clamp(1e-4 * rate, 0.4999 * rate)
    half_base_squared = 6 * (shares * (bins - centres[:, None]) ** 2).sum(1)  # of a triangle with that variance
    widths = (half_base_squared + (_HANN_BINS * rate / win) ** 2).sqrt()
    # A band of a bin or two sees between a voice's harmonics, which takes steeper skirts. Order 4 is quicker,
    # and the kernels run 16 filters of a kind at a time.
    steep = 16 * round(int((widths < _NARROW * rate / win).sum()) / 16)
    orders = torch.full_like(widths, 4.0)
    orders[:steep] = 6.0
    bandwidth = scales.bandwidth_of(widths, orders).clamp(max=0.99 * rate)
    # A bin's power is exponentially distributed. A band's is the mean of about this many of those.
    draws, root = (widths * win / (_HANN_BINS * rate)), power / 2
    band_mean = torch.exp(torch.lgamma(draws + root) - torch.lgamma(draws)) / draws**root
    level = noise_gain * (area * math.gamma(1 + root) / band_mean) ** (1 / root)
    shape = {"center_freq": centres, "bandwidth": bandwidth, "order": orders, "norm": "analytic"}
    with torch.device("cpu"):
        heard = Gammatone(rate, **shape, trainable=False).double().kernels(analytic=True).abs().square().sum(1)  # type: ignore[arg-type]
    return Gammatone(rate, **shape, gain=(level / heard).sqrt(), trainable=trainable)  # type: ignore[arg-type]
