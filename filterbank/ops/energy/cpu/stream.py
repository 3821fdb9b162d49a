"""A stream's chunk in one compiled call, which carries the cascades' states on from the last."""

import secrets
from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor, from_numpy

from ....backends.cpu.rows import largest
from ....backends.cpu.runtime import array, empty, inline, kernel
from ....backends.cpu.simd import FLUSH, LANES, LINE, load, on_a_line, pointer, set_flush, store
from ....core.filters import Recipe, pack
from ..framing import Framing, Slopes, State
from ..sections import GRAIN, Accuracy
from . import designed
from .sweep import NEVER, STATES, SWEEP_ROOM, clear, sweep
from .table import CHUNK, ROWS
from .windows import windows

_LONG = 2**13  # Over this many samples in a chunk, threads gain more than carried states do.
_INFINITY = 0x7F800000  # as a bit pattern


class Step:
    """From a chunk, the history and what was carried: the frames, and the next state."""

    def __init__(self, recipe: Recipe, framing: Framing, accuracy: Accuracy) -> None:
        plan, self.hop, self.end = designed(pack(recipe.filters), framing, Slopes(), accuracy), framing.hop, framing.end
        self.filters, self.fitted, self.mark = (
            len(recipe.filters.order),
            not len(plan.unfitted),
            1 + secrets.randbits(62),
        )
        open_frames = (framing.win + max(framing.lags, default=0)) // framing.hop + 2
        self.carried = len(plan.members) * (STATES + open_frames * LANES)
        weights, places, lagged = windows(plan, framing)
        self.constants = (
            *(plan.coefficients, plan.members, plan.strides, array(recipe.filters.amplitude) ** 2, weights, places),
            *(framing.hop, framing.end, max(plan.kinds, default=()), plan.chirped, lagged),
        )

    def takes(self, samples: int) -> bool:
        return self.fitted and 0 < samples <= _LONG

    def __call__(self, chunk: Tensor, past: Tensor, carried: Tensor | None, seen: int) -> tuple[Tensor, State]:
        out, history, new, position = self.on_arrays(
            chunk.numpy(), past.numpy(), None if carried is None else carried.numpy(), seen
        )
        return from_numpy(out), State(from_numpy(history), from_numpy(new), from_numpy(position))

    def on_arrays(self, samples: ndarray, before: ndarray, old: ndarray | None, seen: int) -> tuple[ndarray, ...]:
        """The frames, and the fields of the next state."""
        leading, length, hop, end = samples.shape[:-1], samples.shape[-1], self.hop, self.end
        done = (seen - end) // hop + 1 if seen >= end else 0
        count = (seen + length - end) // hop + 1 - done if seen + length >= end else 0
        out, history, new = empty((*leading, self.filters, count)), empty(before.shape), empty((*leading, self.carried))
        arrays = out.ravel(), history.ravel(), new.ravel(), before.ravel(), (new if old is None else old).ravel()
        finite = _frames(*arrays, samples.ravel(), length, count, old is not None, seen, done, *self.constants)
        # A NaN would stay in the cascades for good. Without the mark, they start again from the history.
        return out, history, new, np.array((seen + length, self.mark * finite))


@inline
def _copy(target: Any, source: Any, floats: int) -> None:
    for at in range(0, floats, LANES):
        store(target, at, load(source, at))


@kernel
def _frames(
    out: ndarray, history: ndarray, new: ndarray, before: ndarray, old: ndarray, chunk: ndarray, length: int,
    count: int, known: bool, seen: int, done: int, coefficients: ndarray, members: ndarray, strides: ndarray,
    factors: ndarray, window: ndarray, places: ndarray, hop: int, first_end: int, sections: Any, chirped: Any,
    lagged: Any,
) -> bool:  # fmt: skip
    """Fill ``out`` with ``count`` frames after the ``done`` so far, and say whether the ``new`` states are finite.

    The first six are flat. The states are found from the samples ``before`` the chunk unless the ``old`` are ``known``.
    They are kept at the last multiple of ``GRAIN``, and the few samples after it are filtered again next time.
    """
    rows, filters = len(chunk) // length, len(factors)
    memory, carried = len(before) // rows, len(new) // rows // len(members)
    # Sample 0 of `signal` is at a multiple of CHUNK in the stream, where the oscillators start over.
    resumed = seen // GRAIN * GRAIN if known else max(seen - memory, 0) // GRAIN * GRAIN
    origin = resumed // CHUNK * CHUNK
    early, kept = seen - origin, (seen + length) // GRAIN * GRAIN - origin
    end, open_frames = first_end + done * hop - origin, (carried - STATES) // LANES
    scratch = np.empty(LINE + STATES + (count + open_frames) * LANES + SWEEP_ROOM + early + length, np.float32)
    states = on_a_line(pointer(scratch, 0))
    sums = pointer(states, STATES)
    room = pointer(sums, (count + open_frames) * LANES)
    signal = pointer(room, SWEEP_ROOM)
    flush = set_flush(FLUSH)
    for row in range(rows):
        past, future, fresh = (
            pointer(before, row * memory),
            pointer(history, row * memory),
            pointer(chunk, row * length),
        )
        target, later = pointer(out, row * filters * count), pointer(past, length)
        for t in range(early):
            signal[t] = past[memory - early + t] if early - t <= memory else 0.0
        for t in range(length):
            signal[early + t] = fresh[t]
        for t in range(memory - length):
            future[t] = later[t]
        for t in range(max(memory - length, 0), memory):
            future[t] = fresh[t + length - memory]
        for group in range(len(members)):
            place = (row * len(members) + group) * carried
            clear(states, STATES // LANES + count + open_frames)
            if known:
                _copy(states, pointer(old, place), carried)
            begin, stop, closing = resumed - origin, kept, end - places[group, 2]
            for tail in range(2 if count > 0 and closing + (count - 1) * hop > kept else 1):
                if begin < stop:
                    sweep(
                        states, sums, room, pointer(coefficients, group * ROWS * LANES), pointer(strides, 2 * group),
                        signal, early + length, begin, stop, pointer(window, places[group, 0]), places[group, 1], hop,
                        closing, count if tail else count + open_frames, room, NEVER, sections, (), (), chirped,
                        lagged,
                    )  # fmt: skip
                if not tail:
                    _copy(pointer(new, place), states, STATES)
                    _copy(pointer(new, place + STATES), pointer(sums, count * LANES), open_frames * LANES)
                begin, stop = kept, kept + GRAIN
            for lane in range(LANES):
                c = members[group, lane]
                for frame in range(count if c >= 0 else 0):
                    target[c * count + frame] = factors[c] * sums[frame * LANES + lane]
    set_flush(flush)
    scratch[0] = 0  # Numba frees an array after its last use, and does not count the pointers into it.
    return largest(new.view(np.int32)) < _INFINITY
