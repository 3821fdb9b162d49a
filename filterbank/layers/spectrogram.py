"""A cochleagram with the arguments, shape, timing and level of torchaudio's mel spectrogram."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..core import checks, limits
from .base import as_rows, from_rows
from .mel import Mel, MelLayer
from .padding import Lengths, checked_counts, extended, per_row, whole_windows, within

_PLAIN = (
    "sample_rate n_fft win_length hop_length f_min f_max pad n_mels power normalized center pad_mode norm mel_scale"
)


class GammatoneSpectrogram(MelLayer):
    """``torchaudio.transforms.MelSpectrogram`` with gammatones in place of the STFT and its triangles.

    It takes the same arguments, and loads the same state dict, so a model that was trained on mel keeps working, and
    its filters can then be trained. ``window_fn`` must give a Hann window, and ``power`` must be a number.

    Args:
        trainable: Names of the quantities of ``.bank`` that get gradients. ``True`` is all five.
        engine: As for :class:`Cochleagram`.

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
        engine: str = "auto",
    ) -> None:
        mel = Mel(sample_rate, n_fft, n_mels, f_min, f_max, norm, mel_scale).checked()  # type: ignore[arg-type]
        win = mel.window(win_length)
        _check_hann(window_fn, win, wkwargs or {})
        checks.choice("normalized", normalized, (False, True, "window", "frame_length"))
        checks.choice("pad_mode", pad_mode, ("reflect", "constant", "replicate", "circular"))
        checks.choice("onesided", onesided, (None, True))
        noise_gain = 3 * win / 8 / mel.n_fft if normalized == "frame_length" else 1.0 if normalized else 3 * win / 8
        super().__init__(mel, win, noise_gain, power, trainable, engine)
        self.win_length, self.pad = win, checks.whole("pad", pad, 0)
        self.hop_length = win // 2 if hop_length is None else checks.whole("hop_length", hop_length)
        limits.enforce("hop_length or pad", max(self.hop_length, self.pad), limits.TAPS, "both count samples")
        self.normalized, self.center, self.pad_mode = normalized, checks.flag("center", center), pad_mode

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., n_mels, frames)``.

        For a padded batch, give ``lengths`` as for a :class:`Cochleagram`.
        """
        checks.audio("waveform", waveform)
        rows, margin = as_rows(self._working(waveform), 1), self.n_fft // 2 if self.center else 0
        if not torch.jit.is_scripting():
            least = margin + int(self.pad_mode == "reflect") if self.pad_mode in ("reflect", "circular") else 1
            self._check_length("waveform", rows, (least if self.center else self.n_fft) - 2 * self.pad)
        counts: Tensor | None = None
        if lengths is not None:
            lengths = per_row(lengths, waveform)
            rows, counts = (
                within(rows, lengths),
                (lengths + 2 * (self.pad + margin) - self.n_fft) // self.hop_length + 1,
            )
        if self.pad > 0:
            rows = functional.pad(rows, (self.pad, self.pad))
        if self.center and lengths is not None:
            mode = {"replicate": "edge", "circular": "wrap"}.get(self.pad_mode, self.pad_mode)
            rows = extended(rows, margin, margin, mode, lengths + 2 * self.pad)
        elif self.center:
            rows = functional.pad(rows[:, None], (margin, margin), self.pad_mode)[:, 0]
        middle = (self.n_fft - self.win_length) // 2 + self.win_length // 2
        out = self._bands(rows, middle, whole_windows(rows.size(1), self.n_fft, self.hop_length), counts)
        return from_rows(out.to(self._result_dtype(waveform)), waveform, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        count = (
            checked_counts(lengths) + 2 * (self.pad + self.center * (self.n_fft // 2)) - self.n_fft
        ) // self.hop_length + 1
        return count * (count > 0)

    def _first_middle(self) -> float:
        return (self.n_fft - self.win_length) // 2 + self.win_length // 2 - self.center * (self.n_fft // 2) - self.pad

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PLAIN.split()} | super().arguments()

    def uncompressed(self) -> "GammatoneSpectrogram":
        """A layer on the same bank that gives this one's energies."""
        layer = copy.copy(self)
        layer.power = 2.0
        return layer

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """A ``MelSpectrogram``'s state says nothing that the arguments have not, so the filters stay as they are."""
        if (theirs := state_dict.pop(prefix + "mel_scale.fb", None)) is not None:
            ours = Mel(*(getattr(self, name) for name in Mel._fields)).triangles().T
            # Older torchaudio left it empty until the first call.
            if theirs.numel() and (
                theirs.shape != ours.shape or (theirs.cpu().double() - ours).norm() > 0.01 * ours.norm()
            ):
                raise ValueError(
                    "the state dict is from a MelSpectrogram with other bands; build this layer with its arguments"
                )
            if (window := state_dict.pop(prefix + "spectrogram.window", None)) is not None:
                _check_hann(lambda _: window, self.win_length, {})
            state_dict.update(self.state_dict(prefix=prefix))
        super().before_loading(state_dict, prefix)


def _check_hann(window_fn: Callable[..., Tensor], win: int, options: dict[str, Any]) -> None:
    """Periodic or symmetric. The side lobes of other windows have no counterpart in a gammatone."""
    with torch.device("cpu"):
        given = torch.as_tensor(window_fn(win, **options)).cpu().float()
        if given.shape != (win,) or min((given - torch.hann_window(win, p)).abs().max() for p in (True, False)) > 0.01:
            raise ValueError(f"window_fn must give a Hann window of {win} samples; no other kind can be matched")
