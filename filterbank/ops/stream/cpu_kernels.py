"""A cochleagram's chunk, from samples to PCEN."""

from typing import Any

import numpy as np
from numpy import ndarray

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
    out: ndarray, history: ndarray, smoothed: ndarray, carried: ndarray, chunk: ndarray, old_history: ndarray,
    old_carried: ndarray, seen: int, coefficients: ndarray, members: ndarray, strides: ndarray, factors: ndarray,
    window: ndarray, hop: int, values: ndarray, eps: float, sections: Any,
) -> None:  # fmt: skip
    """Fill the first four; ``smoothed`` comes with its old values. ``old_carried`` and ``values`` may be empty.

    ``chunk`` and ``old_history`` are flat. The states are kept at the last multiple of ``GRAIN``, and the few
    samples after it are filtered again next time.
    """
    length, memory, count, win = len(chunk) // len(out), history.shape[1], out.shape[2], len(window)
    # Sample 0 of `signal` is at a multiple of CHUNK in the stream, where the oscillators start over.
    resumed = seen // GRAIN * GRAIN if len(old_carried) else max(seen - memory, 0) // GRAIN * GRAIN
    origin = resumed // CHUNK * CHUNK
    before, kept = seen - origin, (seen + length) // GRAIN * GRAIN - origin
    end, open_frames = (seen // hop + 1) * hop - origin, (carried.shape[2] - STATES) // LANES
    scratch = np.empty(LINE + STATES + (count + open_frames) * LANES + SWEEP_ROOM + before + length, np.float32)
    states = on_a_line(pointer(scratch, 0))
    sums = pointer(states, STATES)
    room = pointer(sums, (count + open_frames) * LANES)
    signal = pointer(room, SWEEP_ROOM)
    flush = set_flush(FLUSH)
    for row in range(len(out)):
        old, new, fresh = (
            pointer(old_history, row * memory),
            pointer(history, row * memory),
            pointer(chunk, row * length),
        )
        for t in range(before):
            signal[t] = old[memory - before + t] if before - t <= memory else 0.0
        for t in range(length):
            signal[before + t] = fresh[t]
        for t in range(memory - length):
            new[t] = old[t + length]
        for t in range(max(memory - length, 0), memory):
            new[t] = fresh[t + length - memory]
        for group in range(len(members)):
            place = (row * len(members) + group) * carried.shape[2]
            clear(states, STATES // LANES + count + open_frames)
            if len(old_carried):
                _copy(states, pointer(old_carried, place), carried.shape[2])
            begin, stop = resumed - origin, kept
            for tail in range(2 if end + (count - 1) * hop > kept else 1):
                if begin < stop:
                    sweep(
                        states, sums, room, pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group),
                        signal, before + length, begin, stop, pointer(window, 0), win, hop, end,
                        count if tail else count + open_frames, sections, (), (),
                    )  # fmt: skip
                if not tail:
                    _copy(pointer(carried, place), states, STATES)
                    _copy(pointer(carried, place + STATES), pointer(sums, count * LANES), open_frames * LANES)
                begin, stop = kept, kept + GRAIN
            for lane in range(LANES):
                c = members[group, lane]
                for frame in range(count if c >= 0 else 0):
                    out[row, c, frame] = factors[c] * sums[frame * LANES + lane]
        if len(values):
            across_filters(out, smoothed, row, values, eps, seen // hop)
    set_flush(flush)
    scratch[0] = 0  # Numba frees an array after its last use, and does not count the pointers into it.
