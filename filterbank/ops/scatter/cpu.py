"""The compiled event scatter and its gradients."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.rows import add_scaled, dot
from ...backends.cpu.runtime import array, inline, kernel, run, shares
from ...core.events import Events


@inline
def overlap(time: int, width: int, length: int) -> tuple[int, int]:
    """The taps of an event at ``time`` that land inside ``length`` samples."""
    if time <= -width or time >= length:
        return 0, 0
    return max(0, -time), min(width, length - time)


@kernel
def widths(taps: ndarray, floor: float) -> ndarray:
    """Each filter's length without the taps at its end that are at most ``floor`` times its largest."""
    found = np.zeros(len(taps), np.int64)
    for c in range(len(taps)):
        level = floor * np.abs(taps[c]).max() if floor > 0 else 0.0
        end = taps.shape[1]
        while end > 0 and abs(taps[c, end - 1]) <= level:
            end -= 1
        found[c] = end
    return found


@kernel
def add_events(out: ndarray, time: ndarray, channel: ndarray, amplitude: ndarray, taps: ndarray, ends: ndarray) -> None:
    for e in range(len(time)):
        t, c = time[e], channel[e]
        first, last = overlap(t, ends[c], len(out))
        if amplitude[e] != 0 and first < last:
            add_scaled(out[t + first : t + last], amplitude[e], taps[c, first:last])


@kernel
def project(out: ndarray, audio: ndarray, time: ndarray, channel: ndarray, taps: ndarray, ends: ndarray) -> None:
    """The inner product of ``audio`` with each event's taps."""
    for e in range(len(time)):
        t, c = time[e], channel[e]
        first, last = overlap(t, ends[c], len(audio))
        out[e] = dot(audio[t + first : t + last], taps[c, first:last]) if first < last else 0


@kernel
def _collect(total: ndarray, grad: ndarray, time: ndarray, channel: ndarray, amplitude: ndarray) -> None:
    """Add up the stretches of ``grad`` under each filter's events. Short runs keep float32 sums accurate."""
    partial = np.zeros(total.shape, grad.dtype)
    pending = np.zeros(len(total), np.int64)
    for item in range(len(grad)):
        for e in range(time.shape[1]):
            t, c = time[item, e], channel[item, e]
            first, last = overlap(t, total.shape[1], grad.shape[1])
            if amplitude[item, e] != 0 and first < last:
                add_scaled(partial[c, first:last], amplitude[item, e], grad[item, t + first : t + last])
                pending[c] += 1
                if pending[c] == 256:
                    add_scaled(total[c], 1.0, partial[c])
                    partial[c] = 0
                    pending[c] = 0
    for c in range(len(total)):
        add_scaled(total[c], 1.0, partial[c])


def supports(taps: Tensor) -> bool:
    return taps.dtype in (torch.float32, torch.float64)


def render(events: Events, taps: Tensor, length: int) -> Tensor:
    t, c, a, h = map(array, (*events, taps))
    if c.size and not 0 <= c.min() <= c.max() < len(h):  # The kernels do not check their indices.
        raise ValueError(f"events.channel must be 0 to {len(h) - 1}, got {c.min()} to {c.max()}")
    out = taps.new_zeros(len(t), length)
    audio, ends = array(out), widths(h, 0.0)
    run(lambda item: add_events(audio[item], t[item], c[item], a[item], h, ends), range(len(t)))
    return out


def gradients(
    grad: Tensor, events: Events, taps: Tensor, *, for_amplitude: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    g, t, c, a, h = map(array, (grad, *events, taps))
    grad_amplitude, grad_taps = taps.new_empty(t.shape if for_amplitude else (0,)), taps.new_empty(0)
    if for_amplitude:
        out, ends = array(grad_amplitude), widths(h, 0.0)
        run(lambda item: project(out[item], g[item], t[item], c[item], h, ends), range(len(t)))
    if for_taps:
        parts = shares(len(t))
        totals = np.zeros((len(parts), *h.shape))
        run(lambda i: _collect(totals[i], g[parts[i]], t[parts[i]], c[parts[i]], a[parts[i]]), range(len(parts)))
        grad_taps = torch.from_numpy(totals.sum(0).astype(h.dtype))
    return grad_amplitude, grad_taps
