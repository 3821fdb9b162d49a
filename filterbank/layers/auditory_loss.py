"""A distance that agrees with listeners. docs/guides/perceptual-loss.md has the definition."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import losses
from ..backends import modes
from ..bank import Gammatone
from ..core import checks, scales
from ..ops import stft
from ..ops.energy import Framing
from .base import as_rows
from .gammatonegram import Gammatonegram
from .padding import per_row, within

# These were chosen on the listening tests that the manual reports. Tuning them there again would only flatter it.
_LEVEL = 65.0  # dB SPL, for the target's RMS
_BANDS, _FRAMES = 5, 15  # in a patch
_STEADY, _LEVEL_WEIGHT = 10.0, 0.02  # in dB squared, and for each dB
_SILENT, _USUAL = 1e-10, 0.03  # A target whose RMS is under the first has no level, and counts as having the second.


class AuditoryLoss(nn.Module):
    """How different an estimate sounds from a target, both ``(..., T)``. Lower is better.

    It compares the two in dB above the threshold of hearing, in small patches of a :class:`Gammatonegram`. It is 0 for
    equal signals, and does not change if both are scaled alike. It has no parameters, adds nothing to a state dict, and
    works on the device of its input, in float32 or better.

    Args:
        sample_rate: In Hz, from 8,000 to 96,000.
        reduction: The ``"mean"`` or the ``"sum"`` of the items' distances, or ``"none"`` for each one.

    >>> x = torch.randn(2, 8000)
    >>> AuditoryLoss(16000)(x, x)
    tensor(0.)
    """

    def __init__(self, sample_rate: int, *, reduction: str = "mean") -> None:
        super().__init__()
        self.sample_rate, self.reduction = checks.whole("sample_rate", sample_rate), reduction
        if not 8000 <= self.sample_rate <= 96000:
            raise ValueError(f"sample_rate must be from 8,000 to 96,000 Hz, got {sample_rate}; resample the audio")
        checks.choice("reduction", reduction, ("mean", "sum", "none"))
        with torch.device("cpu"), torch.inference_mode(False), torch.no_grad():
            ends = torch.tensor([50, min(16000, 0.47 * self.sample_rate)], dtype=torch.float64)
            low, high = scales.hz_to_erb_rate(ends).tolist()
            centres = scales.erb_rate_to_hz(torch.linspace(low, high, round((high - low) / 0.6) + 1, dtype=ends.dtype))
            bank = Gammatone(self.sample_rate, center_freq=centres, norm="analytic", trainable=False)
            self.hop_length, self.win_length = round(0.01 * self.sample_rate), round(0.05 * self.sample_rate)
            layer = Gammatonegram(bank, hop_length=self.hop_length, win_length=self.win_length, compression=None)
            # In multiples of the threshold. An analytic band has twice a tone's power.
            above = 10 ** ((_LEVEL - _threshold_in_quiet(centres)) / 10) / 2
            # These are not buffers, which a cast of the model would round.
            self._weights = (layer.weights(torch.float64) * above[:, None]).float()
            self._thresholds = _threshold_in_quiet(centres).float()[:, None]

    def forward(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With ``lengths``, as for a :class:`Cochleagram`, each item of a padded batch counts as it would alone."""
        losses.check_pair(estimate, target)
        dtype = torch.promote_types(torch.promote_types(estimate.dtype, target.dtype), torch.float32)
        x, y = as_rows(estimate, 1).to(dtype), as_rows(target, 1).to(dtype)
        sizes = torch.full((len(x), 1), x.size(1), device=x.device) if lengths is None else per_row(lengths, estimate)
        if lengths is not None:
            x, y = within(x, sizes), within(y, sizes)
        with modes.full_precision(x):
            power = y.square().sum(1, keepdim=True) / sizes.clamp(min=1)
            scale = 1 / torch.where(power < _SILENT**2, _USUAL**2, power)[:, None]
            distances = _distance(self._decibels(x, scale), self._decibels(y, scale), sizes // self.hop_length + 1)
        if self.reduction == "none":
            return distances.reshape(estimate.shape[:-1])
        return distances.sum() if self.reduction == "sum" or not len(distances) else distances.mean()

    def extra_repr(self) -> str:
        return f"{self.sample_rate} Hz, reduction={self.reduction!r}"

    def _decibels(self, rows: Tensor, scale: Tensor) -> Tensor:
        """``(B, C, frames)`` levels in dB SPL, with the threshold in quiet added to each band's power."""
        weights, thresholds = self._constants(rows.device)
        hop, win = self.hop_length, self.win_length
        framing = Framing(0, hop, win, win - win // 2, rows.size(1) // hop + 1, [])
        power = stft.energy(rows, weights.to(rows.dtype), framing)
        return torch.add(thresholds, (power * scale + 1).log(), alpha=10 / math.log(10))

    def _constants(self, device: torch.device) -> Any:
        """They follow the input to its device, and stay there, so that only the first call copies them."""
        if self._weights.device == device:
            return self._weights, self._thresholds
        with torch.inference_mode(False):
            moved = self._weights.to(device), self._thresholds.to(device)
        if device.type != "meta" and not modes.transformed():
            self._weights, self._thresholds = moved
        return moved


def _threshold_in_quiet(hz: Tensor) -> Tensor:
    """Terhardt's (1979), in dB SPL, up to 50."""
    khz = hz / 1000
    return (3.64 * khz**-0.8 - 6.5 * torch.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**4).clamp(max=50)


def _distance(a: Tensor, b: Tensor, counts: Tensor) -> Tensor:
    """``(B,)``, from the first ``(B, 1)`` counts of frames. An item with fewer than a patch has one short patch.

    With ``d = a - b`` and ``s = a + b``, a patch's ``1 - similar`` is ``2 var(d) / (var(d) + var(s) + 20)``.
    """
    bands, short = a.size(1), max(_FRAMES - a.size(2), 0)
    # The offset changes no variance, and keeps the squares small.
    d, s = (functional.pad(within(part, counts), (0, short)) for part in (a - b, a + b - _LEVEL))
    squares, cells = d * d, _BANDS * counts.clamp(max=_FRAMES)[:, None]
    of_d, of_s = _patch_sums(d).square() / cells, _patch_sums(s).square() / cells
    apart = _patch_sums(squares) - of_d
    together = _patch_sums(torch.addcmul(squares, s, s)) - of_d - of_s
    patches = (counts - _FRAMES + 1).clamp(min=1)
    unlike = within((apart / (together + 2 * _STEADY * cells)).sum(1), patches).sum(1)
    return 2 * unlike / (patches[:, 0] * (bands - _BANDS + 1)) + _LEVEL_WEIGHT * d.abs().sum((1, 2)) / (
        bands * counts[:, 0]
    )


def _patch_sums(x: Tensor) -> Tensor:
    """Over each patch that fits, one axis at a time."""
    return _Sums.apply(x) if modes.eager() else _sums(x)


def _sums(x: Tensor) -> Tensor:
    for axis, terms, step in ((1, _BANDS, 1), (2, 3, 1), (2, _FRAMES // 3, 3)):
        size = x.size(axis) - (terms - 1) * step
        total = x.narrow(axis, 0, size) + x.narrow(axis, step, size)
        for term in range(2, terms):
            total += x.narrow(axis, term * step, size)
        x = total
    return x


class _Sums(torch.autograd.Function):
    """Their gradient is the same sums of the padded gradient, which is quicker than autograd's way with slices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _sums(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        return _Sums.apply(functional.pad(grad, (_FRAMES - 1, _FRAMES - 1, _BANDS - 1, _BANDS - 1)))
