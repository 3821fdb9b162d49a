"""The gammatones that stand in for a mel spectrogram's triangles. docs/coming-from.md has the method."""

import math
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..bank import Gammatone
from ..core import checks, limits, scales
from ..ops import energy
from .framed import FrameLayer
from .padding import within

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

    def checked(self) -> "Mel":
        """The same with plain numbers, if they are in range. An ``f_max`` of ``None`` is Nyquist."""
        rate, size = checks.rate(self.sample_rate, 2), checks.whole("n_fft", self.n_fft, 4)
        count, low = checks.whole("n_mels", self.n_mels), checks.number("f_min", self.f_min)
        limits.enforce("n_mels x n_fft", count * size, limits.BANK_TAPS, "use fewer mels or a smaller n_fft")
        high = float(rate // 2) if self.f_max is None else checks.number("f_max", self.f_max)
        if not 0 <= low < high <= rate / 2:
            raise ValueError(
                f"f_min and f_max must rise from 0 at least to Nyquist, {rate / 2:g} Hz, at most; "
                f"got {low:g} and {high:g}"
            )
        checks.choice("norm", self.norm, (None, "slaney"))
        checks.choice("mel_scale", self.mel_scale, ("htk", "slaney"))
        return Mel(rate, size, count, low, high, self.norm, self.mel_scale)

    def window(self, win_length: int | None) -> int:
        """The window's length, which must fit in the FFT."""
        win = self.n_fft if win_length is None else checks.whole("win_length", win_length, 4)
        if win > self.n_fft:
            raise ValueError(f"win_length must be at most n_fft, {self.n_fft}, got {win}")
        return win

    def points(self) -> Tensor:
        """The triangles' corners and tips, in Hz."""
        if self.mel_scale != "slaney":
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
        if self.mel_scale == "kaldi":  # HTK's points, with sides that are straight in mel and not in Hz
            points, bins = map(scales.SCALES["mel"][0], (points, bins))
        low, tip, high = points[:-2], points[1:-1], points[2:]
        weights = torch.minimum((bins - low) / (tip - low), (high - bins) / (high - tip))
        weights = weights * (weights > 1e-9)
        return weights * 2 / (high - low) if self.norm == "slaney" else weights


class MelLayer(FrameLayer):
    """What the stand-ins share. The arguments are those of :func:`stand_ins`, and a subclass sets ``hop_length``."""

    def __init__(self, mel: Mel, win: float, noise_gain: float, power: float, trainable: object, engine: str) -> None:
        if not 0.25 <= checks.number("power", power) <= 8:
            raise ValueError(f"power must be from 0.25 to 8, got {power}")
        super().__init__(stand_ins(mel, win, noise_gain, float(power), trainable), engine, align=True)
        self.sample_rate, self.n_fft, self.n_mels, self.f_min, self.f_max, self.norm, self.mel_scale = mel
        self.power, self._pooled = float(power), 2 * round(POOLING * win / 2)
        if empty := int((mel.triangles().sum(1) == 0).sum()):
            warnings.warn(
                f"{empty} of the {mel.n_mels} mel triangles fall between the bins of n_fft={mel.n_fft}, so those bands "
                "are zero, here as in a mel spectrogram; use fewer mels or a larger n_fft",
                stacklevel=3,
            )

    def arguments(self) -> dict[str, Any]:
        """Without a default engine, so that the fingerprints in ledgers of features still match."""
        return {} if self.engine == "auto" else {"engine": self.engine}

    def _bands(self, rows: Tensor, middle: int, count: int, counts: Tensor | None) -> Tensor:
        """``(B, n_mels, count)``, with the first frame centred on sample ``middle``, and zeros past any ``counts``."""
        recipe = self._recipe_and_advances(True)
        framing = self._framing(recipe.size, self.hop_length, self._pooled, middle + self._pooled // 2, count)
        out = energy.energy(rows, recipe, framing, self.engine)
        if counts is not None:
            out = within(out, counts)
        if self.power != 2.0:  # A root has no slope at zero.
            out = torch.where(out > 0, out.clamp(min=1e-30) ** (self.power / 2), 0.0)
        return out

    @torch.jit.unused
    def _check_length(self, name: str, rows: Tensor, least: int) -> None:
        if not torch.jit.is_tracing() and not torch.compiler.is_compiling() and rows.size(1) < least:
            raise ValueError(f"{name} must have at least {least} samples, got {rows.size(1)}; pad it")


def stand_ins(mel: Mel, win: float, noise_gain: float, power: float, trainable: object) -> Gammatone:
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
