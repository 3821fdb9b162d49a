"""A cochleagram with the arguments, shape, timing and level of torchaudio's mel spectrogram."""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..bank import check_bank
from ..core import checks, limits
from .base import as_rows, from_rows
from .cochleagram import Lengths, checked_counts
from .framed import FrameLayer
from .mel import POOLING, Mel, stand_ins

_PLAIN = (
    "sample_rate n_fft win_length hop_length f_min f_max pad n_mels power normalized center pad_mode norm mel_scale"
)


class GammatoneSpectrogram(FrameLayer):
    """``torchaudio.transforms.MelSpectrogram`` with gammatones in place of the STFT and its triangles.

    It takes the same arguments, and loads the same state dict, so a model that was trained on mel keeps working, and
    its filters can then be trained. ``window_fn`` must give a Hann window, and ``power`` must be a number.

    Args:
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.

    >>> GammatoneSpectrogram(16000, n_mels=80, hop_length=160)(torch.randn(2, 16000)).shape
    torch.Size([2, 80, 101])
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float = 2.0,
        normalized: bool | str = False,
        wkwargs: dict[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool | None = None,
        norm: str | None = None,
        mel_scale: str = "htk",
        trainable: bool | str | Iterable[str] = False,
    ) -> None:
        mel = _checked_mel(Mel(sample_rate, n_fft, n_mels, f_min, f_max, norm, mel_scale))  # type: ignore[arg-type]
        win = mel.n_fft if win_length is None else checks.whole("win_length", win_length, 4)
        if win > mel.n_fft:
            raise ValueError(f"win_length must be at most n_fft, {mel.n_fft}, got {win}")
        _check_hann(window_fn, win, wkwargs or {})
        checks.choice("normalized", normalized, (False, True, "window", "frame_length"))
        checks.choice("pad_mode", pad_mode, ("reflect", "constant", "replicate", "circular"))
        checks.choice("onesided", onesided, (None, True))
        if not 0.25 <= checks.number("power", power) <= 8:
            raise ValueError(f"power must be from 0.25 to 8, got {power}")
        noise_gain = 3 * win / 8 / mel.n_fft if normalized == "frame_length" else 1.0 if normalized else 3 * win / 8
        super().__init__(stand_ins(mel, win, noise_gain, float(power), trainable), "auto", align=True)

        self.sample_rate, self.n_fft, self.n_mels, self.f_min, self.f_max, self.norm, self.mel_scale = mel
        self.win_length, self.pad, self.power = win, checks.whole("pad", pad, 0), float(power)
        self.hop_length = win // 2 if hop_length is None else checks.whole("hop_length", hop_length)
        limits.enforce("hop_length or pad", max(self.hop_length, self.pad), limits.TAPS, "both count samples")
        self.normalized, self.center, self.pad_mode = normalized, checks.flag("center", center), pad_mode
        self._pooled = 2 * round(POOLING * win / 2)
        if empty := int((mel.triangles().sum(1) == 0).sum()):
            warnings.warn(
                f"{empty} of the {mel.n_mels} mel triangles fall between the bins of n_fft={mel.n_fft}, so those bands "
                "are zero, here as in MelSpectrogram; use fewer mels or a larger n_fft",
                stacklevel=2,
            )

    def forward(self, waveform: Tensor) -> Tensor:
        """``(..., T)`` audio to ``(..., n_mels, frames)``."""
        checks.signal("waveform", waveform)
        rows, margin = as_rows(self._working(waveform), 1), self.n_fft // 2 if self.center else 0
        if not torch.jit.is_scripting():
            self._check_length(rows)
        if self.pad > 0:
            rows = functional.pad(rows, (self.pad, self.pad))
        if self.center:
            rows = functional.pad(rows[:, None], (margin, margin), self.pad_mode)[:, 0]
        middle = (self.n_fft - self.win_length) // 2 + self.win_length // 2
        count = (rows.size(1) - self.n_fft) // self.hop_length + 1
        out = self._energy(rows, self._framing(self.hop_length, self._pooled, middle + self._pooled // 2, count))
        if self.power != 2.0:  # A root has no slope at zero.
            out = torch.where(out > 0, out.clamp(min=1e-30) ** (self.power / 2), 0.0)
        return from_rows(out.to(self._result_dtype(waveform)), waveform, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        count = (
            checked_counts(lengths) + 2 * (self.pad + self.center * (self.n_fft // 2)) - self.n_fft
        ) // self.hop_length + 1
        return count * (count > 0)

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PLAIN.split()}

    def uncompressed(self) -> "GammatoneSpectrogram":
        """A layer on the same bank that gives this one's energies."""
        layer = copy.copy(self)
        layer.power = 2.0
        return layer

    def replace_bank(self, bank: Any) -> None:
        if (check_bank(bank).sample_rate, bank.n_filters) != (self.sample_rate, self.n_mels):
            raise ValueError(f"the bank must have {self.n_mels} filters at {self.sample_rate} Hz")
        self.bank = bank

    @torch.jit.unused
    def _check_length(self, rows: Tensor) -> None:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return
        least = (
            {"reflect": self.n_fft // 2 + 1, "circular": self.n_fft // 2}.get(self.pad_mode, 1)
            if self.center
            else self.n_fft
        )
        if rows.size(1) + 2 * self.pad < least:
            raise ValueError(f"waveform must have at least {least - 2 * self.pad} samples, got {rows.size(1)}; pad it")

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """A ``MelSpectrogram``'s state says nothing that the arguments have not, so the filters stay as they are."""
        if (theirs := state_dict.pop(prefix + "mel_scale.fb", None)) is not None:
            ours = Mel(*(getattr(self, name) for name in Mel._fields)).triangles().T
            if theirs.shape != ours.shape or (theirs.cpu().double() - ours).norm() > 0.01 * ours.norm():
                raise ValueError(
                    "the state dict is from a MelSpectrogram with other bands; build this layer with its arguments"
                )
            if (window := state_dict.pop(prefix + "spectrogram.window", None)) is not None:
                _check_hann(lambda _: window, self.win_length, {})
            state_dict.update(self.state_dict(prefix=prefix))
        super().before_loading(state_dict, prefix)


def _checked_mel(mel: Mel) -> Mel:
    rate, size, count = (
        checks.whole(name, getattr(mel, name), least)
        for name, least in (("sample_rate", 2), ("n_fft", 4), ("n_mels", 1))
    )
    limits.enforce("sample_rate", rate, limits.SAMPLE_RATE, "give it in Hz")
    limits.enforce("n_mels x n_fft", count * size, limits.BANK_TAPS, "use fewer mels or a smaller n_fft")
    low, high = (
        checks.number("f_min", mel.f_min),
        float(rate // 2) if mel.f_max is None else checks.number("f_max", mel.f_max),
    )
    if not 0 <= low < high <= rate / 2:
        raise ValueError(
            f"f_min and f_max must rise from 0 at least to Nyquist, {rate / 2:g} Hz, at most; got {low:g} and {high:g}"
        )
    checks.choice("norm", mel.norm, (None, "slaney"))
    checks.choice("mel_scale", mel.mel_scale, ("htk", "slaney"))
    return Mel(rate, size, count, low, high, mel.norm, mel.mel_scale)


def _check_hann(window_fn: Callable[..., Tensor], win: int, options: dict[str, Any]) -> None:
    """Periodic or symmetric. The side lobes of other windows have no counterpart in a gammatone."""
    with torch.device("cpu"):
        given = torch.as_tensor(window_fn(win, **options)).cpu().float()
        if given.shape != (win,) or min((given - torch.hann_window(win, p)).abs().max() for p in (True, False)) > 0.01:
            raise ValueError(f"window_fn must give a Hann window of {win} samples; no other kind can be matched")
