"""Shift to baseband, filter, square and pool in one pass, one filter in each vector lane.

Training carries each frame's slopes in the order, decay and frequency along with its value, so that backward for the
bank is a weighted sum. The states advance at every sample, and are read out at the last sample of each stride.
"""

from typing import Any

from numpy import float32

from ....backends.cpu.runtime import helper, inline
from ....backends.cpu.simd import LANES, compact, load, pointer, splat, store
from .cascade import TOGETHER, advance, park, per_section, read_out, recall
from .table import CHUNK, IMAGINARY, MOST, POLES, TURN, WAVE, WEIGHTS

STATES = 2 * MOST * LANES  # floats for a group's real states, followed at once by its imaginary ones
PAIR = 2 * LANES  # floats for one complex read-out
PLANE = CHUNK * PAIR  # floats for a chunk of them
SWEEP_ROOM = CHUNK + 6 * PLANE  # floats of scratch for `sweep`
NEVER = 2**62


@inline
def clear(base: Any, vectors: int) -> None:
    compact()
    for index in range(vectors):
        store(base, index * LANES, splat(0.0))


@inline
def turn(states: Any, sections: int, cos: Any, sin: Any) -> None:
    """Rotate a group's states, as the oscillator starts over for the next chunk."""
    compact()
    for k in range(sections):
        real, imag = load(states, k * LANES), load(states, (sections + k) * LANES)
        store(states, k * LANES, cos * real - sin * imag)
        store(states, (sections + k) * LANES, sin * real + cos * imag)


@inline
def window_at(window: Any, sample: int, lagged: Any) -> Any:
    return load(window, sample * LANES) if len(lagged) else splat(window[sample])


@inline
def over(samples: int, stride: int) -> int:
    """``samples // stride``, held between 0 and a chunk's worth, without the slow 64-bit division."""
    held = 0 if samples < 0 else CHUNK if samples > CHUNK else samples
    return int((float32(held) + float32(0.5)) / float32(stride))


@inline
def _pooled(values: Any, window: Any, inside: int, stride: int, first: int, last: int, lagged: Any) -> Any:
    """The sum of read-outs ``first`` to ``last``, each times the window at the last sample of its stride."""
    compact()
    s0 = s1 = s2 = s3 = splat(0.0)
    width = LANES if len(lagged) else 1
    w = pointer(window, (inside + (first + 1) * stride - 1) * width)
    p, left = pointer(values, first * PAIR), last - first
    while left >= 4:
        s0 = s0 + window_at(w, 0, lagged) * load(p, 0)
        s1 = s1 + window_at(w, stride, lagged) * load(p, PAIR)
        s2 = s2 + window_at(w, 2 * stride, lagged) * load(p, 2 * PAIR)
        s3 = s3 + window_at(w, 3 * stride, lagged) * load(p, 3 * PAIR)
        w, p, left = pointer(w, 4 * stride * width), pointer(p, 4 * PAIR), left - 4
    while left > 0:
        s0 = s0 + window_at(w, 0, lagged) * load(p, 0)
        w, p, left = pointer(w, stride * width), pointer(p, PAIR), left - 1
    return (s0 + s1) + (s2 + s3)


@inline
def _fold(values: Any, across: Any, count: int) -> None:
    """Add ``i`` times the read-outs by a chirp's imaginary weights to those by its real ones."""
    compact()
    for at in range(0, count * PAIR, PAIR):
        store(values, at, load(values, at) - load(across, at + LANES))
        store(values, at + LANES, load(values, at + LANES) + load(across, at))


@inline
def _against(slopes: Any, values: Any, count: int, step: int) -> None:
    """Replace each read-out of a slope by its product with the conjugate of the value at the same sample."""
    compact()
    for index in range(count):
        value, at = pointer(values, ((index + 1) * step - 1) * PAIR), index * PAIR
        a, b, c, d = load(value, 0), load(value, LANES), load(slopes, at), load(slopes, at + LANES)
        store(slopes, at, a * c + b * d)
        store(slopes, at + LANES, a * d - b * c)


