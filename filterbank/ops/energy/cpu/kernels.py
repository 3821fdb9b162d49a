"""Shift to baseband, filter, square and pool in one pass, one filter in each vector lane.

Training carries each frame's slopes in the order, decay and frequency along with its value, so that backward for the
bank is a weighted sum. Work is cut into stretches of time, each started from rest one envelope's length early.
The real and imaginary cascades take each chunk in turn: together their states would not fit in AVX2's 16 registers.
"""

from typing import Any

from numpy import ndarray

from ....backends.cpu.runtime import inline, kernel
from ....backends.cpu.simd import FLUSH, LANES, load, pointer, set_flush, splat, store, total
from .cascade import advance, at_rest, mix, park, recall, weigh
from .design import CHUNK, MOST, POLES, ROWS, SCALE, TURN, WAVE, WEIGHTS


@inline
def _chunk(out: Any, x: Any, length: int, start: int) -> Any:
    """``CHUNK`` samples from ``start``, in place if the signal has them all."""
    if start + CHUNK <= length:
        return pointer(x, start)
    for j in range(CHUNK):
        out[j] = x[start + j] if start + j < length else 0.0
    return out


@inline
def _skim(states: Any, poles: Any, samples: Any, wave: Any) -> Any:
    """The real or imaginary states after a chunk, with no output."""
    for j in range(CHUNK):
        states = advance(states, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
    return states


@inline
def _turned(real: Any, imag: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return mix(cos, real, splat(0.0) - sin, imag), mix(sin, real, cos, imag)


@inline
def _frames_over(start: int, end: int, hop: int, win: int, low: int, high: int) -> range:
    """The frames from ``low`` to ``high`` whose windows meet the chunk at ``start``."""
    return range(max(low, (start - end) // hop + 1), min(high, (start + CHUNK - 1 + win - end) // hop + 1))


@kernel
def energy(
    out: ndarray, slopes: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, window: ndarray, hop: int, end: int, tasks: ndarray, scratch: ndarray,
    sections: Any, by_order: Any, by_shape: Any,
) -> None:  # fmt: skip
    """Run ``tasks``, rows of item, group, first and last frame. Only the lengths of the last three tuples matter."""
    outputs = 1 + len(by_order) + 2 * len(by_shape)
    win, length = len(window) - 2 * CHUNK, x.shape[1]
    edge, reals, imags = pointer(scratch, 0), pointer(scratch, CHUNK), pointer(scratch, CHUNK + MOST * LANES)
    power = pointer(imags, MOST * LANES)
    sums = pointer(power, outputs * CHUNK * LANES)
    flush = set_flush(FLUSH)
    for task in range(len(tasks)):
        item, group, low, high = tasks[task, 0], tasks[task, 1], tasks[task, 2], tasks[task, 3]
        table, signal = pointer(coefficients, group * ROWS * LANES), pointer(x, item * length)
        poles, weights = recall(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
        order_weights, shape_weights = pointer(weights, MOST * LANES), pointer(weights, 2 * MOST * LANES)
        wave = pointer(table, WAVE * LANES)
        for index in range((high - low) * outputs):
            store(sums, index * LANES, splat(0.0))
        park(reals, at_rest(sections))
        park(imags, at_rest(sections))
        opening = end + low * hop - win
        for start in range(max(0, opening - memory[group]) // CHUNK * CHUNK, end + (high - 1) * hop, CHUNK):
            samples = _chunk(edge, signal, length, start)
            frames = _frames_over(start, end, hop, win, low, high)
            if len(frames) == 0:
                park(reals, _skim(recall(reals, sections), poles, samples, wave))
                imag = _skim(recall(imags, sections), poles, samples, pointer(wave, LANES))
            else:
                real = recall(reals, sections)
                for j in range(CHUNK):
                    real = advance(real, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
                    store(power, j * LANES, weigh(real, weights))
                    if len(by_order):
                        store(power, (CHUNK + j) * LANES, weigh(real, order_weights))
                    if len(by_shape):
                        store(power, ((outputs - 1) * CHUNK + j) * LANES, weigh(real, shape_weights))
                park(reals, real)
                imag = recall(imags, sections)
                for j in range(CHUNK):
                    imag = advance(imag, poles, splat(samples[j]) * load(wave, (2 * j + 1) * LANES))
                    a, b = load(power, j * LANES), weigh(imag, weights)
                    store(power, j * LANES, a * a + b * b)
                    if len(by_order):
                        at = (CHUNK + j) * LANES
                        store(power, at, a * load(power, at) + b * weigh(imag, order_weights))
                    if len(by_shape):
                        at = ((outputs - 1) * CHUNK + j) * LANES
                        c, d = load(power, at), weigh(imag, shape_weights)
                        store(power, at - CHUNK * LANES, a * c + b * d)
                        store(power, at, a * d - b * c)
            cos, sin = load(table, TURN * LANES), load(table, (TURN + 1) * LANES)
            real, imag = _turned(recall(reals, sections), imag, cos, sin)
            park(reals, real)
            park(imags, imag)
            for frame in frames:
                inside = start - (end + frame * hop - win)
                w = pointer(window, CHUNK + inside)
                for which in range(outputs):
                    p, place = pointer(power, which * CHUNK * LANES), ((frame - low) * outputs + which) * LANES
                    s0 = s1 = s2 = s3 = splat(0.0)
                    for j in range(max(-inside, 0) & ~3, min(win - inside, CHUNK), 4):
                        s0 += splat(w[j]) * load(p, j * LANES)
                        s1 += splat(w[j + 1]) * load(p, (j + 1) * LANES)
                        s2 += splat(w[j + 2]) * load(p, (j + 2) * LANES)
                        s3 += splat(w[j + 3]) * load(p, (j + 3) * LANES)
                    store(sums, place, load(sums, place) + (s0 + s1) + (s2 + s3))
        for lane in range(LANES):
            c = members[group, lane]
            for which in range(outputs if c >= 0 else 0):
                at = (item * out.shape[1] + c) * out.shape[2] + low
                target = pointer(out, at) if which == 0 else pointer(slopes, (which - 1) * out.size + at)
                factor = factors[which, c]
                for frame in range(high - low):
                    target[frame] = factor * sums[(frame * outputs + which) * LANES + lane]
    set_flush(flush)


@kernel
def input_gradient(
    out: ndarray, grad: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, window: ndarray, hop: int, end: int, tasks: ndarray, groups: ndarray, scratch: ndarray,
    sections: Any,
) -> None:  # fmt: skip
    """Filter forwards, weigh by the frames' gradients, and filter backwards. Tasks are item, first and last sample."""
    win, length, count = len(window) - 2 * CHUNK, x.shape[1], grad.shape[2]
    edge, lanes, spread = pointer(scratch, 0), pointer(scratch, CHUNK), pointer(scratch, CHUNK + LANES)
    kept = pointer(spread, CHUNK * LANES)
    flush = set_flush(FLUSH)
    for task in range(len(tasks)):
        item, low, high = tasks[task, 0], tasks[task, 1], tasks[task, 2]
        signal, target = pointer(x, item * length), pointer(out, item * length)
        for group in groups:
            table = pointer(coefficients, group * ROWS * LANES)
            poles, weights, wave = (
                recall(pointer(table, POLES * LANES), sections),
                pointer(table, WEIGHTS * LANES),
                pointer(table, WAVE * LANES),
            )
            cos, sin = load(table, TURN * LANES), load(table, (TURN + 1) * LANES)
            stop = (min(high + memory[group], end + (count - 1) * hop) + CHUNK - 1) // CHUNK * CHUNK
            real = imag = at_rest(sections)
            for start in range(max(0, low - memory[group]) // CHUNK * CHUNK, stop, CHUNK):
                samples, z = _chunk(edge, signal, length, start), pointer(kept, 2 * max(start - low, 0) * LANES)
                for j in range(CHUNK):
                    store(spread, j * LANES, splat(0.0))
                for frame in _frames_over(start, end, hop, win, 0, count if start >= low else 0):
                    for lane in range(LANES):
                        c = members[group, lane]
                        lanes[lane] = factors[c] * grad[item, c, frame] if c >= 0 else 0.0
                    w = pointer(window, CHUNK + start - (end + frame * hop - win))
                    g = load(lanes, 0) * load(table, SCALE * LANES)
                    for j in range(CHUNK):
                        store(spread, j * LANES, load(spread, j * LANES) + splat(w[j]) * g)
                for j in range(CHUNK):
                    real = advance(real, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
                    store(z, 2 * j * LANES, load(spread, j * LANES) * weigh(real, weights))
                for j in range(CHUNK):
                    imag = advance(imag, poles, splat(samples[j]) * load(wave, (2 * j + 1) * LANES))
                    store(z, (2 * j + 1) * LANES, load(spread, j * LANES) * weigh(imag, weights))
                real, imag = _turned(real, imag, cos, sin)
            real = imag = at_rest(sections)
            unscale = load(table, (SCALE + 1) * LANES)
            for start in range(stop - CHUNK, low - 1, -CHUNK):
                z = pointer(kept, 2 * (start - low) * LANES)
                for j in range(CHUNK - 1, -1, -1):
                    real = advance(real, poles, load(z, 2 * j * LANES))
                    store(spread, j * LANES, unscale * load(wave, 2 * j * LANES) * weigh(real, weights))
                for j in range(CHUNK - 1, -1, -1):
                    imag = advance(imag, poles, load(z, (2 * j + 1) * LANES))
                    if start + j < high:
                        b = unscale * load(wave, (2 * j + 1) * LANES)
                        target[start + j] += total(load(spread, j * LANES) + b * weigh(imag, weights))
                real, imag = _turned(real, imag, cos, splat(0.0) - sin)
    set_flush(flush)
