"""Figures, and frequency axes at equal steps of ERB rate."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core import scales


def new_figure(columns: int, rows: int = 1) -> tuple[Figure, Any]:
    """A page-wide figure that pyplot knows nothing of, and its axes."""
    figure = Figure((11, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).flatten()


def new_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(8, 3.6), layout="constrained")[1]


def erb_rate(hz: Any) -> np.ndarray:
    return scales.hz_to_erb_rate(torch.tensor(np.array(hz, np.float64)).clamp(min=-200)).numpy()


def hertz(rate: Any) -> np.ndarray:
    return scales.erb_rate_to_hz(torch.tensor(np.array(rate, np.float64))).numpy()


def erb_axis(ax: Axes, which: str, span: Any, label: str = "Frequency (Hz)") -> None:
    low, high = span
    ax.set(**{f"{which}label": label})
    ax.tick_params(labelsize="small")
    getattr(ax, f"set_{which}scale")("function", functions=(erb_rate, hertz))
    ax.set(**{f"{which}lim": (low, high)})
    ticks = [hz for hz in (100, 250, *(500 * 2**k for k in range(12))) if low <= hz <= high]
    getattr(ax, f"{which}axis").set_major_locator(
        ticker.FixedLocator(ticks) if len(ticks) > 2 else ticker.MaxNLocator(5)
    )


def edges(centres: np.ndarray) -> np.ndarray:
    """Borders between sorted centres, half-way in ERB rate."""
    rate = erb_rate(centres)
    outer = max((rate[-1] - rate[0]) / max(len(rate) - 1, 1) / 2, 0.25)
    return hertz(np.concatenate([[max(rate[0] - outer, 0)], (rate[1:] + rate[:-1]) / 2, [rate[-1] + outer]]))


def colours(centres: np.ndarray, sample_rate: int) -> np.ndarray:
    return colormaps["viridis"](0.88 * erb_rate(centres) / erb_rate(sample_rate / 2))
