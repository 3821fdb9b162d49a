"""A bank as groups of cascades, one filter in each vector lane, and how seldom each group may be read out."""

import functools
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ....backends.cpu.runtime import constant, run, shares
from ....backends.cpu.simd import LANES, aligned
from ...taps.cpu import logs
from ..sections import STRIDES, Accuracy, Fit
from .fit import EXACT, fit_filters, workspace
from .table import ROWS


class Design(NamedTuple):
    """Filters in groups of ``LANES``, and the ones that no cascade fits."""

    coefficients: ndarray  # (groups, ROWS, LANES)
    members: ndarray  # (groups, LANES) filter indices, or -1
    kinds: dict[tuple[int, ...], ndarray]  # the groups of each number of sections, keyed by a tuple that long
    memory: ndarray  # (groups,) samples until the longest envelope has ended
    strides: ndarray  # (groups, 2) samples between read-outs: of the values, and of the slopes
    unfitted: ndarray
    chirped: tuple[int, ...]  # not empty if the weights are complex


def _widest_strides(order: ndarray, decay: ndarray, win: int, fit: Fit, chirp: ndarray | float = 0.0) -> ndarray:
    """``(C, 2)`` real upper bounds, for the values and for the slopes."""
    tilt = np.abs(chirp) / order  # A chirp lifts one skirt, beside the peak, by up to:
    lift = (1 + tilt**2) ** (order / 2) * np.exp(np.abs(chirp) * (np.pi / 2 - np.arctan(tilt)))

    def reach(level: float) -> ndarray:  # How far from the centre the response has fallen to `level`, in radians.
        return decay * np.sqrt((level / lift) ** (-2 / order) - 1)

    # Around the circle of frequencies both skirts add up, so each may bring half of what is allowed.
    beats = np.stack([reach(fit.floor) + reach(fit.faint / 2), 2 * reach(fit.slope_faint)], 1)
    return np.minimum(2 * np.pi / beats, win / fit.reads)


def _whole_strides(for_values: float, for_slopes: float) -> tuple[int, int]:
    """The slopes are read out together with values, so their stride is a multiple."""
    first = next((stride for stride in STRIDES if stride <= for_values), 1)
    return first, next((stride for stride in STRIDES if stride <= for_slopes and stride % first == 0), first)


@functools.lru_cache(maxsize=8)
def design(shape: bytes, filters: int, size: int, win: int, slopes: bool, accuracy: Accuracy) -> Design:
    """The design for float64 rows of order, decay, omega and any chirp. A frozen bank and backward reuse it."""
    rows = np.frombuffer(shape).reshape(-1, filters)
    log_n, chirped = logs(size), constant(len(rows) > 3)
    found = np.zeros((filters + 1, ROWS), np.float32)  # The last row, all zeros, fills the empty lanes.
    counts, memory = np.zeros(filters + 1, np.int64), np.zeros(filters + 1, np.int64)
    tries = np.array(accuracy.chirp_counts if chirped else (EXACT,) * (not slopes) + accuracy.counts)
    given, threads = (np.empty(filters), rows, log_n, win, tries, accuracy.fit), len(shares(filters))
    run(
        lambda first: fit_filters(found[:-1], counts, memory, *given, first, threads, workspace(size), chirped),
        range(threads),
    )
    # Like goes with like. A filter among longer cascades has zero weights on the sections that it does not need.
    widest = np.concatenate([_widest_strides(rows[0], rows[1], win, accuracy.fit, *rows[3:]), [[np.inf, np.inf]]])
    ranked = np.lexsort((memory[:-1], widest[:-1, 1], widest[:-1, 0].clip(min=1) // 1, counts[:-1]))[::-1]
    fitted = ranked[counts[ranked] > 0]
    members = np.concatenate([fitted, np.full(-len(fitted) % LANES, -1)]).reshape(-1, LANES)
    coefficients = aligned(len(members), ROWS, LANES)
    coefficients[:] = found[members].transpose(0, 2, 1)
    kinds: dict[tuple[int, ...], list[int]] = {}
    for group, sections in enumerate(counts[members].max(1).tolist()):
        kinds.setdefault(constant(sections), []).append(group)
    return Design(
        coefficients=coefficients,
        members=members,
        kinds={sections: np.array(groups) for sections, groups in kinds.items()},
        memory=memory[members].max(1),
        strides=np.array([_whole_strides(*pair) for pair in widest[members].min(1).tolist()], np.int64).reshape(-1, 2),
        unfitted=np.flatnonzero(counts[:-1] == 0),
        chirped=chirped,
    )
