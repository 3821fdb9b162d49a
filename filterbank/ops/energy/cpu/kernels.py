"""Shift to baseband, filter, square and pool in one pass, one filter in each vector lane.

Training carries each frame's slopes in the order, decay and frequency along with its value, so that backward for the
bank is a weighted sum. Work is cut into stretches of time, each started from rest one envelope's length early.
The real and imaginary cascades take each chunk in turn: together their states would not fit in AVX2's 16 registers.

The states advance at every sample, and are read out at the last sample of each stride.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ....backends.cpu.runtime import helper, inline, kernel
from ....backends.cpu.simd import (
    FLUSH,
    LANES,
    LINE,
    load,
    on_a_line,
    pointer,
    set_flush,
    splat,
    store,
    take_next,
)
from ..sections import GRAIN
from .cascade import advance, mix, park, recall, weigh
from .design import CHUNK, IMAGINARY, MOST, POLES, ROWS, TURN, WAVE, WEIGHTS

STATES = 2 * MOST * LANES  # floats for a group's real and imaginary states
_PLANE = CHUNK * LANES  # floats for a chunk of one output
_HELD = 5 * _PLANE  # from an output to where a chirp's second read-out of the real states waits
SWEEP_ROOM = CHUNK + 2 * _HELD  # floats of scratch for `sweep`


@inline
def chunk_at(out: Any, x: Any, length: int, start: int) -> Any:
    """``CHUNK`` samples from ``start``, in place if the signal has them all."""
    if start + CHUNK <= length:
        return pointer(x, start)
    for j in range(CHUNK):
        out[j] = x[start + j] if start + j < length else 0.0
    return out


@inline
def _feed(states: Any, poles: Any, samples: Any, wave: Any, first: int, last: int) -> Any:
    """The real or imaginary states after samples ``first`` to ``last`` of a chunk, with no output."""
    for j in range(first, last):
        states = advance(states, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
    return states


@inline
def turned(real: Any, imag: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return mix(cos, real, splat(0.0) - sin, imag), mix(sin, real, cos, imag)


@inline
def clear(base: Any, vectors: int) -> None:
    for index in range(vectors):
        store(base, index * LANES, splat(0.0))


@inline
def window_at(window: Any, sample: int, lagged: Any) -> Any:
    return load(window, sample * LANES) if len(lagged) else splat(window[sample])


@inline
def _pooled(values: Any, window: Any, inside: int, stride: int, first: int, last: int, lagged: Any) -> Any:
    """The sum of read-outs ``first`` to ``last``, each times the window at the last sample of its stride."""
    s0 = s1 = s2 = s3 = splat(0.0)
    width = LANES if len(lagged) else 1
    w = pointer(window, (inside + (first + 1) * stride - 1) * width)
    p, left = pointer(values, first * LANES), last - first
    while left >= 4:
        s0 += window_at(w, 0, lagged) * load(p, 0)
        s1 += window_at(w, stride, lagged) * load(p, LANES)
        s2 += window_at(w, 2 * stride, lagged) * load(p, 2 * LANES)
        s3 += window_at(w, 3 * stride, lagged) * load(p, 3 * LANES)
        w, p, left = pointer(w, 4 * stride * width), pointer(p, 4 * LANES), left - 4
    while left > 0:
        s0 += window_at(w, 0, lagged) * load(p, 0)
        w, p, left = pointer(w, stride * width), pointer(p, LANES), left - 1
    return (s0 + s1) + (s2 + s3)


@inline
def _hold(plane: Any, at: int, real: Any, weights: Any, chirped: Any) -> None:
    """Read the real states out, to wait for the imaginary ones."""
    store(plane, at, weigh(real, weights))
    if len(chirped):
        store(plane, at + _HELD, weigh(real, pointer(weights, IMAGINARY * LANES)))


@inline
def _output(plane: Any, at: int, imag: Any, weights: Any, chirped: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of the read-out that ``_hold`` began."""
    a, b = load(plane, at), weigh(imag, weights)
    if len(chirped):
        a, b = a - weigh(imag, pointer(weights, IMAGINARY * LANES)), b + load(plane, at + _HELD)
    return a, b


