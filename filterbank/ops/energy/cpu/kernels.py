"""The frames of whole signals, in stretches of time that each start from rest one envelope's length early."""

from typing import Any

from numpy import ndarray

from ....backends.cpu.runtime import kernel
from ....backends.cpu.simd import FLUSH, LANES, LINE, compact, on_a_line, pointer, set_flush, take_next
from ..sections import GRAIN
from .sweep import NEVER, STATES, SWEEP_ROOM, clear, sweep
from .table import MOST, ROWS


@kernel
def energy(
    out: ndarray, slopes: ndarray, x: ndarray, factors: ndarray, coefficients: ndarray, members: ndarray,
    memory: ndarray, strides: ndarray, window: ndarray, places: ndarray, hop: int, end: int, groups: ndarray,
    stretch: int, taken: ndarray, scratch: ndarray, sections: Any, by_order: Any, by_shape: Any, chirped: Any,
    lagged: Any,
) -> None:  # fmt: skip
    """Take tasks, each ``stretch`` frames of one item and group, until the threads that share ``taken`` have all."""
    compact()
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
            room, NEVER, sections, by_order, by_shape, chirped, lagged,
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
