"""Pictures of banks, cochleagrams and events. Each draws on ``ax``, or on a new figure, and returns the axes."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from torch import Tensor

from . import checks, scales
from .bank import QUANTITIES, Gammatone, check_bank
from .events import Events, check_events
from .layers.cochleagram import Cochleagram

__all__ = ["cochleagram", "events", "frequency_responses", "impulse_responses", "parameters"]

_LABELS = dict(
    zip(QUANTITIES, ("Centre shift (Hz)", "Bandwidth (Hz)", "Order", "Gain (dB)", "Phase (rad)"), strict=True)
)
_COLUMNS = 4000  # More frames than this are averaged down, since no screen shows them.


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(8, 3.6), layout="constrained")[1]


def _numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def _rate(hz: Any) -> np.ndarray:
    return scales.hz_to_erb_rate(torch.tensor(np.array(hz, np.float64)).clamp(min=-200)).numpy()


def _hz(rate: Any) -> np.ndarray:
    return scales.erb_rate_to_hz(torch.tensor(np.array(rate, np.float64))).numpy()


def _erb_axis(ax: Axes, which: str, span: Any, label: str = "Frequency (Hz)") -> None:
    low, high = span
    ax.set(**{f"{which}label": label})
    ax.tick_params(labelsize="small")
    getattr(ax, f"set_{which}scale")("function", functions=(_rate, _hz))
    ax.set(**{f"{which}lim": (low, high)})
    ticks = [hz for hz in (100, 250, *(500 * 2**k for k in range(12))) if low <= hz <= high]
    getattr(ax, f"{which}axis").set_major_locator(
        ticker.FixedLocator(ticks) if len(ticks) > 2 else ticker.MaxNLocator(5)
    )


def _edges(centres: np.ndarray) -> np.ndarray:
    """Borders between sorted centres, half-way in ERB rate."""
    rate = _rate(centres)
    outer = max((rate[-1] - rate[0]) / max(len(rate) - 1, 1) / 2, 0.25)
    return _hz(np.concatenate([[max(rate[0] - outer, 0)], (rate[1:] + rate[:-1]) / 2, [rate[-1] + outer]]))


def _colours(bank: Gammatone) -> np.ndarray:
    return colormaps["viridis"](0.88 * _rate(_numpy(bank.center_freq)) / _rate(bank.sample_rate / 2))


def _one_recording(audio: Tensor) -> None:
    checks.signal("audio", audio)
    if audio.dim() != 1 or not len(audio):
        raise ValueError(f"audio must be one recording, of shape (T,) and not empty, got {list(audio.shape)}")


def impulse_responses(bank: Gammatone, ax: Axes | None = None, *, most: int = 16) -> Axes:
    """Up to ``most`` filters' taps against time, each at its centre frequency and scaled to its own peak."""
    centres, taps = _numpy(check_bank(bank).center_freq), _numpy(bank.kernels())
    shown = np.argsort(centres)[
        np.unique(np.linspace(0, len(centres) - 1, checks.whole("most", most)).round().astype(int))
    ]
    ax, periods, colours = _axes(ax), _numpy(bank._per_sample()[5]), _colours(bank)
    rate = _rate(centres[shown])
    height, longest = 0.5 * max((rate[-1] - rate[0]) / max(len(shown) - 1, 1), 0.5), 0.0
    for c, level in zip(shown, rate, strict=True):
        time, wave = np.arange(1, taps.shape[1] + 1) * periods[c], taps[c] / max(np.abs(taps[c]).max(), 1e-300)
        ax.plot(time, _hz(level + height * wave), color=colours[c], linewidth=0.9)
        longest = max(longest, time[np.abs(wave) > 0.01].max(initial=time[0]))
    ax.set(xlabel="Time (s)", xlim=(0, longest))
    if len(shown) < len(centres):
        ax.set_title(f"{len(shown)} of {len(centres)} filters", loc="right", fontsize="small")
    _erb_axis(ax, "y", _hz([rate[0] - 1.3 * height, rate[-1] + 1.3 * height]), "Centre frequency (Hz)")
    return ax


def frequency_responses(bank: Gammatone, ax: Axes | None = None, *, range_db: float = 60.0) -> Axes:
    """Each filter's magnitude response, with its taps played at the bank's sample rate."""
    size = max(8192, 2 * check_bank(bank).kernel_size)
    hz = np.fft.rfftfreq(size, 1 / bank.sample_rate)
    kept = np.unique(np.searchsorted(hz, _hz(np.linspace(0, _rate(hz[-1]), 1500))).clip(max=len(hz) - 1))
    decibels = 20 * np.log10(np.abs(np.fft.rfft(_numpy(bank.kernels()), size))[:, kept] + 1e-300)
    ax = _axes(ax)
    for row, colour in zip(decibels, _colours(bank), strict=True):
        ax.plot(hz[kept], row, color=colour, linewidth=0.9)
    ax.set(ylabel="Response (dB)", ylim=(decibels.max() - checks.number("range_db", range_db, 0), decibels.max() + 3))
    _erb_axis(ax, "x", (0, hz[-1]))
    return ax


