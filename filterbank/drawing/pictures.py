"""The pictures behind :mod:`filterbank.plot`. Each draws on the axes that it is given."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .axes import colours, edges, erb_axis, erb_rate, hertz, new_figure


class BankArrays(NamedTuple):
    sample_rate: int
    centres: np.ndarray  # Hz
    taps: np.ndarray
    periods: np.ndarray  # seconds between each filter's taps


def impulse_responses(ax: Axes, bank: BankArrays, most: int = 16) -> None:
    centres, taps, tints = bank.centres, bank.taps, colours(bank.centres, bank.sample_rate)
    shown = np.argsort(centres)[np.unique(np.linspace(0, len(centres) - 1, most).round().astype(int))]
    rate = erb_rate(centres[shown])
    height, longest = 0.5 * max((rate[-1] - rate[0]) / max(len(shown) - 1, 1), 0.5), 0.0
    for c, level in zip(shown, rate, strict=True):
        time, wave = np.arange(1, taps.shape[1] + 1) * bank.periods[c], taps[c] / max(np.abs(taps[c]).max(), 1e-300)
        ax.plot(time, hertz(level + height * wave), color=tints[c], linewidth=0.9)
        longest = max(longest, time[np.abs(wave) > 0.01].max(initial=time[0]))
    ax.set(xlabel="Time (s)", xlim=(0, longest))
    if len(shown) < len(centres):
        ax.set_title(f"{len(shown)} of {len(centres)} filters", loc="right", fontsize="small")
    erb_axis(ax, "y", hertz([rate[0] - 1.3 * height, rate[-1] + 1.3 * height]), "Centre frequency (Hz)")


def frequency_responses(ax: Axes, bank: BankArrays, range_db: float = 60.0) -> None:
    size = max(8192, 2 * bank.taps.shape[1])
    hz = np.fft.rfftfreq(size, 1 / bank.sample_rate)
    kept = np.unique(np.searchsorted(hz, hertz(np.linspace(0, erb_rate(hz[-1]), 1500))).clip(max=len(hz) - 1))
    decibels = 20 * np.log10(np.abs(np.fft.rfft(bank.taps, size))[:, kept] + 1e-300)
    for row, colour in zip(decibels, colours(bank.centres, bank.sample_rate), strict=True):
        ax.plot(hz[kept], row, color=colour, linewidth=0.9)
    ax.set(ylabel="Response (dB)", ylim=(decibels.max() - range_db, decibels.max() + 3))
    erb_axis(ax, "x", (0, hz[-1]))


def responses(bank: BankArrays) -> Figure:
    """Both kinds of response, side by side."""
    figure, (left, right) = new_figure(2)
    impulse_responses(left, bank)
    frequency_responses(right, bank)
    return figure


def cochleagram(ax: Axes, energy: np.ndarray, centres: np.ndarray, *, hop_seconds: float, range_db: float) -> None:
    decibels, borders = 10 * np.log10(energy[np.argsort(centres)] + 1e-20), edges(np.sort(centres))
    times, top = np.arange(decibels.shape[1] + 1) * hop_seconds, decibels.max()
    mesh = ax.pcolormesh(times, borders, decibels, cmap="magma", vmin=top - range_db, vmax=top, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Energy (dB)", pad=0.01)
    ax.set_xlabel("Time (s)")
    erb_axis(ax, "y", borders[[0, -1]])


def events(ax: Axes, bank: BankArrays, time: np.ndarray, channel: np.ndarray, amplitude: np.ndarray) -> None:
    strength = np.abs(amplitude) * np.linalg.norm(bank.taps, axis=1)[channel]
    real, tints = strength > 0, colours(bank.centres, bank.sample_rate)
    sizes, channel = 0.5 + 30 * strength[real] / strength.max(initial=1e-300), channel[real]
    ax.scatter(time[real] / bank.sample_rate, bank.centres[channel], sizes, tints[channel], lw=0, rasterized=True)
    ax.set_xlabel("Time (s)")
    erb_axis(ax, "y", edges(np.sort(bank.centres))[[0, -1]], "Centre frequency (Hz)")


def waveform_below(ax: Axes, wave: np.ndarray, sample_rate: int) -> None:
    """In the bottom fifth of the axes, which the frequency axis gives up to it."""
    low, high = erb_rate(ax.get_ylim())
    borders = low - 0.25 * (high - low), high
    ax.set_yticks([hz for hz in ax.get_yticks() if erb_rate(hz) >= low])
    ax.set(ylim=hertz(borders), xlim=(0, len(wave) / sample_rate))
    height = 0.1 + 0.09 * wave / max(np.abs(wave).max(), 1e-300)
    ax.plot(np.arange(len(wave)) / sample_rate, height, color="0.3", lw=0.5, transform=ax.get_xaxis_transform())
    ax.plot([0, 1], [0.2, 0.2], color="0.8", linewidth=0.8, transform=ax.transAxes)


def moves(ax: Axes, centres: np.ndarray, values: np.ndarray, label: str, sample_rate: int) -> None:
    """Each filter's value against its centre, from the first row of both arrays to the second."""
    ax.plot(centres, values, color="0.8", linewidth=0.8)
    ax.plot(centres[0], values[0], "o", color="0.55", fillstyle="none", markersize=4, label="before")
    ax.plot(centres[1], values[1], "o", color="C0", markersize=4, label="after")
    ax.set_ylabel(label)
    ax.legend(fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    erb_axis(ax, "x", (0, sample_rate / 2), "Centre frequency (Hz)")
