"""The layer behind ``presets.kaldi``."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..core import checks, limits
from .base import as_rows, from_rows
from .mel import Mel, MelLayer
from .padding import Lengths, checked_counts, extended, per_row, whole_windows, within

_DEFAULTS: dict[str, Any] = {
    **{"sample_frequency": 16000.0, "frame_length": 25.0, "frame_shift": 10.0, "snip_edges": True},
    **{"num_mel_bins": 23, "low_freq": 20.0, "high_freq": 0.0, "round_to_power_of_two": True},
    **{"window_type": "povey", "blackman_coeff": 0.42, "preemphasis_coefficient": 0.97, "remove_dc_offset": True},
    **{"dither": 0.0, "use_power": True, "use_log_fbank": True, "subtract_mean": False},
    **{"use_energy": False, "raw_energy": True, "energy_floor": 1.0, "htk_compat": False},
    **{"channel": -1, "min_duration": 0.0, "vtln_warp": 1.0, "vtln_low": 100.0, "vtln_high": -500.0},
}
_ONLY_DEFAULT = {
    "channel": "leading axes pass through, so pick the channel from the audio",
    "min_duration": "leave out the short recordings yourself",
    "vtln_warp": "train the bank's centres instead",
}


class KaldiFbank(MelLayer):
    """See :func:`filterbank.presets.kaldi`."""

    def __init__(self, *, trainable: Any = False, engine: str = "auto", **options: Any) -> None:
        given = _checked(options)
        rate = checks.whole("sample_frequency", given["sample_frequency"])
        win, hop = (int(rate * given[name] * 0.001) for name in ("frame_length", "frame_shift"))
        if win < 4 or hop < 1:
            raise ValueError(f"frame_length and frame_shift are in ms, and give only {win} and {hop} samples")
        limits.enforce("frame_length or frame_shift, in samples,", max(win, hop), limits.TAPS, "both are in ms")
        high = given["high_freq"] + (rate / 2 if given["high_freq"] <= 0 else 0)
        size = 1 << (win - 1).bit_length() if given["round_to_power_of_two"] else win
        mel = Mel(rate, size, given["num_mel_bins"], given["low_freq"], high, None, "htk").checked()
        window = _window(given["window_type"], win, given["blackman_coeff"])
        noise_gain = float(window.square().sum())
        as_hann = 1.5 * float(window.sum()) ** 2 / noise_gain  # the Hann window with the same noise bandwidth
        power = 1.0 + given["use_power"]
        super().__init__(mel._replace(mel_scale="kaldi"), as_hann, noise_gain, power, trainable, engine)
        self.options, self.win_length, self.hop_length = given, win, hop
        self.snip_edges, self.centred, self.dither = given["snip_edges"], given["remove_dc_offset"], given["dither"]
        self.emphasis, self.logarithm = given["preemphasis_coefficient"], given["use_log_fbank"]
        self.use_energy, self.energy_floor = given["use_energy"], given["energy_floor"]
        self.energy_last, self.subtract_mean = given["htk_compat"], given["subtract_mean"]

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., T)`` audio to ``(..., frames, num_mel_bins)``, with one more column under ``use_energy``.

        For a padded batch, give ``lengths`` as for a :class:`Cochleagram`.
        """
        checks.audio("waveform", waveform)
        rows, win, hop = as_rows(self._working(waveform), 1), self.win_length, self.hop_length
        floor = 1.1920928955078125e-07  # float32's epsilon
        if not torch.jit.is_scripting():
            self._check_length("waveform", rows, win)
        count = whole_windows(rows.size(1), win, hop) if self.snip_edges else (rows.size(1) + hop // 2) // hop
        if self.dither != 0.0:
            rows = rows + self.dither * torch.randn_like(rows)
        counts: Tensor | None = None
        if lengths is not None:
            lengths = per_row(lengths, waveform)
            counts = (lengths - win) // hop + 1 if self.snip_edges else (lengths + hop // 2) // hop
            rows = within(rows, lengths)
        if self.centred:  # Taking each frame's own mean away would differ only under the lowest band.
            rows = _less_its_mean(rows, lengths)
        if not self.snip_edges:
            early = win // 2 - hop // 2
            rows = extended(rows, max(early, 0), win + hop, "symmetric", lengths)[:, max(-early, 0) :]
            if lengths is not None:
                lengths = lengths + (early + win + hop)
        emphasised = rows - self.emphasis * torch.cat([rows[:, :1], rows[:, :-1]], 1)
        out = self._bands(emphasised if lengths is None else within(emphasised, lengths), win // 2, count, counts)
        if self.logarithm:
            out = out.clamp(min=floor).log()
        if self.use_energy:
            energy = self._frame_energy(rows, count)
            energy = (
                (energy if counts is None else within(energy, counts)).clamp(min=max(floor, self.energy_floor)).log()
            )
            out = torch.cat([out, energy] if self.energy_last else [energy, out], 1)
        if self.subtract_mean:
            out = _less_its_mean(out, counts)
        return from_rows(out.transpose(1, 2).to(self._result_dtype(waveform)), waveform, 1)

    def n_frames(self, lengths: Lengths) -> Lengths:
        """How many frames audio of this many samples gives: for an int, or for each of a tensor of them."""
        win, hop = self.win_length, self.hop_length
        count = (checked_counts(lengths) + (hop - win if self.snip_edges else hop // 2)) // hop
        return count * (count > 0)

    def _first_middle(self) -> float:
        return (self.win_length if self.snip_edges else self.hop_length) // 2

    def arguments(self) -> dict[str, Any]:
        return self.options | super().arguments()

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.arguments().items() if value != _DEFAULTS.get(key))

    def _frame_energy(self, rows: Tensor, count: int) -> Tensor:
        """``(B, 1, count)`` sums of squares, before the pre-emphasis and the window."""
        means = functional.avg_pool1d(torch.stack([rows * rows, rows], 1), self.win_length, self.hop_length)
        means = means.index_select(2, torch.arange(count, device=rows.device))
        return self.win_length * (means[:, :1] - means[:, 1:] ** 2 * float(self.centred))


def _less_its_mean(rows: Tensor, counts: Tensor | None) -> Tensor:
    """Along the last axis. With ``(B, 1)`` counts, the mean is of that many values, and zeros follow them."""
    if counts is None:
        return rows - rows.mean(-1, keepdim=True)
    size = counts.clamp(min=1) if rows.dim() == 2 else counts.clamp(min=1)[:, None]
    return within(rows - within(rows, counts).sum(-1, keepdim=True) / size, counts)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """Every option, in its default's type."""
    for name in options:
        checks.choice("an option's name", name, sorted(_DEFAULTS))
    given, by_type = _DEFAULTS | options, {bool: checks.flag, float: checks.number}
    for name, default in _DEFAULTS.items():
        if type(default) in by_type:
            given[name] = by_type[type(default)](name, given[name])  # type: ignore[operator]
    for name, cure in _ONLY_DEFAULT.items():
        if given[name] != _DEFAULTS[name]:
            raise ValueError(f"{name}={given[name]!r} can't be honoured; {cure}")
    if given["use_energy"] and not given["raw_energy"]:
        raise ValueError("raw_energy=False can't be honoured, since no windowed frame is ever made")
    if not 0 <= given["preemphasis_coefficient"] <= 1:
        raise ValueError(f"preemphasis_coefficient must be from 0 to 1, got {given['preemphasis_coefficient']}")
    return given | {"num_mel_bins": checks.whole("num_mel_bins", given["num_mel_bins"])}


def _window(kind: str, size: int, blackman: float) -> Tensor:
    """A rectangular window leaks far more than any gammatone, so it is not among these."""
    checks.choice("window_type", kind, ("povey", "hanning", "hamming", "blackman"))
    angle = torch.linspace(0, 2 * math.pi, size, dtype=torch.float64, device="cpu")
    if kind == "blackman":
        return blackman - 0.5 * angle.cos() + (0.5 - blackman) * (2 * angle).cos()
    return (
        0.54 - 0.46 * angle.cos()
        if kind == "hamming"
        else (0.5 - 0.5 * angle.cos()) ** (0.85 if kind == "povey" else 1)
    )
