"""Sub-bands back to audio."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from ..backends import cache, modes
from ..backends.precision import widest
from ..bank import Gammatone, check_bank
from ..core import checks, polyphase
from ..core.filters import Recipe
from ..core.sizes import fft_size
from ..ops import taps as make
from .base import as_rows, bank_key
from .file import Saveable

_IN_CACHE = 2**20  # Samples to transform at once on a CPU, where large temporaries cost more than the FFT.
_FACTORS = [1, 3, 5, 9]
_MOST_FLOOR = 0.01  # of the peak. Wherever the coverage is well above this, the result is always that of least squares.
_THIN = 1e8  # At this ratio of the frame bounds, float32 leaves about 60 dB at the worst frequency.


class InverseAnalysis(Saveable):
    """Undo ``Analysis(bank, mode="full")``, real or analytic: ``(..., C, T + K - 1)`` to ``(..., T)``.

    It applies the canonical dual frame, ``X = sum_c conj(H_c) Y_c / sum_c |H_c|^2``, from the bank as it is now, and
    is differentiable in the bank and the sub-bands. It warns if the bank barely covers some frequency.

    Bands that were masked or otherwise changed hold energy that no signal could have made, which that division would
    amplify wherever the bank is deaf. So each item's divisor has a floor, at that energy's share of the divisor's peak.

    Args:
        bank: The filters that made the bands.
        stride: The bands' stride. Past 1, it solves for the frequencies that alias onto one another, by least squares.

    >>> from filterbank import Analysis
    >>> bank, x = Gammatone(16000), torch.randn(1000)
    >>> torch.allclose(InverseAnalysis(bank)(Analysis(bank, mode="full")(x)), x, atol=1e-3)
    True
    """

    def __init__(self, bank: Gammatone, *, stride: int = 1) -> None:
        super().__init__()
        self.bank, self.stride = check_bank(bank), polyphase.checked_stride(stride)
        if bank.device.type != "meta":  # At a stride, analytic bands may do where real ones would not.
            self._warn_if_thin(self._coverage(self.stride > 1))

    def arguments(self) -> dict[str, Any]:
        return polyphase.stride_argument(self.stride)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"stride": 1} | state)

    def frame_bounds(self, analytic: bool = False) -> tuple[float, float]:
        """The least and the greatest factor by which analysis multiplies a signal's energy, aliasing included.

        Give the ``analytic`` of the ``Analysis`` that makes the bands: at a stride, real bands cover far less.
        """
        low, high = self._coverage(analytic).aminmax()
        return float(low), float(high)

    def forward(self, bands: Tensor, length: int | None = None) -> Tensor:
        """``(..., length)`` audio. The audio's ``length`` is needed past stride 1; otherwise it is only a check."""
        analytic = isinstance(bands, Tensor) and bands.is_complex()
        checks.signal("bands", bands.real if analytic else bands, self.bank.n_filters)
        recipe = self.bank.recipe()
        if self.bank.length.tails not in (0, recipe.size):
            recipe = self.bank.sized(recipe.filters, self.bank.length.tails)
        if self.stride > 1:
            return self._strided(bands, recipe, length)
        wanted, length = length, bands.size(-1) - recipe.size + 1
        if (
            wanted is not None
            and (wanted if torch.compiler.is_compiling() else checks.whole("length", wanted, 0)) != length
        ):
            raise ValueError(
                f"audio of length={wanted} has bands of {wanted + recipe.size - 1} samples, got "
                f'{bands.size(-1)}; make them with Analysis(bank, mode="full")'
            )
        if length < 0:
            raise ValueError(
                f"bands must have at least {recipe.size - 1} samples, got {bands.size(-1)}; "
                'make them with Analysis(bank, mode="full")'
            )
        dtype = torch.promote_types(bands.real.dtype, self.bank.dtype)
        working = torch.promote_types(dtype, torch.float32)
        if bands.numel() == 0:
            return bands.real.sum(-2)[..., :length].to(dtype)
        size = (
            bands.size(-1) // 2 * 2 + 2
            if torch.compiler.is_compiling()
            else fft_size(int(bands.size(-1)) + 1, _FACTORS)
        )
        taps = make.taps(recipe, working, analytic, "auto")
        transform = torch.fft.fft if analytic else torch.fft.rfft
        group = len(taps)
        if bands.is_cpu and not torch.compiler.is_compiling():
            group = max(1, _IN_CACHE * group * int(bands.size(-1)) // (int(bands.numel()) * size))
        top = coverage = energy = bands.new_zeros((), dtype=working)
        # One transform per band. Summing the bands first would be quicker, but would square the condition number.
        for some, their_taps in zip(bands.split(group, -2), taps.split(group), strict=True):
            response, some = transform(their_taps, size), some.to(taps.dtype)
            top, energy = top + (transform(some, size) * response.conj()).sum(-2), energy + _energy(some)
            coverage = coverage + (response.real.square() + response.imag.square()).sum(0)
        if analytic:
            top, coverage = _folded(top), _folded(coverage)
        if bands.is_cpu and not torch.compiler.is_compiling() and not modes.transformed():
            self._warn_if_thin(coverage.detach())
        floor = (coverage.detach().max() * torch.finfo(working).eps ** 2).clamp(min=torch.finfo(working).tiny ** 0.5)
        coverage = torch.maximum(coverage, floor)
        stray = _stray((top.real.square() + top.imag.square()) / coverage, size, energy)
        least = stray[..., None] * _soft_peak(coverage)
        return torch.fft.irfft(top / _smooth_maximum(coverage, least), size)[..., :length].to(dtype)

    def _strided(self, bands: Tensor, recipe: Recipe, length: int | None) -> Tensor:
        if length is None:
            raise ValueError(f"at stride={self.stride}, the bands don't tell the audio's length; pass length=")
        compiling, stride = torch.compiler.is_compiling(), self.stride
        length = length if compiling else checks.whole("length", length, 0)
        if (count := (length + recipe.size + stride - 2) // stride) != bands.size(-1):
            raise ValueError(
                f"audio of length={length} has bands of {count} samples, got {bands.size(-1)}; "
                f'make them with Analysis(bank, mode="full", stride={stride})'
            )
        dtype, wide = torch.promote_types(bands.real.dtype, self.bank.dtype), widest(bands.device)
        if bands.numel() == 0 or length == 0:
            return bands.real.sum((-2, -1))[..., None].expand(*bands.shape[:-2], length).to(dtype)
        if bands.is_cpu and not compiling and not modes.transformed():
            key = bank_key(self.bank, (stride, analytic := bands.is_complex()))
            self._warn_if_thin(cache.kept(self, "coverage", key, lambda: self._coverage(analytic)))
        size = count // 2 * 2 + 2 if compiling else fft_size(int(count) + 1, _FACTORS)
        taps, rows = make.taps(recipe, wide, bands.is_complex(), "auto"), as_rows(bands, 2)
        group = len(taps) if compiling or not bands.is_cpu else max(8, _IN_CACHE // (size * (stride + len(rows))))
        top = operator = energy = bands.new_zeros((), dtype=wide)
        # The normal equations square the condition number, which float64 has room for.
        for some, their_taps in zip(rows.split(group, 1), taps.split(group), strict=True):
            matrix = polyphase.matrices(their_taps, stride, size)
            parts = torch.cat([some.real, some.imag], 1) if some.is_complex() else some
            top = top + matrix.mH @ torch.fft.rfft(parts := parts.to(wide), size).permute(2, 1, 0)
            energy = energy + _energy(parts)
            operator = operator + matrix.mH @ matrix
        floor = (operator.detach().real.amax() * 8 * torch.finfo(wide).eps).clamp(min=torch.finfo(wide).tiny ** 0.5)
        identity = torch.eye(stride, dtype=wide, device=bands.device)
        solved = torch.linalg.solve(operator + floor * identity, top)
        stray = _stray((top.conj() * solved).real.sum(1).T, size, energy)
        if not (bands.is_cpu and modes.eager() and not stray.any()):  # Or there is nothing to mend.
            # A ridge, taken out again a few times, leaves the directions that are well covered as they were.
            ridges = (stray * operator.real.amax()).view(-1, 1, 1, 1) + floor
            inverses, each = torch.linalg.inv(operator + ridges * identity), top.permute(2, 0, 1)[..., None]
            found = inverses @ each
            for _ in range(4):
                found = inverses @ (each + (ridges - floor) * found)
            solved = found[..., 0].permute(1, 2, 0)
        audio = torch.fft.irfft(solved, size, 0).permute(2, 0, 1).flip(2).flatten(1)  # It starts stride - 1 early.
        return audio[:, stride - 1 :][:, :length].reshape(*bands.shape[:-2], length).to(dtype)

    def _coverage(self, analytic: bool) -> Tensor:
        with torch.no_grad():
            recipe = self.bank.recipe()
            taps = make.taps(recipe, recipe.filters.order.dtype, analytic, "reference")
            if self.stride > 1:
                size = 4 * fft_size(recipe.size // self.stride + 1, _FACTORS)
                return torch.linalg.eigvalsh(polyphase.frame_operator(taps, self.stride, size).cpu()).clamp(min=0)
            return _folded(torch.fft.fft(taps, 4 * fft_size(max(recipe.size, 64), _FACTORS)).abs().square().sum(0))

    def _warn_if_thin(self, coverage: Tensor) -> None:
        low, high = (float(bound) for bound in coverage.aminmax())
        if not low * _THIN > high and self.stride > 1:
            warnings.warn(
                f"the bank's coverage is too thin to invert well at stride={self.stride}: its frame bounds are "
                f"{low:.2g} and {high:.2g}; use a lower stride, more filters, or analytic bands",
                stacklevel=4,
            )
        elif not low * _THIN > high:
            where = int(coverage.argmin()) / max(len(coverage) - 1, 1) * self.bank.sample_rate / 2
            depth = 10 * math.log10(high / low) if low > 0 else math.inf
            warnings.warn(
                f"the bank's coverage is too thin to invert well: near {where:.0f} Hz it is {depth:.0f} dB under its "
                "peak; add filters there, or widen them",
                stacklevel=3,
            )


def _smooth_maximum(a: Tensor, b: Tensor) -> Tensor:
    """Without a corner, which would ring for so long that the result depended on the transform's size."""
    most = torch.maximum(a, b).detach()
    return most * ((a / most) ** 4 + (b / most) ** 4) ** 0.25


def _soft_peak(spectrum: Tensor) -> Tensor:
    """Near the greatest value, whose own gradient would depend on where the transform's bins fall."""
    most = spectrum.max().detach()
    powers = (spectrum / most) ** 8
    return most * ((powers[1:] + powers[:-1]).mean() / 2) ** 0.125


def _energy(bands: Tensor) -> Tensor:
    """Of each item's ``(C, n)`` bands."""
    return (torch.view_as_real(bands).flatten(-2) if bands.is_complex() else bands).square().sum(-1).sum(-1)


def _stray(explained: Tensor, size: int, energy: Tensor) -> Tensor:
    """The share of each item's energy that its best signal does not explain, less what rounding may account for.

    ``explained`` is the power that it does explain, from 0 Hz to Nyquist of a transform of this ``size``.
    """
    total = 2 * explained.sum(-1) - explained[..., 0] - explained[..., -1] * (1 - size % 2)
    limits = torch.finfo(energy.dtype)
    share = (energy - total / size) / energy.clamp(min=limits.tiny**0.5)
    return (share - max(20 * limits.eps, 1e-11)).clamp(0, _MOST_FLOOR)


def _folded(spectrum: Tensor) -> Tensor:
    """The part of a full spectrum that belongs to a real signal, from 0 to Nyquist."""
    mirror = spectrum.flip(-1).roll(1, -1).conj()
    return ((spectrum + mirror) / 2)[..., : spectrum.size(-1) // 2 + 1]
