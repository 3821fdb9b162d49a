"""Figures, and frequency axes at equal steps of ERB rate."""

from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(columns: int, rows: int = 1) -> tuple[Figure, Any]:
    """A page-wide figure that pyplot knows nothing of, and its axes."""
    figure = Figure((11, 3.4 * rows))  # Fixed margins: a layout engine would double the time of a report.
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.15 / rows, "top": 1 - 0.1 / rows}
    spacing = {"wspace": 0.12 * columns, "hspace": 0.35}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing).flatten()


def new_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(8, 3.6), layout="constrained")[1]


def erb_rate(hz: Any) -> np.ndarray:
    """In NumPy, which is quicker on so few values. It is odd about 0 Hz, so that an axis can reach below it."""
    return np.sign(hz) * np.log1p(4.37e-3 * np.abs(hz)) / (24.7 * 4.37e-3)


def hertz(rate: Any) -> np.ndarray:
    """The inverse of :func:`erb_rate`."""
    return np.sign(rate) * np.expm1(np.abs(rate) * (24.7 * 4.37e-3)) / 4.37e-3


def erb_axis(ax: Axes, which: str, span: Any, label: str = "Frequency (Hz)") -> None:
    low, high = span
    ax.set(**{f"{which}label": label})
    ax.tick_params(labelsize="small")
    getattr(ax, f"set_{which}scale")("function", functions=(erb_rate, hertz))
    ax.set(**{f"{which}lim": (low, high)})
    getattr(ax, f"{which}axis").set_major_locator(_Octaves())
    getattr(ax, f"{which}axis").set_major_formatter(lambda hz, _: f"{hz / 1000:g}k" if hz >= 1000 else f"{hz:g}")


class _Octaves(ticker.Locator):
    """Round frequencies, thinned so that their labels keep apart at whatever size the axes are drawn."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        ticks = [hz for hz in (100, 250, *(500 * 2**k for k in range(12))) if low <= hz <= high]
        if len(ticks) < 3:
            ticks = [hz for hz in ticker.MaxNLocator(5).tick_values(low, high) if low <= hz <= high]
        gap, kept = (erb_rate(high) - erb_rate(low)) / max(axis.get_tick_space(), 1), list[float]()
        for hz in reversed(ticks):
            if not kept or erb_rate(kept[-1]) - erb_rate(hz) >= gap:
                kept.append(hz)
        return kept[::-1]


def edges(centres: np.ndarray) -> np.ndarray:
    """Borders between sorted centres, half-way in ERB rate."""
    rate = erb_rate(centres)
    outer = max((rate[-1] - rate[0]) / max(len(rate) - 1, 1) / 2, 0.25)
    return hertz(np.concatenate([[max(rate[0] - outer, 0)], (rate[1:] + rate[:-1]) / 2, [rate[-1] + outer]]))


def colours(centres: np.ndarray, sample_rate: int) -> np.ndarray:
    return colormaps["viridis"](0.88 * erb_rate(centres) / erb_rate(sample_rate / 2))
