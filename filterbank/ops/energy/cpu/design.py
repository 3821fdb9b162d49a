"""Fit each filter's envelope with a cascade of one-pole sections, and say how well it fits.

Section ``k`` holds ``s[k] = pole[k] * s[k] + s[k - 1]``, fed by the previous sample's state of the one before it. The
envelope and its two slopes are weighted sums of the states. The weights are least-squares fits to the frequency
responses of the actual taps, so a kernel that cuts its filter short shows up as a poor fit. A chirp makes the
envelope complex, and so the weights.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ....backends.cpu.runtime import constant, helper, kernel, run, shares
from ....backends.cpu.simd import LANES, aligned
from ...taps.cpu import envelope, logs
from ..sections import (
    CHIRP_CROWDING,
    CHIRP_REACH,
    CHIRP_SHIFT,
    FAINTEST,
    FASTEST,
    GRAIN,
    MAX_CROWDING,
    MAX_LOG_GAIN,
    MAX_REACH,
    POINTS,
    ROUNDING,
    SLOPE_WEIGHT,
    STRIDES,
    WIDE_WINDOW,
    Accuracy,
    Fit,
)

EXACT = 4  # Sections that are exact for whole orders up to as many, if no slope is wanted
MOST = 20
CHUNK = 4 * GRAIN  # samples per turn of the oscillator

# A group's coefficients are rows of one value per lane.
POLES = 0
WEIGHTS = POLES + MOST  # three sets of MOST: the envelope, its slope in the order, and its slope in the decay
IMAGINARY = 3 * MOST  # from a weight to its imaginary part, which only a chirp has
TURN = WEIGHTS + 6 * MOST  # cos and sin of omega * CHUNK
SCALE = TURN + 2  # the factor on the input, and its inverse
WAVE = SCALE + 2  # scale * exp(-i omega j) for each j in a chunk, as pairs of rows
ROWS = WAVE + 2 * CHUNK


class Design(NamedTuple):
    """Filters in groups of ``LANES``, and the ones that no cascade fits."""

    coefficients: ndarray  # (groups, ROWS, LANES)
    members: ndarray  # (groups, LANES) filter indices, or -1
    kinds: dict[tuple[int, ...], ndarray]  # the groups of each number of sections, keyed by a tuple that long
    memory: ndarray  # (groups,) samples until the longest envelope has ended
    strides: ndarray  # (groups, 2) samples between read-outs: of the values, and of the slopes
    unfitted: ndarray
    chirped: tuple[int, ...]  # not empty if the weights are complex


@helper
def _responses(out: ndarray, z: ndarray, env: ndarray, log_n: ndarray, end: int, rate: float) -> None:
    """The transforms of the envelope and of its two slopes at each ``z``, by Clenshaw's recurrence."""
    twice, newer, older = 2 * z[:POINTS].real, np.zeros((3, POINTS)), np.zeros((3, POINTS))
    padded = (end + 3) // 4 * 4
    series, log_rate = np.zeros((3, padded)), math.log(rate)
    for k in range(end):
        series[0, k] = env[k]
        series[1, k] = env[k] * (log_n[k] + log_rate)
        series[2, k] = env[k] * (1 - rate * (k + 1))
    for k in range(padded - 4, -1, -4):
        for row in range(3):
            t0, t1, t2, t3 = series[row, k], series[row, k + 1], series[row, k + 2], series[row, k + 3]
            for p in range(POINTS):
                a = t3 - older[row, p] + twice[p] * newer[row, p]
                b = t2 - newer[row, p] + twice[p] * a
                a = t1 - a + twice[p] * b
                newer[row, p], older[row, p] = t0 - b + twice[p] * a, a
    for row in range(3):
        for p in range(POINTS):
            out[row, p] = newer[row, p] - z[p].conjugate() * older[row, p]


