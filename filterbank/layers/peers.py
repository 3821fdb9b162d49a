"""The layers behind ``presets.whisper`` and ``presets.librosa``."""

from typing import Any

import torch
from torch import Tensor

from ..core import checks
from .base import as_rows, from_rows
from .mel import Mel, MelLayer
from .padding import Lengths, checked_counts, extended, per_row, whole_windows, within

_PAD_MODES = ("constant", "reflect", "symmetric", "edge")


class WhisperFeatures(MelLayer):
    """See :func:`filterbank.presets.whisper`."""

    def __init__(self, n_mels: int = 80, *, trainable: Any = False, engine: str = "auto") -> None:
        mel = Mel(16000, 400, n_mels, 0.0, 8000.0, "slaney", "slaney").checked()
        super().__init__(mel, 400, 150.0, 2.0, trainable, engine)
        self.hop_length = 160

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., n_mels, T // 160)``.

        For a padded batch, give ``lengths`` as for a :class:`Cochleagram`.
        """
        checks.audio("audio", audio)
        rows = as_rows(self._working(audio), 1)
        counts: Tensor | None = None
        if lengths is not None:
            lengths = per_row(lengths, audio)
            rows, counts = within(rows, lengths), lengths // 160
        bands = self._bands(extended(rows, 200, 200, "reflect", lengths), 200, rows.size(1) // 160, counts)
        logs = bands.clamp(min=1e-10).log10()
        loudest = torch.nn.functional.pad(logs.flatten(1), (0, 1), value=-10.0).amax(1)  # There may be no frames.
        out = (torch.maximum(logs, loudest[:, None, None] - 8) + 4) / 4
        return from_rows(out.to(self._result_dtype(audio)), audio, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        return checked_counts(lengths) // 160

    def _first_middle(self) -> float:
        return 0.0

    def arguments(self) -> dict[str, Any]:
        return {"n_mels": self.n_mels} | super().arguments()


class LibrosaMel(MelLayer):
    """See :func:`filterbank.presets.librosa`."""

    def __init__(
        self,
        sr: int = 22050,
        *,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: str = "hann",
        center: bool = True,
        pad_mode: str = "constant",
        power: float = 2.0,
        n_mels: int = 128,
        fmin: float = 0.0,
        fmax: float | None = None,
        htk: bool = False,
        norm: str | None = "slaney",
        trainable: Any = False,
        engine: str = "auto",
    ) -> None:
        if not isinstance(window, str) or window != "hann":
            raise ValueError(f'window must be "hann", got {window!r:.40}; no other kind can be matched')
        checks.choice("pad_mode", pad_mode, _PAD_MODES)
        mel = Mel(sr, n_fft, n_mels, fmin, fmax, norm, "htk" if checks.flag("htk", htk) else "slaney").checked()  # type: ignore[arg-type]
        win = mel.window(win_length)
        super().__init__(mel, win, 3 * win / 8, power, trainable, engine)
        self.hop_length = win // 4 if hop_length is None else checks.samples("hop_length", hop_length)
        self.win_length, self.center, self.pad_mode = win, checks.flag("center", center), pad_mode

    def forward(self, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., n_mels, frames)``.

        For a padded batch, give ``lengths`` as for a :class:`Cochleagram`.
        """
        checks.audio("y", y)
        rows, margin = as_rows(self._working(y), 1), self.n_fft // 2 if self.center else 0
        if not torch.jit.is_scripting():
            self._check_length("y", rows, self.n_fft - 2 * margin)
        counts: Tensor | None = None
        if lengths is not None:
            lengths = per_row(lengths, y)
            rows, counts = within(rows, lengths), (lengths + 2 * margin - self.n_fft) // self.hop_length + 1
        rows = extended(rows, margin, margin, self.pad_mode, lengths)
        middle = (self.n_fft - self.win_length) // 2 + self.win_length // 2
        out = self._bands(rows, middle, whole_windows(rows.size(1), self.n_fft, self.hop_length), counts)
        return from_rows(out.to(self._result_dtype(y)), y, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        count = (checked_counts(lengths) + 2 * self.center * (self.n_fft // 2) - self.n_fft) // self.hop_length + 1
        return count * (count > 0)

    def _first_middle(self) -> float:
        return (self.n_fft - self.win_length) // 2 + self.win_length // 2 - self.center * (self.n_fft // 2)

    def arguments(self) -> dict[str, Any]:
        names = "n_fft hop_length win_length center pad_mode power n_mels norm"
        renamed = {"sr": self.sample_rate, "fmin": self.f_min, "fmax": self.f_max, "htk": self.mel_scale == "htk"}
        return renamed | {name: getattr(self, name) for name in names.split()} | super().arguments()
