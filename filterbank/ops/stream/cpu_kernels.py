"""A cochleagram's chunk, from samples to PCEN; and an equalizer's."""

from typing import Any

import numpy as np
from numpy import ndarray

from ...backends.cpu.rows import add_scaled, dot
from ...backends.cpu.runtime import inline, kernel
from ...backends.cpu.simd import FLUSH, LANES, LINE, load, on_a_line, pointer, set_flush, store
from ..energy.cpu.design import CHUNK, ROWS
from ..energy.cpu.kernels import STATES, SWEEP_ROOM, clear, sweep
from ..energy.sections import GRAIN
from ..pcen.cpu import across_filters


@inline
def _copy(target: Any, source: Any, floats: int) -> None:
    for at in range(0, floats, LANES):
        store(target, at, load(source, at))


@kernel
def frames(
    out: ndarray, new: ndarray, old: ndarray, chunk: ndarray, length: int, memory: int, count: int, known: bool,
    seen: int, done: int, coefficients: ndarray, members: ndarray, strides: ndarray, factors: ndarray, window: ndarray,
    places: ndarray, hop: int, first_end: int, values: ndarray, eps: float, sections: Any, chirped: Any, lagged: Any,
) -> None:  # fmt: skip
    """Fill ``out`` with ``count`` frames after the ``done`` so far, and ``new`` with what follows from ``old``.

    The first four are flat. A row of ``old`` is ``memory`` samples, a total per filter, and the groups' states, which
    are found from the samples unless ``known``. They are kept at the last multiple of ``GRAIN``, and the few samples
    after it are filtered again next time. ``values`` is empty without PCEN.
    """
    rows, filters = len(chunk) // length, len(factors)
    width = len(old) // rows
    carried = (width - memory - filters) // len(members)
    # Sample 0 of `signal` is at a multiple of CHUNK in the stream, where the oscillators start over.
    resumed = seen // GRAIN * GRAIN if known else max(seen - memory, 0) // GRAIN * GRAIN
    origin = resumed // CHUNK * CHUNK
    before, kept = seen - origin, (seen + length) // GRAIN * GRAIN - origin
    end, open_frames = first_end + done * hop - origin, (carried - STATES) // LANES
    scratch = np.empty(LINE + STATES + (count + open_frames) * LANES + SWEEP_ROOM + before + length, np.float32)
    states = on_a_line(pointer(scratch, 0))
    sums = pointer(states, STATES)
    room = pointer(sums, (count + open_frames) * LANES)
    signal = pointer(room, SWEEP_ROOM)
    flush = set_flush(FLUSH)
    for row in range(rows):
        past, future, fresh = pointer(old, row * width), pointer(new, row * width), pointer(chunk, row * length)
        target, later = pointer(out, row * filters * count), pointer(past, length)
        for t in range(before):
            signal[t] = past[memory - before + t] if before - t <= memory else 0.0
        for t in range(length):
            signal[before + t] = fresh[t]
        for t in range(memory - length):
            future[t] = later[t]
        for t in range(max(memory - length, 0), memory):
            future[t] = fresh[t + length - memory]
        for c in range(memory, memory + filters):
            future[c] = past[c]
        for group in range(len(members)):
            place = memory + filters + group * carried
            clear(states, STATES // LANES + count + open_frames)
            if known:
                _copy(states, pointer(past, place), carried)
            begin, stop, closing = resumed - origin, kept, end - places[group, 2]
            for tail in range(2 if count > 0 and closing + (count - 1) * hop > kept else 1):
                if begin < stop:
                    sweep(
                        states, sums, room, pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group),
                        signal, before + length, begin, stop, pointer(window, places[group, 0]), places[group, 1], hop,
                        closing, count if tail else count + open_frames, sections, (), (), chirped, lagged,
                    )  # fmt: skip
                if not tail:
                    _copy(pointer(future, place), states, STATES)
                    _copy(pointer(future, place + STATES), pointer(sums, count * LANES), open_frames * LANES)
                begin, stop = kept, kept + GRAIN
            for lane in range(LANES):
                c = members[group, lane]
                for frame in range(count if c >= 0 else 0):
                    target[c * count + frame] = factors[c] * sums[frame * LANES + lane]
        if len(values):
            across_filters(target, count, pointer(future, memory), values, eps, done)
    set_flush(flush)
    scratch[0] = 0  # Numba frees an array after its last use, and does not count the pointers into it.


@kernel
def equalize(
    out: ndarray, new: ndarray, old: ndarray, chunk: ndarray, gains: ndarray, bands: ndarray, length: int, hop: int,
    start: int, place: int,
) -> None:  # fmt: skip
    """The first five are flat. A row of ``old`` is the history, and then each band's last two gains.

    The first output is ``place`` samples after the earlier of those frames, and sees the history from ``start`` on.
    """
    (filters, width), rows = bands.shape, len(chunk) // length
    memory, count, given = len(old) // rows - 2 * filters, len(out) // rows, len(gains) // rows // filters
    x, frames = np.empty(memory + length, np.float32), np.empty((filters, given + 2), np.float32)
    taps = np.empty((2, width), np.float32)
    for row in range(rows):
        past, future = pointer(old, row * (memory + 2 * filters)), pointer(new, row * (memory + 2 * filters))
        for t in range(memory):
            x[t] = past[t]
        for t in range(length):
            x[memory + t] = chunk[row * length + t]
        for t in range(memory):
            future[t] = x[length + t]
        for c in range(filters):
            for m in range(given + 2):
                frames[c, m] = past[memory + 2 * c + m] if m < 2 else gains[(row * filters + c) * given + m - 2]
            future[memory + 2 * c], future[memory + 2 * c + 1] = frames[c, given], frames[c, given + 1]
        for frame in range(place // hop, (place + count - 1) // hop + 2 if count else 0):
            newer, older = taps[frame % 2], taps[1 - frame % 2]
            newer[:] = 0
            for c in range(filters):
                add_scaled(newer, frames[c, frame], bands[c])
            begin = (frame - 1) * hop - place
            for t in range(max(begin, 0), min(begin + hop, count)):  # The bands are symmetric.
                seen, share = x[start + t : start + t + width], np.float32((t - begin + 1) / hop)
                out[row * count + t] = (1 - share) * dot(older, seen) + share * dot(newer, seen)
