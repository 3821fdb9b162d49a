"""The ``recursive`` engine: shift to baseband, filter, square and pool in one pass, one filter in each vector lane.

Training carries each frame's slopes in the order, decay and frequency along with its value, so that backward for the
bank is a weighted sum. Work is cut into stretches of time, each started from rest one envelope's length early.
The real and imaginary cascades take each chunk in turn: together their states would not fit in AVX2's 16 registers.
"""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .. import blockwise
from ..framing import Framing
from ..framing import window as hann
from .cascade import advance, at_rest, mix, park, recall, weigh
from .design import CHUNK, MOST, POLES, ROWS, SCALE, TURN, WAVE, WEIGHTS, Design, design
from .runtime import array, inline, kernel, run, shares
from .simd import FLUSH, LANES, aligned, load, pointer, set_flush, splat, store, total

_STRETCH = 2**15  # samples, unless the filters ring for so long that starting early would cost over a tenth
_MAX_FRAMES = 2**12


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
def _energy(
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
def _input_gradient(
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


@functools.lru_cache(8)
def _window(win: int) -> ndarray:
    return np.pad(hann(win, torch.empty(0, dtype=torch.float64, device="cpu")).numpy(), CHUNK).astype(np.float32)


def _prepare(table: Tensor, framing: Framing, slopes: bool) -> tuple[Design, ndarray, ndarray]:
    rows = array(table)
    return design(rows[1:4].tobytes(), framing.size, framing.win, slopes), rows, _window(framing.win)


def _stretches(length: int, most: int, others: int, step: int) -> list[tuple[int, int]]:
    """Even pieces, each a multiple of ``step``, and enough of them that the threads finish together."""
    pieces, threads = -(-length // most), torch.get_num_threads()
    if others < 4 * threads and length > most // 4:
        pieces = -(-pieces // threads) * threads
    size = -(-length // (pieces * step)) * step
    return [(low, min(low + size, length)) for low in range(0, length, size)]


def energy(x: Tensor, table: Tensor, framing: Framing, by_order: bool, by_shape: bool) -> tuple[Tensor, Tensor]:
    plan, rows, window = _prepare(table, framing, by_order or by_shape)
    square = rows[0] ** 2
    factors = square[None]
    if by_order or by_shape:
        factors = np.array([square, *[2 * square] * by_order, *[2 * square * rows[1] / rows[2]] * (2 * by_shape)])
    out = np.empty((len(x), rows.shape[1], framing.count), np.float32)
    slopes = np.empty((len(factors) - 1, *out.shape), np.float32)
    shared = out, slopes, array(x), factors, plan.coefficients, plan.members, plan.memory, window
    most = min(-(-max(_STRETCH, 10 * max(plan.memory.tolist(), default=0)) // framing.hop), _MAX_FRAMES)
    stretches = _stretches(framing.count, most, len(x) * len(plan.members), 1)
    size = CHUNK + (2 * MOST + (CHUNK + stretches[0][1]) * len(factors)) * LANES

    def work(job: tuple[tuple[int, ...], ndarray]) -> None:
        sections, tasks = job
        _energy(*shared, framing.hop, framing.end, tasks, aligned(size), sections, (0,) * by_order, (0,) * by_shape)

    jobs = []
    for sections, groups in plan.kinds.items():
        tasks = np.array([(item, group, *span) for item in range(len(x)) for span in stretches for group in groups])
        jobs += [(sections, tasks[part]) for part in shares(len(tasks), 4)]
    run(work, jobs)
    if len(plan.misfits):
        found = blockwise.energy(x, table[:, torch.from_numpy(plan.misfits)], framing, by_order, by_shape)
        out[:, plan.misfits], slopes[:, :, plan.misfits] = map(array, found)
    return torch.from_numpy(out), torch.from_numpy(slopes)


def input_gradient(grad: Tensor, x: Tensor, table: Tensor, framing: Framing, slopes: bool) -> Tensor:
    plan, rows, window = _prepare(table, framing, slopes)
    out, longest = x.new_zeros(x.shape), max(plan.memory.tolist(), default=0)
    shared = out.numpy(), array(grad), array(x), 2 * rows[0] ** 2, plan.coefficients, plan.members, plan.memory, window
    stretches = _stretches(x.size(1), max(_STRETCH // 2, 8 * longest), len(x), CHUNK)
    tasks = np.array([(item, *span) for item in range(len(x)) for span in stretches])
    size = CHUNK + (1 + CHUNK + 2 * (stretches[0][1] + longest + 2 * CHUNK)) * LANES

    def work(part: slice) -> None:
        scratch = aligned(size)
        for sections, groups in plan.kinds.items():
            _input_gradient(*shared, framing.hop, framing.end, tasks[part], np.array(groups), scratch, sections)

    run(work, shares(len(tasks)))
    if len(plan.misfits):
        which = torch.from_numpy(plan.misfits)
        out += blockwise.input_gradient(grad[:, which], x, table[:, which], framing, slopes)
    return out