@helper
def sweep(
    states: Any, sums: Any, scratch: Any, table: Any, strides: Any, signal: Any, length: int, begin: int, stop: int,
    window: Any, win: int, hop: int, end: int, count: int, sections: Any, by_order: Any, by_shape: Any, chirped: Any,
    lagged: Any,
) -> None:  # fmt: skip
    """Run one group from sample ``begin`` to ``stop``, both multiples of ``GRAIN``, and add to its frames' sums.

    Frame ``m`` of ``count`` ends at ``end + m * hop``. Only the lengths of the last five tuples matter.
    """
    outputs = 1 + len(by_order) * (1 + len(chirped)) + 2 * len(by_shape)
    reals, imags, power = states, pointer(states, MOST * LANES), pointer(scratch, CHUNK)
    slopes, across = pointer(power, _PLANE), pointer(power, (outputs - 1) * _PLANE)
    poles, weights = recall(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
    order_weights, shape_weights = pointer(weights, MOST * LANES), pointer(weights, 2 * MOST * LANES)
    wave, stride, wide = pointer(table, WAVE * LANES), strides[0], strides[1]
    low = 0
    for start in range(begin // CHUNK * CHUNK, stop, CHUNK):
        first, last = max(begin - start, 0), min(stop - start, CHUNK)
        samples = chunk_at(scratch, signal, length, start)
        while end + low * hop <= start + first:
            low += 1
        reading = low < count and end + low * hop - win < start + last
        real, turned_wave = recall(reals, sections), pointer(wave, LANES)
        if not reading:
            park(reals, _feed(real, poles, samples, wave, first, last))
            imag = _feed(recall(imags, sections), poles, samples, turned_wave, first, last)
        elif stride == 1 and outputs == 1:  # The commonest case, in loops that LLVM can unroll.
            for j in range(first, last):
                real = advance(real, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
                _hold(power, (j - first) * LANES, real, weights, chirped)
            park(reals, real)
            imag = recall(imags, sections)
            for j in range(first, last):
                imag = advance(imag, poles, splat(samples[j]) * load(turned_wave, 2 * j * LANES))
                a, b = _output(power, (j - first) * LANES, imag, weights, chirped)
                store(power, (j - first) * LANES, a * a + b * b)
        else:
            at, due, slope_at, slope_due = 0, first + stride - 1, 0, first + wide - 1
            for j in range(first, last):
                real = advance(real, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
                if j == due:
                    _hold(power, at, real, weights, chirped)
                    at, due = at + LANES, due + stride
                    if outputs > 1 and j == slope_due:
                        if len(by_order):
                            _hold(slopes, slope_at, real, order_weights, chirped)
                        if len(by_shape):
                            _hold(across, slope_at, real, shape_weights, chirped)
                        slope_at, slope_due = slope_at + LANES, slope_due + wide
            park(reals, real)
            imag = recall(imags, sections)
            at, due, slope_at, slope_due = 0, first + stride - 1, 0, first + wide - 1
            for j in range(first, last):
                imag = advance(imag, poles, splat(samples[j]) * load(turned_wave, 2 * j * LANES))
                if j == due:
                    a, b = _output(power, at, imag, weights, chirped)
                    store(power, at, a * a + b * b)
                    at, due = at + LANES, due + stride
                    if outputs > 1 and j == slope_due:
                        if len(by_order):
                            c, d = _output(slopes, slope_at, imag, order_weights, chirped)
                            store(slopes, slope_at, a * c + b * d)
                            if len(chirped):
                                store(slopes, slope_at + _PLANE, a * d - b * c)
                        if len(by_shape):
                            c, d = _output(across, slope_at, imag, shape_weights, chirped)
                            store(across, slope_at - _PLANE, a * c + b * d)
                            store(across, slope_at, a * d - b * c)
                        slope_at, slope_due = slope_at + LANES, slope_due + wide
        if last == CHUNK:
            real, imag = turned(
                recall(reals, sections), imag, load(table, TURN * LANES), load(table, (TURN + 1) * LANES)
            )
            park(reals, real)
        park(imags, imag)

        frame = low
        while frame < count and end + frame * hop - win < start + last:
            inside = start + first - (end + frame * hop - win)
            skip, until = max(-inside, 0), min(win - inside, last - first)
            for which in range(outputs):
                step = stride if which == 0 else wide
                values, place = pointer(power, which * _PLANE), (frame * outputs + which) * LANES
                found = _pooled(values, window, inside, step, over(skip, step), over(until, step), lagged)
                store(sums, place, load(sums, place) + splat(step) * found)
            frame += 1


@inline
def over(samples: int, stride: int) -> int:
    """``samples // stride`` for at most ``CHUNK`` samples, without the slow 64-bit division."""
    return int((np.float32(samples) + np.float32(0.5)) / np.float32(stride))


@kernel
def energy(
    out: ndarray, slopes: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, places: ndarray, hop: int, end: int, groups: ndarray,
    stretch: int, taken: ndarray, scratch: ndarray, sections: Any, by_order: Any, by_shape: Any, chirped: Any,
    lagged: Any,
) -> None:  # fmt: skip
    """Take tasks, each ``stretch`` frames of one item and group, until the threads that share ``taken`` have all."""
    outputs, length, frames = len(factors), x.shape[1], out.shape[2]
    states = on_a_line(pointer(scratch, 0))
    room = pointer(states, STATES)
    sums, pieces = pointer(room, SWEEP_ROOM), (frames + stretch - 1) // stretch
    flush = set_flush(FLUSH)
    while True:
        task = take_next(pointer(taken, 0))
        if task >= len(x) * pieces * len(groups):
            break
        item, low, group = (
            task // (pieces * len(groups)),
            task // len(groups) % pieces * stretch,
            groups[task % len(groups)],
        )
        count, win, closing = min(stretch, frames - low), places[group, 1], end - places[group, 2] + low * hop
        clear(states, 2 * MOST)
        clear(sums, count * outputs)
        begin = max(0, closing - win - memory[group]) // GRAIN * GRAIN
        stop = (closing + (count - 1) * hop + GRAIN - 1) // GRAIN * GRAIN
        sweep(
            states, sums, room, pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group),
            pointer(x, item * length), length, begin, stop, pointer(window, places[group, 0]), win, hop, closing, count,
            sections, by_order, by_shape, chirped, lagged,
        )  # fmt: skip
        for lane in range(LANES):
            c = members[group, lane]
            for which in range(outputs if c >= 0 else 0):
                at = (item * out.shape[1] + c) * frames + low
                target = pointer(out, at) if which == 0 else pointer(slopes, (which - 1) * out.size + at)
                factor = factors[which, c]
                for frame in range(count):
                    target[frame] = factor * sums[(frame * outputs + which) * LANES + lane]
    set_flush(flush)


def energy_room(stretch: int, outputs: int) -> int:
    """Floats of scratch for :func:`energy`."""
    return LINE + STATES + SWEEP_ROOM + stretch * outputs * LANES
