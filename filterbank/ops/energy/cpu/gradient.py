"""The input's gradient: the cascade forwards in time, and its transpose backwards."""

from typing import Any

from numpy import float32, ndarray

from ....backends.cpu.elementary import exp, log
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
from .cascade import TOGETHER, inject, park, per_section, recall, retreat, share
from .sweep import NEVER, PAIR, PLANE, STATES, SWEEP_ROOM, clear, over, sweep, turn, window_at
from .table import CHUNK, IMAGINARY, MOST, POLES, ROWS, TURN, WAVE, WEIGHTS

_ONE = float32(1)


@kernel
def input_gradient(
    out: ndarray, given: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, places: ndarray, hop: int, end: int, frames: ndarray,
    groups: ndarray, stretch: int, most: int, taken: ndarray, scratch: ndarray, distances: ndarray, root: float,
    floor: float, compares: Any, sections: Any, chirped: Any, lagged: Any,
) -> None:  # fmt: skip
    """Add to ``out`` the gradient of the first ``frames`` of each item. A task is ``stretch`` samples of an item.

    The frames' own gradient is ``given``. Or, if it ``compares``, that is a second signal, and the gradient is of the
    distance between the two signals' compressed frames. Each task adds its share of that to ``distances``. Both
    signals are filtered by the very same steps, so equal ones have no distance and no gradient. A task has at ``most``
    this many frames.
    """
    length = x.shape[1]
    states = on_a_line(pointer(scratch, 0))
    room = pointer(states, STATES)
    gains = pointer(room, SWEEP_ROOM)
    sums = pointer(gains, LANES)
    others = pointer(sums, most * LANES)
    kept, pieces = pointer(others, most * LANES), (length + stretch - 1) // stretch
    flush = set_flush(FLUSH)
    while True:
        task = take_next(pointer(taken, 0))
        if task >= len(x) * pieces:
            break
        item, low = task // pieces, task % pieces * stretch
        high = min(low + stretch, length)
        for index in range(len(groups)):
            group = groups[index]
            table, stride = pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group)
            own, win, closing = pointer(window, places[group, 0]), places[group, 1], end - places[group, 2]
            # The frames that these samples reach, and the samples that those need.
            first = max(0, (low - closing) // hop + 1)
            count = min(frames[item], (high + memory[group] + win - closing - 1) // hop + 1) - first
            if count <= 0:
                continue
            closing += first * hop
            ending = (closing + (count - 1) * hop + CHUNK - 1) // CHUNK * CHUNK
            stop = min((high + memory[group] + CHUNK - 1) // CHUNK * CHUNK, ending)
            begin = max(0, (min(closing - win, low) if len(compares) else low) - memory[group]) // CHUNK * CHUNK
            clear(sums, 2 * most)
            for second in range(1 - len(compares), 2):
                clear(states, 2 * MOST)
                sweep(
                    states, sums if second else others, room, table, stride,
                    pointer(x, item * length) if second else pointer(given, item * length), length, begin,
                    ending if len(compares) else stop, own, win, hop, closing, count * len(compares), kept,
                    low if second else NEVER, sections, (), (), chirped, lagged,
                )  # fmt: skip
            for lane in range(LANES):
                c = members[group, lane]
                gains[lane] = factors[c] if c >= 0 else 0.0
                if not len(compares):
                    row = pointer(given, (item * len(factors) + c) * frames[item] + first)
                    for frame in range(count if c >= 0 else 0):
                        sums[frame * LANES + lane] = row[frame]
            if len(compares):  # A frame belongs to the task in whose samples it ends, or to the last.
                owned = count if high == length else (high - closing) // hop + 1
                distances[task] += _compare(sums, others, gains, count, owned, float32(root), float32(floor))
            clear(states, 2 * MOST)
            _backwards(
                pointer(out, item * length), states, room, table, stride[0], kept, low, high, stop, sums, gains, own,
                win, hop, closing, count, sections, chirped, lagged,
            )  # fmt: skip
    set_flush(flush)


@inline
def _compare(sums: Any, others: Any, gains: Any, count: int, owned: int, root: float32, floor: float32) -> float:
    """The distance over the first ``owned`` frames. Each of the ``sums`` is replaced by the distance's slope there.

    An energy is compressed to ``(energy + floor) ** root / root``, or to its logarithm if ``root`` is 0.
    """
    for frame in range(count):
        store(sums, frame * LANES, load(sums, frame * LANES) * load(gains, 0))
        store(others, frame * LANES, load(others, frame * LANES) * load(gains, 0))
    distance = 0.0
    for at in range(count * LANES):
        level, gap = sums[at] + floor, others[at] - sums[at]
        apart, power = log((others[at] + floor) / level, gap / level), exp(root * log(level, level - _ONE))[0]
        apart = power * exp(root * apart)[1] / root if root else apart
        distance += abs(apart) if at < owned * LANES else 0.0
        sums[at] = power / level * (-_ONE if gap > 0 else _ONE if gap < 0 else gap)
    return distance


@helper
def _backwards(
    out: Any, states: Any, room: Any, table: Any, stride: int, kept: Any, low: int, high: int, stop: int, grads: Any,
    gains: Any, window: Any, win: int, hop: int, end: int, count: int, sections: Any, chirped: Any, lagged: Any,
) -> None:  # fmt: skip
    """The cascade transposed, from ``stop`` back to ``low``: its weights feed it, and its first state comes out."""
    poles, weights = per_section(pointer(table, POLES * LANES), sections), pointer(table, WEIGHTS * LANES)
    fed, across, shares, edge = room, pointer(room, PLANE), pointer(room, 2 * PLANE), pointer(room, 3 * PLANE)
    reads, gain, frame = over(CHUNK, stride), splat(2 * stride) * load(gains, 0), count - 1
    for start in range(stop - CHUNK, low - 1, -CHUNK):
        while frame >= 0 and end + frame * hop - win >= start + CHUNK:
            frame -= 1
        clear(shares, reads)
        earlier = frame
        while earlier >= 0 and end + earlier * hop > start:
            inside, grad = start - (end + earlier * hop - win), gain * load(grads, earlier * LANES)
            for i in range(over(-inside, stride), over(win - inside, stride)):
                weight = window_at(window, inside + (i + 1) * stride - 1, lagged)
                store(shares, i * LANES, load(shares, i * LANES) + weight * grad)
            earlier -= 1
        values = pointer(kept, (start - low) // CHUNK * reads * PAIR)
        for i in range(reads):
            spread = load(shares, i * LANES)
            real, imag = spread * load(values, i * PAIR), spread * load(values, i * PAIR + LANES)
            store(fed, i * PAIR, real)
            store(fed, i * PAIR + LANES, imag)
            if len(chirped):
                store(across, i * PAIR, imag)
                store(across, i * PAIR + LANES, splat(0.0) - real)
        for part in range(1 if len(sections) <= TOGETHER else 2):
            own, wave = pointer(states, part * len(sections) * LANES), pointer(table, (WAVE + part) * LANES)
            held, at, due = recall(own, sections), (reads - 1) * PAIR + part * LANES, CHUNK - 1
            for j in range(CHUNK - 1, -1, -1):
                held = retreat(held, poles)
                if j == due:
                    held = inject(held, weights, pointer(fed, at), sections)
                    if len(chirped):
                        held = inject(held, pointer(weights, IMAGINARY * LANES), pointer(across, at), sections)
                    at, due = at - PAIR, due - stride
                found = share(held, pointer(wave, j * PAIR), sections)
                store(shares, j * LANES, load(shares, j * LANES) + found if part else found)
            park(own, held)
        turn(states, len(sections), load(table, TURN * LANES), splat(0.0) - load(table, (TURN + 1) * LANES))
        for at in range(start, high if high < start + CHUNK else start + CHUNK, LANES):
            found = totals(pointer(shares, (at - start) * LANES))
            if at + LANES <= high:
                store(out, at, load(out, at) + found)
            else:
                store(edge, 0, found)
                for k in range(high - at):
                    out[at + k] += edge[k]


def room(stretch: int, reach: int, most: int) -> int:
    """Floats of scratch for :func:`input_gradient`, whose frames need samples up to ``reach`` past a stretch."""
    return LINE + STATES + SWEEP_ROOM + (1 + 2 * most) * LANES + (stretch + reach + 2 * CHUNK) * PAIR