@helper
def _chirp_responses(
    out: ndarray, z: ndarray, env: ndarray, log_n: ndarray, end: int, rate: float, chirp: float
) -> None:
    """The same for the complex envelope, at each ``z`` and then at its conjugate."""
    real, imag, parts = np.empty(end), np.empty(end), np.empty((2, 3, POINTS), np.complex128)
    for k in range(end):
        angle = chirp * (log_n[k] - CHIRP_SHIFT * rate * (k + 1))
        real[k], imag[k] = env[k] * math.cos(angle), env[k] * math.sin(angle)
    _responses(parts[0], z, real, log_n, end, rate)
    _responses(parts[1], z, imag, log_n, end, rate)
    for row in range(3):
        for p in range(POINTS):
            out[row, p] = parts[0, row, p] + 1j * parts[1, row, p]
            out[row, POINTS + p] = parts[0, row, p].conjugate() + 1j * parts[1, row, p].conjugate()


@helper
def _place_poles(poles: ndarray, order: float, decay: float, chirp: float, fit: Fit) -> None:
    """Fastest first: in that order the weights hardly cancel. Each is rounded to float32 ahead of the fit."""
    count, whole, law = len(poles), int(order + 1e-3), fit.poles
    if abs(chirp) > 0.1:
        spare, slowest, (mild, strong) = max(count - whole, 2.0), 1.0, CHIRP_CROWDING
        reach = min(CHIRP_REACH * spare * spare * min(order / 4, 1.0), 2 * MAX_REACH)
        crowding = mild + (strong - mild) * min(max((abs(chirp) - 1) / 3, 0.0), 1.0)
    else:
        spare, slowest = max(count - whole - law.fraction * (order - whole) - law.held, law.least), law.slowest
        reach = min(law.reach * spare * spare * min(order / 2, 1.0), MAX_REACH)
        crowding = min(law.crowding + law.crowding_per_order * order, MAX_CROWDING)
    if count == EXACT:
        spare, slowest = 0.0, 1.0
    top = min(reach * fit.floor ** (-1 / order), max(FASTEST / decay, 1.0))
    for k in range(count):
        faster = (1 + top) ** (((spare - k) / spare) ** crowding) if k < spare else 1.0
        poles[k] = np.float32(math.exp(-decay * slowest * faster))


@helper
def _solve(
    weights: ndarray, poles: ndarray, z: ndarray, targets: ndarray, fit: Fit, chirped: Any
) -> tuple[float, float]:
    """Least squares in relative error, by modified Gram-Schmidt. Returns the envelope's and the slopes' worst error.

    If ``chirped``, each section has two weights in a row: the real part and the imaginary.
    """
    parts = 1 + len(chirped)
    count, points, top = parts * len(poles), parts * POINTS, 0.0
    for p in range(points):
        top = max(top, targets[0, p].real ** 2 + targets[0, p].imag ** 2)
    columns, top = np.empty((count + 3, points), np.complex128), math.sqrt(top)
    for p in range(points):
        emphasis = 1 / (abs(targets[0, p]) + fit.floor * top) + fit.in_band / top
        response = emphasis * z[p].conjugate()
        for k in range(len(poles)):
            below = 1 - poles[k] * z[p]
            response *= z[p] * below.conjugate() * (1 / (below.real**2 + below.imag**2))
            columns[parts * k, p] = response
            if len(chirped):
                columns[parts * k + 1, p] = 1j * response
        for row in range(3):
            columns[count + row, p] = emphasis * targets[row, p]
    flat = columns.view(np.float64)
    q, r, unit = flat.copy(), np.zeros((count, count + 3)), np.empty(2 * points)
    for k in range(count):
        size = 1e-300
        for p in range(2 * points):
            unit[p] = q[k, p]
            size += unit[p] * unit[p]
        for later in range(k + 1, count + 3):
            share = 0.0
            for p in range(2 * points):
                share += unit[p] * q[later, p]
            r[k, later] = share = share / size
            for p in range(2 * points):
                q[later, p] -= share * unit[p]
    errors = np.zeros(3)
    for row in range(3):
        for k in range(count - 1, -1, -1):
            weights[row, k] = r[k, count + row]
            for later in range(k + 1, count):
                weights[row, k] -= r[k, later] * weights[row, later]
        left, terms = flat[count + row], np.zeros(2 * points)
        for k in range(count):
            for p in range(2 * points):
                left[p] -= weights[row, k] * flat[k, p]
                terms[p] += abs(weights[row, k] * flat[k, p])
        for p in range(0, 2 * points, 2):
            error = math.sqrt(left[p] ** 2 + left[p + 1] ** 2) + ROUNDING * (terms[p] + terms[p + 1])
            errors[row] = max(errors[row], error) if error < np.inf else np.inf
    return errors[0], max(errors[1], errors[2])


