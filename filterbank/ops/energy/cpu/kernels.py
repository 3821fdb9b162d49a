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
    totals,
)
from ..sections import GRAIN
from .cascade import advance, at_rest, inject, mix, park, recall, retreat, weigh
from .design import CHUNK, MOST, POLES, ROWS, SCALE, TURN, WAVE, WEIGHTS

STATES = 2 * MOST * LANES  # floats for a group's real and imaginary states
SWEEP_ROOM = CHUNK + 4 * CHUNK * LANES  # floats of scratch for `sweep`


@inline
def _chunk(out: Any, x: Any, length: int, start: int) -> Any:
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
def _turned(real: Any, imag: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return mix(cos, real, splat(0.0) - sin, imag), mix(sin, real, cos, imag)


@inline
def clear(base: Any, vectors: int) -> None:
    for index in range(vectors):
        store(base, index * LANES, splat(0.0))


@inline
def _pooled(values: Any, weights: Any, stride: int, first: int, last: int) -> Any:
    """The sum of read-outs ``first`` to ``last``, each times the window at the last sample of its stride."""
    s0 = s1 = s2 = s3 = splat(0.0)
    w, p, left = pointer(weights, (first + 1) * stride - 1), pointer(values, first * LANES), last - first
    while left >= 4:
        s0 += splat(w[0]) * load(p, 0)
        s1 += splat(w[stride]) * load(p, LANES)
        s2 += splat(w[2 * stride]) * load(p, 2 * LANES)
        s3 += splat(w[3 * stride]) * load(p, 3 * LANES)
        w, p, left = pointer(w, 4 * stride), pointer(p, 4 * LANES), left - 4
    while left > 0:
        s0 += splat(w[0]) * load(p, 0)
        w, p, left = pointer(w, stride), pointer(p, LANES), left - 1
    return (s0 + s1) + (s2 + s3)


@helper
def sweep(
    states: Any, sums: Any, scratch: Any, table: Any, strides: Any, signal: Any, length: int, begin: int, stop: int,
    window: Any, win: int, hop: int, end: int, count: int, sections: Any, by_order: Any, by_shape: Any,
) -> None:  # fmt: skip
    """Run one group from sample ``begin`` to ``stop``, both multiples of ``GRAIN``, and add to its frames' sums.

    Frame ``m`` of ``count`` ends at ``end + m * hop``. Only the lengths of the last three tuples matter.
    """
    outputs = 1 + len(by_order) + 2 * len(by_shape)
    reals, imags, power = states, pointer(states, MOST * LANES), pointer(scratch, CHUNK)
    slopes, across = pointer(power, CHUNK * LANES), pointer(power, (outputs - 1) * CHUNK * LANES)
    poles, weights = recall(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
    order_weights, shape_weights = pointer(weights, MOST * LANES), pointer(weights, 2 * MOST * LANES)
    wave, stride, wide = pointer(table, WAVE * LANES), strides[0], strides[1]
    low = 0
    for start in range(begin // CHUNK * CHUNK, stop, CHUNK):
        first, last = max(begin - start, 0), min(stop - start, CHUNK)
        samples = _chunk(scratch, signal, length, start)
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
                store(power, (j - first) * LANES, weigh(real, weights))
            park(reals, real)
            imag = recall(imags, sections)
            for j in range(first, last):
                imag = advance(imag, poles, splat(samples[j]) * load(turned_wave, 2 * j * LANES))
                a, b = load(power, (j - first) * LANES), weigh(imag, weights)
                store(power, (j - first) * LANES, a * a + b * b)
        else:
            at, due, slope_at, slope_due = 0, first + stride - 1, 0, first + wide - 1
            for j in range(first, last):
                real = advance(real, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
                if j == due:
                    store(power, at, weigh(real, weights))
                    at, due = at + LANES, due + stride
                    if outputs > 1 and j == slope_due:
                        if len(by_order):
                            store(slopes, slope_at, weigh(real, order_weights))
                        if len(by_shape):
                            store(across, slope_at, weigh(real, shape_weights))
                        slope_at, slope_due = slope_at + LANES, slope_due + wide
            park(reals, real)
            imag = recall(imags, sections)
            at, due, slope_at, slope_due = 0, first + stride - 1, 0, first + wide - 1
            for j in range(first, last):
                imag = advance(imag, poles, splat(samples[j]) * load(turned_wave, 2 * j * LANES))
                if j == due:
                    a, b = load(power, at), weigh(imag, weights)
                    store(power, at, a * a + b * b)
                    at, due = at + LANES, due + stride
                    if outputs > 1 and j == slope_due:
                        if len(by_order):
                            store(slopes, slope_at, a * load(slopes, slope_at) + b * weigh(imag, order_weights))
                        if len(by_shape):
                            c, d = load(across, slope_at), weigh(imag, shape_weights)
                            store(across, slope_at - CHUNK * LANES, a * c + b * d)
                            store(across, slope_at, a * d - b * c)
                        slope_at, slope_due = slope_at + LANES, slope_due + wide
        if last == CHUNK:
            real, imag = _turned(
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
                values, place = pointer(power, which * CHUNK * LANES), (frame * outputs + which) * LANES
                found = _pooled(values, pointer(window, inside), step, _over(skip, step), _over(until, step))
                store(sums, place, load(sums, place) + splat(step) * found)
            frame += 1


@inline
def _over(samples: int, stride: int) -> int:
    """``samples // stride`` for at most ``CHUNK`` samples, without the slow 64-bit division."""
    return int((np.float32(samples) + np.float32(0.5)) / np.float32(stride))


@kernel
def energy(
    out: ndarray, slopes: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, hop: int, end: int, groups: ndarray, stretch: int,
    taken: ndarray, scratch: ndarray, sections: Any, by_order: Any, by_shape: Any,
) -> None:  # fmt: skip
    """Take tasks, each ``stretch`` frames of one item and group, until the threads that share ``taken`` have all."""
    outputs, win, length, frames = 1 + len(by_order) + 2 * len(by_shape), len(window), x.shape[1], out.shape[2]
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
        count, closing = min(stretch, frames - low), end + low * hop
        clear(states, 2 * MOST)
        clear(sums, count * outputs)
        begin = max(0, closing - win - memory[group]) // GRAIN * GRAIN
        stop = (closing + (count - 1) * hop + GRAIN - 1) // GRAIN * GRAIN
        sweep(
            states, sums, room, pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group),
            pointer(x, item * length), length, begin, stop, pointer(window, 0), win, hop, closing, count, sections,
            by_order, by_shape,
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


@kernel
def input_gradient(
    out: ndarray, grad: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, hop: int, end: int, groups: ndarray, stretch: int,
    taken: ndarray, scratch: ndarray, sections: Any,
) -> None:  # fmt: skip
    """Filter forwards, weigh by the frames' gradients, and filter backwards. A task is ``stretch`` samples of an item.

    The backward cascade is the forward one transposed: its weights feed it, at the read-outs, and one state comes out.
    """
    win, length, count = len(window), x.shape[1], grad.shape[2]
    edge = on_a_line(pointer(scratch, 0))
    lanes, spread = pointer(edge, CHUNK), pointer(edge, CHUNK + LINE)
    kept, pieces = pointer(spread, CHUNK * LANES), (length + stretch - 1) // stretch
    flush = set_flush(FLUSH)
    while True:
        task = take_next(pointer(taken, 0))
        if task >= len(x) * pieces:
            break
        item, low = task // pieces, task % pieces * stretch
        high, signal, target = min(low + stretch, length), pointer(x, item * length), pointer(out, item * length)
        for index in range(len(groups)):
            group = groups[index]
            table, stride = pointer(coefficients, group * ROWS * LANES), strides[group, 0]
            poles, weights = recall(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
            wave, reads = pointer(table, WAVE * LANES), CHUNK // stride
            cos, sin = load(table, TURN * LANES), load(table, (TURN + 1) * LANES)
            stop = (min(high + memory[group], end + (count - 1) * hop) + CHUNK - 1) // CHUNK * CHUNK
            real = imag = at_rest(sections)
            z = kept
            for start in range(max(0, low - memory[group]) // CHUNK * CHUNK, stop, CHUNK):
                samples = _chunk(edge, signal, length, start)
                clear(spread, reads)
                frame = max(0, (start - end) // hop + 1) if start >= low else count
                while frame < count and end + frame * hop - win < start + CHUNK:
                    for lane in range(LANES):
                        c = members[group, lane]
                        lanes[lane] = stride * factors[c] * grad[item, c, frame] if c >= 0 else 0.0
                    inside, g = start - (end + frame * hop - win), load(lanes, 0) * load(table, SCALE * LANES)
                    w = pointer(window, inside + stride - 1)
                    for i in range(_over(max(-inside, 0), stride), _over(min(win - inside, CHUNK), stride)):
                        store(spread, i * LANES, load(spread, i * LANES) + splat(w[i * stride]) * g)
                    frame += 1
                real = _forth(real, poles, weights, samples, wave, spread, z, stride)
                imag = _forth(
                    imag, poles, weights, samples, pointer(wave, LANES), spread, pointer(z, reads * LANES), stride
                )
                real, imag = _turned(real, imag, cos, sin)
                z = pointer(z, 2 * reads * LANES if start >= low else 0)
            real = imag = at_rest(sections)
            unscale = load(table, (SCALE + 1) * LANES)
            for start in range(stop - CHUNK, low - 1, -CHUNK):
                z = pointer(z, -2 * reads * LANES)
                real = _back(real, poles, weights, z, wave, spread, unscale, stride, ())
                imag = _back(
                    imag, poles, weights, pointer(z, reads * LANES), pointer(wave, LANES), spread, unscale, stride, (0,)
                )
                real, imag = _turned(real, imag, cos, splat(0.0) - sin)
                for j in range(0, min(high - start, CHUNK), LANES):
                    store(edge, 0, totals(pointer(spread, j * LANES)))
                    for k in range(min(high - start - j, LANES)):
                        target[start + j + k] += edge[k]
    set_flush(flush)


@inline
def _forth(states: Any, poles: Any, weights: Any, samples: Any, wave: Any, spread: Any, z: Any, stride: int) -> Any:
    """One part's chunk, forwards in time. Each read-out goes to ``z``, times the frames' gradient there."""
    at, due = 0, stride - 1
    for j in range(CHUNK):
        states = advance(states, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
        if j == due:
            store(z, at, load(spread, at) * weigh(states, weights))
            at, due = at + LANES, due + stride
    return states


@inline
def _back(
    states: Any, poles: Any, weights: Any, z: Any, wave: Any, out: Any, unscale: Any, stride: int, add: Any
) -> Any:
    """One part's chunk, backwards in time. Its share of each sample goes to ``out``, or is added there if ``add``."""
    read, due = CHUNK // stride - 1, CHUNK - 1
    for j in range(CHUNK - 1, -1, -1):
        states = retreat(states, poles)
        if j == due:
            states, read, due = inject(states, weights, load(z, read * LANES)), read - 1, due - stride
        share = load(wave, 2 * j * LANES) * (unscale * states[0])
        store(out, j * LANES, load(out, j * LANES) + share if len(add) else share)
    return states


def gradient_room(stretch: int, longest: int) -> int:
    """Floats of scratch for :func:`input_gradient`."""
    return 2 * LINE + CHUNK + (CHUNK + 2 * (stretch + longest + 2 * CHUNK)) * LANES