def cochleagram(
    source: Gammatone | Cochleagram, audio: Tensor, ax: Axes | None = None, *, range_db: float = 70.0
) -> Axes:
    """The frame energies of ``(T,)`` audio in dB, before any compression, through a bank or with a layer's framing."""
    _one_recording(audio)
    given = source if isinstance(source, Cochleagram) else Cochleagram(source, compression=None)
    bank, hop = given.bank, given.hop_length
    with torch.no_grad():
        energy = Cochleagram(bank, hop_length=hop, win_length=given.win_length, compression=None)(
            audio.to(bank.raw_gain.device)
        )
        group = -(-energy.size(1) // _COLUMNS)
        energy = torch.nn.functional.avg_pool1d(energy.float(), group, ceil_mode=True)
    centres = _numpy(bank.center_freq)
    decibels, edges = 10 * np.log10(_numpy(energy)[np.argsort(centres)] + 1e-20), _edges(np.sort(centres))
    ax, top = _axes(ax), decibels.max()
    times = np.arange(decibels.shape[1] + 1) * group * hop / bank.sample_rate
    low = top - checks.number("range_db", range_db, 0)
    mesh = ax.pcolormesh(times, edges, decibels, cmap="magma", vmin=low, vmax=top, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Energy (dB)", pad=0.01)
    ax.set_xlabel("Time (s)")
    _erb_axis(ax, "y", edges[[0, -1]])
    return ax


def events(bank: Gammatone, events: Events, audio: Tensor | None = None, ax: Axes | None = None) -> Axes:
    """``(N,)`` events as dots at their onsets and centre frequencies, sized by energy, above the waveform if given."""
    check_events(events, check_bank(bank).n_filters)
    if events.time.dim() != 1:
        raise ValueError(f"events must be one recording's, of shape (N,), got {list(events.time.shape)}")
    ax, centres, channel = _axes(ax), _numpy(bank.center_freq), events.channel.cpu().numpy()
    strength = np.abs(_numpy(events.amplitude)) * np.linalg.norm(_numpy(bank.kernels()), axis=1)[channel]
    real, edges = strength > 0, _edges(np.sort(centres))
    sizes = 0.5 + 30 * strength[real] / strength.max(initial=1e-300)
    onsets = _numpy(events.time)[real] / bank.sample_rate
    ax.scatter(onsets, centres[channel[real]], sizes, _colours(bank)[channel[real]], linewidths=0, rasterized=True)
    if audio is not None:
        _one_recording(audio)
        wave, strip = _numpy(audio), ax.inset_axes((0, -0.26, 1, 0.24), sharex=ax)
        strip.plot(np.arange(len(wave)) / bank.sample_rate, wave, color="0.3", linewidth=0.5)
        strip.set(xlabel="Time (s)", xlim=(0, len(wave) / bank.sample_rate), yticks=[], ylabel="Audio")
        strip.tick_params(labelsize="small")
        ax.tick_params(bottom=False, labelbottom=False)
    ax.set_xlabel("Time (s)", visible=audio is None)
    _erb_axis(ax, "y", edges[[0, -1]], "Centre frequency (Hz)")
    return ax


def parameters(before: Gammatone, after: Gammatone, quantity: str = "order", ax: Axes | None = None) -> Axes:
    """One quantity of each filter before and after training, against its centre frequency."""
    checks.choice("quantity", quantity, QUANTITIES)
    if check_bank(before).n_filters != check_bank(after).n_filters:
        raise ValueError(f"the banks must have as many filters, got {before.n_filters} and {after.n_filters}")
    x, y = (np.stack([_numpy(getattr(bank, name)) for bank in (before, after)]) for name in ("center_freq", quantity))
    y = y - y[0] if quantity == "center_freq" else 20 * np.log10(np.abs(y) + 1e-6) if quantity == "gain" else y
    ax = _axes(ax)
    ax.plot(x, y, color="0.8", linewidth=0.8)
    ax.plot(x[0], y[0], "o", color="0.55", fillstyle="none", markersize=4, label="before")
    ax.plot(x[1], y[1], "o", color="C0", markersize=4, label="after")
    ax.set_ylabel(_LABELS[quantity])
    ax.legend(fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    _erb_axis(ax, "x", (0, after.sample_rate / 2), "Centre frequency (Hz)")
    return ax