@kernel
def fit_filters(
    out: ndarray, counts: ndarray, memory: ndarray, errors: ndarray, shape: ndarray, log_n: ndarray, win: int,
    tries: ndarray, fit: Fit, first: int, step: int, chirped: Any,
) -> None:  # fmt: skip
    """Fill a row of ``out`` for each filter, with the first of ``tries`` sections that pass.

    Its count stays 0 if none do. Its error is that of the last try.
    """
    env, z, targets = np.empty(len(log_n)), np.ones(2 * POINTS, np.complex128), np.empty((3, 2 * POINTS), np.complex128)
    poles, weights, parts = np.empty(MOST), np.empty((3, 2 * MOST)), 1 + len(chirped)
    for c in range(first, len(out), step):
        order, decay, chirp = shape[0, c], shape[1, c], shape[3, c] if len(chirped) else 0.0
        omega = shape[2, c] + CHIRP_SHIFT * chirp * decay / order
        memory[c], peak = envelope(env, order, decay, log_n, fit.depth)
        if not math.isfinite(peak + omega) or peak < FAINTEST:
            continue
        angle = min(0.25 * decay / math.sqrt(order), 0.05)
        ratio = (math.pi / angle) ** (1 / (POINTS - 2))
        for p in range(1, POINTS):
            z[p], angle = complex(math.cos(angle), -math.sin(angle)), angle * ratio
            z[POINTS + p] = z[p].conjugate()
        if len(chirped):
            _chirp_responses(targets, z, env, log_n, memory[c], decay / order, chirp)
        else:
            _responses(targets, z, env, log_n, memory[c], decay / order)
        share = min(max((win * decay / WIDE_WINDOW) ** 2 / order, fit.min_share), 1.0)
        for count in tries:
            exact, hopeless = (
                count == EXACT,
                count < order - 1e-3 or (len(chirped) > 0 and count < 7 + 2 * abs(chirp)),
            )
            if hopeless or (exact and abs(order - round(order)) > 1e-5):
                continue
            _place_poles(poles[:count], order, decay, chirp, fit)
            error, slope_error = _solve(weights, poles[:count], z, targets, fit, chirped)
            log_gain = 0.0
            for k in range(count):
                log_gain -= math.log(1 - poles[k])
            # The slopes are judged even when unused, so that training and inference run the very same filter.
            worst = max(25.0, 1 / share) * error if exact else max(error / share, SLOPE_WEIGHT * slope_error)
            errors[c] = worst
            if not (worst <= fit.tolerance and log_gain <= MAX_LOG_GAIN):
                continue
            counts[c], scale, row = count, math.exp(-log_gain / 2), out[c]
            for k in range(count):
                row[POLES + k] = poles[k]
                for which in range(3):
                    for part in range(parts):
                        weight = weights[which, parts * k + part] * math.exp(peak) / scale
                        row[WEIGHTS + part * IMAGINARY + which * MOST + k] = weight
            row[TURN], row[TURN + 1] = math.cos(omega * CHUNK), math.sin(omega * CHUNK)
            row[SCALE], row[SCALE + 1] = scale, 1 / scale
            wave, turn = complex(scale), complex(math.cos(omega), -math.sin(omega))
            for j in range(CHUNK):
                row[WAVE + 2 * j], row[WAVE + 2 * j + 1], wave = wave.real, wave.imag, wave * turn
            break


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
    run(lambda first: fit_filters(found[:-1], counts, memory, *given, first, threads, chirped), range(threads))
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