@helper
def sweep(
    states: Any, sums: Any, scratch: Any, table: Any, strides: Any, signal: Any, length: int, begin: int, stop: int,
    window: Any, win: int, hop: int, end: int, count: int, kept: Any, keep: int, sections: Any, by_order: Any,
    by_shape: Any, chirped: Any, lagged: Any,
) -> None:  # fmt: skip
    """Run one group from sample ``begin`` to ``stop``, both multiples of ``GRAIN``, and add to its frames' sums.

    Frame ``m`` of ``count`` ends at ``end + m * hop``. From sample ``keep`` on, a multiple of ``CHUNK`` or ``NEVER``,
    the complex read-outs are left in ``kept``. Only the lengths of the last five tuples matter.
    """
    orders = len(by_order) * (1 + len(chirped))
    outputs, power = 1 + orders + 2 * len(by_shape), pointer(scratch, CHUNK)
    order_slopes, shape_slopes, spare = pointer(power, PLANE), pointer(power, 2 * PLANE), pointer(power, 3 * PLANE)
    poles, weights = per_section(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
    crossed, stride, wide, low = pointer(weights, IMAGINARY * LANES), strides[0], strides[1], 0
    for start in range(begin // CHUNK * CHUNK, stop, CHUNK):
        first, last = begin - start if begin > start else 0, stop - start if stop < start + CHUNK else CHUNK
        samples = pointer(signal, start)
        if start + CHUNK > length:
            for j in range(CHUNK):
                scratch[j] = samples[j] if start + j < length else 0.0
            samples = scratch
        while end + low * hop <= start + first:
            low += 1
        pooling, reads = low < count and end + low * hop - win < start + last, over(last - first, stride)
        values = power
        if start >= keep:
            values, kept = kept, pointer(kept, reads * PAIR)
        for part in range(1 if len(sections) <= TOGETHER else 2):
            own, wave = pointer(states, part * len(sections) * LANES), pointer(table, (WAVE + part) * LANES)
            held, at, slope_at = recall(own, sections), part * LANES, part * LANES
            due, slope_due = first + stride - 1 if pooling or start >= keep else -1, first + wide - 1
            for j in range(first, last):
                held = advance(held, poles, splat(samples[j]), pointer(wave, j * PAIR))
                if j == due:
                    read_out(pointer(values, at), held, weights, sections)
                    if len(chirped):
                        read_out(pointer(spare, at), held, crossed, sections)
                    at, due = at + PAIR, due + stride
                    if len(by_order) + len(by_shape) and j == slope_due:
                        for which in range(2 - len(by_order), 2 + len(by_shape)):
                            place, row = which * PLANE + slope_at, which * MOST * LANES
                            read_out(pointer(power, place), held, pointer(weights, row), sections)
                            if len(chirped):
                                read_out(pointer(spare, place), held, pointer(crossed, row), sections)
                        slope_at, slope_due = slope_at + PAIR, slope_due + wide
            park(own, held)
        if last == CHUNK:
            turn(states, len(sections), load(table, TURN * LANES), load(table, (TURN + 1) * LANES))
        if len(chirped):
            _fold(values, spare, reads)
        if not pooling:
            continue

        if len(by_order) + len(by_shape):
            for which in range(2 - len(by_order), 2 + len(by_shape)):
                slopes, few = pointer(power, which * PLANE), over(last - first, wide)
                if len(chirped):
                    _fold(slopes, pointer(spare, which * PLANE), few)
                _against(slopes, values, few, over(wide, stride))
        for at in range(0, reads * PAIR, PAIR):
            real, imag = load(values, at), load(values, at + LANES)
            store(power, at, real * real + imag * imag)
        frame = low
        while frame < count and end + frame * hop - win < start + last:
            inside = start + first - (end + frame * hop - win)
            until = win - inside if win - inside < last - first else last - first
            for which in range(outputs):
                step, terms = stride, power
                if which > orders:
                    step, terms = wide, pointer(shape_slopes, (which - orders - 1) * LANES)
                elif which > 0:
                    step, terms = wide, pointer(order_slopes, (which - 1) * LANES)
                found = _pooled(terms, window, inside, step, over(-inside, step), over(until, step), lagged)
                place = (frame * outputs + which) * LANES
                store(sums, place, load(sums, place) + splat(step) * found)
            frame += 1
