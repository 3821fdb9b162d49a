"""The part of a report that tells how a bank codes the held-out audio."""

import math

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from torch import Tensor

from ...algorithms import learning
from ...bank import Gammatone
from ...bank.views import as_numpy
from ...core import scales
from ...core.events import Events
from ...drawing import page
from ...drawing.axes import erb_axis, new_figure
from ...ops import pursuit, scatter

_RATES = (0.125, 0.25, 0.5, 1.0, 2.0)  # of the task's own event rate
_COLOURS = {"before": "0.55", "control": "C1", "kept": "C0"}


@torch.no_grad()
def section(banks: dict[str, Gammatone], audio: Tensor, events_per_second: float) -> str:
    """SNR against event rate for each bank, and the use of each filter of "kept", on ``(B, T)`` held-out audio."""
    figure, (left, right) = new_figure(2)
    rate = banks["kept"].sample_rate
    counts = [math.ceil(share * events_per_second * audio.size(1) / rate) for share in _RATES]
    for name, bank in banks.items():
        atoms = learning.atoms(bank)
        events = pursuit.pursue(audio, atoms, pursuit.Goal([counts[-1]] * len(audio)))
        errors = [
            (scatter.render(Events(*(part[:, :count] for part in events)), atoms, audio.size(1), "auto") - audio)
            for count in counts
        ]
        snr = [float(20 * (audio.norm(dim=1) / e.norm(dim=1).clamp(min=1e-30)).log10().mean()) for e in errors]
        left.plot(events_per_second * np.array(_RATES), snr, ".-", color=_COLOURS[name], label=name)
        if name == "kept":
            own = Events(*(part[:, : counts[_RATES.index(1.0)]] for part in events))
            _use(right, bank, own.channel[own.amplitude != 0])
    left.set(xscale="log", xlabel="Events per second", ylabel="SNR (dB)", xticks=events_per_second * np.array(_RATES))
    left.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    left.minorticks_off()
    left.legend(frameon=False)
    note = (
        f"From {audio.numel() / rate:.3g} s of the validation audio. "
        f"The bars are for the kept bank, at {events_per_second:,g} events a second."
    )
    return page.image(figure, "SNR against event rate, and each filter's share of the events") + page.paragraph(note)


def _use(ax: Axes, bank: Gammatone, channel: Tensor) -> None:
    centres = as_numpy(bank.center_freq)
    order, share = np.argsort(centres), 100 * channel.bincount(minlength=bank.n_filters).numpy() / max(len(channel), 1)
    ax.bar(range(len(order)), share[order], color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda i, _: f"{centres[order[int(i)]]:.0f}" if 0 <= i < len(order) else "")
    )
    ax.set(xlabel="Filters, in order of centre (Hz)", ylabel="Share of the events (%)", xlim=(-0.7, len(order) - 0.3))


def bandwidths(ax: Axes, bank: Gammatone) -> None:
    """Each filter's equivalent rectangular bandwidth, beside the ear's."""
    centres, order = bank.center_freq.detach().double(), bank.order.detach().double()
    widths = scales.erb(centres) * bank.bandwidth / scales.erb_bandwidth(centres, order)
    hz = scales.erb_space(0, bank.sample_rate / 2, 100)
    ax.plot(hz, scales.erb(hz), color="0.55", label="human ERB")
    ax.plot(centres, as_numpy(widths), "o", color="C0", markersize=4, label="learned")
    ax.set(yscale="log", ylabel="Equivalent bandwidth (Hz)")
    ax.legend(fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    erb_axis(ax, "x", (0, bank.sample_rate / 2), "Centre frequency (Hz)")


def overlay(target: Tensor, estimate: Tensor, sample_rate: int) -> str:
    """The target laid over its fit: all of it, and the samples round its peak."""
    figure, axes = new_figure(2)
    time, peak = np.arange(len(target)) / sample_rate, int(target.abs().argmax())
    for ax, part in zip(axes, (slice(None), slice(max(peak - 100, 0), peak + 100)), strict=True):
        ax.plot(time[part], target[part], color="0.6", linewidth=2 if part.stop else 0.8, label="target")
        ax.plot(time[part], estimate[part], color="C0", linewidth=0.9 if part.stop else 0.4, label="fit")
        ax.set(xlabel="Time (s)")
    axes[1].legend(fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return page.image(figure, "The target and its fit")
