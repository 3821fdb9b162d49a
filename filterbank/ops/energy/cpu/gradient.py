"""The input's gradient: the cascade forwards in time, and its transpose backwards."""

from typing import Any

from numpy import ndarray

from ....backends.cpu.runtime import constant, inline, kernel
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
from .cascade import advance, at_rest, inject, recall, retreat, weigh
from .design import CHUNK, IMAGINARY, POLES, ROWS, SCALE, TURN, WAVE, WEIGHTS
from .kernels import chunk_at, clear, over, turned, window_at

_FIRST, _SECOND = constant(False), constant(True)


@kernel
def input_gradient(
    out: ndarray, grad: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, places: ndarray, hop: int, end: int, groups: ndarray,
    stretch: int, taken: ndarray, scratch: ndarray, sections: Any, chirped: Any, lagged: Any,
) -> None:  # fmt: skip
    """Filter forwards, weigh by the frames' gradients, and filter backwards. A task is ``stretch`` samples of an item.

    The backward cascade is the forward one transposed: its weights feed it, at the read-outs, and one state comes out.
    """
    length, count = x.shape[1], grad.shape[2]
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
            own, win, closing = pointer(window, places[group, 0]), places[group, 1], end - places[group, 2]
            stop = (min(high + memory[group], closing + (count - 1) * hop) + CHUNK - 1) // CHUNK * CHUNK
            real = imag = at_rest(sections)
            z = kept
            for start in range(max(0, low - memory[group]) // CHUNK * CHUNK, stop, CHUNK):
                samples = chunk_at(edge, signal, length, start)
                clear(spread, reads)
                frame = max(0, (start - closing) // hop + 1) if start >= low else count
                while frame < count and closing + frame * hop - win < start + CHUNK:
                    for lane in range(LANES):
                        c = members[group, lane]
                        lanes[lane] = stride * factors[c] * grad[item, c, frame] if c >= 0 else 0.0
                    inside, g = start - (closing + frame * hop - win), load(lanes, 0) * load(table, SCALE * LANES)
                    for i in range(over(max(-inside, 0), stride), over(min(win - inside, CHUNK), stride)):
                        w = window_at(own, inside + (i + 1) * stride - 1, lagged)
                        store(spread, i * LANES, load(spread, i * LANES) + w * g)
                    frame += 1
                z_imag = pointer(z, reads * LANES)
                real = _forth(real, poles, weights, samples, wave, spread, z, z_imag, stride, chirped, _FIRST)
                imag = _forth(
                    imag, poles, weights, samples, pointer(wave, LANES), spread, z_imag, z, stride, chirped, _SECOND
                )
                real, imag = turned(real, imag, cos, sin)
                z = pointer(z, 2 * reads * LANES if start >= low else 0)
            real = imag = at_rest(sections)
            unscale = load(table, (SCALE + 1) * LANES)
            for start in range(stop - CHUNK, low - 1, -CHUNK):
                z = pointer(z, -2 * reads * LANES)
                z_imag = pointer(z, reads * LANES)
                real = _back(real, poles, weights, z, z_imag, wave, spread, unscale, stride, chirped, _FIRST)
                imag = _back(
                    imag, poles, weights, z_imag, z, pointer(wave, LANES), spread, unscale, stride, chirped, _SECOND
                )
                real, imag = turned(real, imag, cos, splat(0.0) - sin)
                for j in range(0, min(high - start, CHUNK), LANES):
                    store(edge, 0, totals(pointer(spread, j * LANES)))
                    for k in range(min(high - start - j, LANES)):
                        target[start + j + k] += edge[k]
    set_flush(flush)


@inline
def _forth(
    states: Any, poles: Any, weights: Any, samples: Any, wave: Any, spread: Any, z: Any, other: Any, stride: int,
    chirped: Any, second: Any,
) -> Any:  # fmt: skip
    """One part's chunk, forwards in time. Each read-out goes to ``z``, times the frames' gradient there.

    A chirp's imaginary weights feed the ``other`` part. The real part goes first, and the imaginary one ``second``.
    """
    at, due = 0, stride - 1
    for j in range(CHUNK):
        states = advance(states, poles, splat(samples[j]) * load(wave, 2 * j * LANES))
        if j == due:
            value = load(spread, at) * weigh(states, weights)
            store(z, at, load(z, at) + value if len(chirped) and len(second) else value)
            if len(chirped):
                value = load(spread, at) * weigh(states, pointer(weights, IMAGINARY * LANES))
                store(other, at, load(other, at) - value if len(second) else value)
            at, due = at + LANES, due + stride
    return states


@inline
def _back(
    states: Any, poles: Any, weights: Any, z: Any, other: Any, wave: Any, out: Any, unscale: Any, stride: int,
    chirped: Any, second: Any,
) -> Any:  # fmt: skip
    """One part's chunk, backwards in time. Its share of each sample goes to ``out``, or is added there if second."""
    read, due = CHUNK // stride - 1, CHUNK - 1
    for j in range(CHUNK - 1, -1, -1):
        states = retreat(states, poles)
        if j == due:
            states = inject(states, weights, load(z, read * LANES))
            if len(chirped):
                value = splat(-1.0 if len(second) else 1.0) * load(other, read * LANES)
                states = inject(states, pointer(weights, IMAGINARY * LANES), value)
            read, due = read - 1, due - stride
        share = load(wave, 2 * j * LANES) * (unscale * states[0])
        store(out, j * LANES, load(out, j * LANES) + share if len(second) else share)
    return states


def room(stretch: int, longest: int) -> int:
    """Floats of scratch for :func:`input_gradient`."""
    return 2 * LINE + CHUNK + (CHUNK + 2 * (stretch + longest + 2 * CHUNK)) * LANES
