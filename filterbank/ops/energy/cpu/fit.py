"""Fit each filter's envelope with a cascade of one-pole sections, and say how well it fits.

Section ``k`` holds ``s[k] = pole[k] * s[k] + s[k - 1]``, fed by the previous sample's state of the one before it. The
envelope and its two slopes are weighted sums of the states. The weights are least-squares fits to the frequency
responses of the actual taps, so a kernel that cuts its filter short shows up as a poor fit. A chirp makes the
envelope complex, and so the weights. Its tail keeps turning, which frequencies alone hardly show, so it is also fitted
in time.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ....backends.cpu.runtime import helper, kernel
from ....backends.cpu.simd import compact, pointer
from ....backends.cpu.wide import WIDTH, fill, get, greatest, put, root, size, total
from ...taps.cpu import envelope
from ..sections import (
    CHIRP_CROWDING,
    CHIRP_REACH,
    CHIRP_SHIFT,
    FAINTEST,
    FASTEST,
    MAX_CROWDING,
    MAX_LOG_GAIN,
    MAX_REACH,
    POINTS,
    ROUNDING,
    SLOPE_WEIGHT,
    WIDE_WINDOW,
    Fit,
)
from .table import CHUNK, IMAGINARY, MOST, POLES, SCALE, TURN, WAVE, WEIGHTS

EXACT = 4  # Sections that are exact for whole orders up to as many, if no slope is wanted

# A response is a row of real parts and a row of imaginary ones, with a place for each frequency. A chirp's has two more
# rows for the negative frequencies, and two for times along its tail. Each of its sections has two weights: the real
# part and the imaginary.
assert POINTS == WIDTH
_UNKNOWNS = 2 * MOST + 3
_SMALL = 16 * POINTS + 4 * _UNKNOWNS  # floats for the frequencies, the targets, the poles and the weights
_COLUMNS = 6 * _UNKNOWNS * POINTS


def workspace(taps: int) -> ndarray:
    """Scratch for one thread's :func:`fit_filters`."""
    return np.empty(_SMALL + 2 * _COLUMNS + _UNKNOWNS**2 + 2 * taps)


@helper
def _responses(out: Any, width: int, z: Any, env: Any, log_n: Any, end: int, rate: float) -> None:
    """The transforms of the envelope and of its two slopes, ``width`` rows apart, by Clenshaw's recurrence."""
    compact()
    twice, log_rate = get(z, 0) + get(z, 0), math.log(rate)
    for which in range(3):
        newer = older = fill(0.0)
        for k in range(end - 1, -1, -1):
            slope = 1.0 if which == 0 else log_n[k] + log_rate if which == 1 else 1 - rate * (k + 1)
            newer, older = fill(env[k] * slope) - older + twice * newer, newer
        put(out, which * width, newer - get(z, 0) * older)
        put(out, which * width + 1, get(z, 1) * older)


@helper
def _chirp_responses(out: Any, z: Any, env: Any, imag: Any, log_n: Any, end: int, rate: float, chirp: float) -> None:
    """The same for the complex envelope, whose real part takes the place of ``env``."""
    compact()
    for k in range(end):
        angle = chirp * (log_n[k] - CHIRP_SHIFT * rate * (k + 1))
        env[k], imag[k] = env[k] * math.cos(angle), env[k] * math.sin(angle)
    _responses(out, 4, z, env, log_n, end, rate)
    _responses(pointer(out, 2 * POINTS), 4, z, imag, log_n, end, rate)
    for at in range(0, 12, 4):
        a, b, c, d = get(out, at), get(out, at + 1), get(out, at + 2), get(out, at + 3)
        put(out, at, a - d)
        put(out, at + 1, b + c)
        put(out, at + 2, a + d)
        put(out, at + 3, c - b)


@helper
def _place_poles(poles: Any, count: int, order: float, decay: float, chirp: float, fit: Fit) -> float:
    """Fastest first: in that order the weights hardly cancel. Returns the logarithm of the cascade's gain.

    Each is rounded to float32 ahead of the fit.
    """
    compact()
    whole, law = int(order + 1e-3), fit.poles
    if abs(chirp) > 0.1:
        spare, slowest, (mild, strong) = max(float(count - whole), 2.0), 1.0, CHIRP_CROWDING
        reach = min(CHIRP_REACH * spare * spare * min(order / 4, 1.0), 2 * MAX_REACH)
        crowding = mild + (strong - mild) * min(max((abs(chirp) - 1) / 3, 0.0), 1.0)
    else:
        spare, slowest = max(count - whole - law.fraction * (order - whole) - law.held, law.least), law.slowest
        reach = min(law.reach * spare * spare * min(order / 2, 1.0), MAX_REACH)
        crowding = min(law.crowding + law.crowding_per_order * order, MAX_CROWDING)
    if count == EXACT:
        spare, slowest = 0.0, 1.0
    top, log_gain = min(reach * fit.floor ** (-1 / order), max(FASTEST / decay, 1.0)), 0.0
    for k in range(count):
        faster = (1 + top) ** (((spare - k) / spare) ** crowding) if k < spare else 1.0
        poles[k] = np.float32(math.exp(-decay * slowest * faster))
        log_gain -= math.log(1 - poles[k])
    return log_gain


@helper
def _columns(out: Any, poles: Any, sections: int, z: Any, targets: Any, fit: Fit, chirped: Any) -> None:
    """Each weight's response and then the three targets, scaled so that plain errors in them are relative ones."""
    compact()
    parts, top = 1 + len(chirped), 0.0
    width, bins = 2 + 4 * len(chirped), 2 * parts
    for at in range(0, bins, 2):
        top = max(
            top, math.sqrt(greatest(get(targets, at) * get(targets, at) + get(targets, at + 1) * get(targets, at + 1)))
        )
    for at in range(0, bins, 2):
        cos, sin = get(z, 0), get(z, 1) * fill(1 - at)
        level = root(get(targets, at) * get(targets, at) + get(targets, at + 1) * get(targets, at + 1))
        emphasis = fill(1.0) / (level + fill(fit.floor * top)) + fill(fit.in_band / top)
        real, imag = emphasis * cos, fill(0.0) - emphasis * sin
        for k in range(sections):  # Each multiplies by z / (1 - pole z), which is 1 / (conj(z) - pole).
            apart = cos - fill(poles[k])
            inverse = fill(1.0) / (apart * apart + sin * sin)
            real, imag = (real * apart - imag * sin) * inverse, (imag * apart + real * sin) * inverse
            put(out, parts * k * width + at, real)
            put(out, parts * k * width + at + 1, imag)
            if len(chirped):
                put(out, (2 * k + 1) * width + at, fill(0.0) - imag)
                put(out, (2 * k + 1) * width + at + 1, real)
        for index in range(6):
            which, row = index // 2, at + index % 2
            put(out, (parts * sections + which) * width + row, emphasis * get(targets, which * bins + row))


@helper
def _tail_rows(
    out: Any, poles: Any, sections: int, real: Any, imag: Any, log_n: Any, end: int, rate: float, fit: Fit
) -> None:
    """The last two rows of a chirp's columns: the states and the three targets, at times from its peak on."""
    compact()
    last = end - 1
    while last > 0 and real[last] ** 2 + imag[last] ** 2 < (0.3 * fit.floor) ** 2:
        last -= 1
    first, now, states = min(int(1 / rate), last), 0, pointer(out, _COLUMNS)  # The solver's room is free until then.
    for k in range(2 * MOST + 2):
        states[k] = 0.0
    states[1] = 1.0  # Section k is at k + 1, behind an input of zero.
    for p in range(POINTS):
        time = first + (last - first) * p // (POINTS - 1)
        while now < time:
            old, new = pointer(states, now % 2 * (MOST + 1)), pointer(states, (1 - now % 2) * (MOST + 1))
            for k in range(sections):
                new[k + 1] = poles[k] * old[k + 1] + old[k]
            now += 1
        emphasis = fit.tail / (math.sqrt(real[time] ** 2 + imag[time] ** 2) + fit.floor)
        for k in range(sections):
            state, at = emphasis * states[now % 2 * (MOST + 1) + k + 1], (12 * k + 4) * POINTS + p
            out[at], out[at + POINTS], out[at + 6 * POINTS], out[at + 7 * POINTS] = state, 0.0, 0.0, state
        for which in range(3):
            slope = 1.0 if which == 0 else log_n[time] + math.log(rate) if which == 1 else 1 - rate * (time + 1)
            at = (6 * (2 * sections + which) + 4) * POINTS + p
            out[at], out[at + POINTS] = emphasis * slope * real[time], emphasis * slope * imag[time]


@helper
def _solve(weights: Any, columns: Any, count: int, chirped: Any) -> tuple[float, float]:
    """Least squares by modified Gram-Schmidt. Returns the envelope's and the slopes' worst error."""
    compact()
    width, q, r = 2 + 4 * len(chirped), pointer(columns, _COLUMNS), pointer(columns, 2 * _COLUMNS)
    for at in range((count + 3) * width):
        put(q, at, get(columns, at))
    for k in range(count):
        inverse = 0.0
        for later in range(k, count + 3):
            products = fill(0.0)
            for at in range(width):
                products = products + get(q, k * width + at) * get(q, later * width + at)
            dot = total(products)
            if later == k:
                inverse = 1 / (dot + 1e-300)
                continue
            r[k * _UNKNOWNS + later] = dot * inverse
            for at in range(width):
                put(q, later * width + at, get(q, later * width + at) - fill(dot * inverse) * get(q, k * width + at))
    error = slope_error = 0.0
    for which in range(3):
        own = pointer(weights, which * _UNKNOWNS)
        for k in range(count - 1, -1, -1):
            own[k] = r[k * _UNKNOWNS + count + which]
            for later in range(k + 1, count):
                own[k] -= r[k * _UNKNOWNS + later] * own[later]
        for at in range(0, width, 2):
            first = (count + which) * width + at
            real, imag, terms = get(columns, first), get(columns, first + 1), fill(0.0)
            for k in range(count):
                a, b = fill(own[k]) * get(columns, k * width + at), fill(own[k]) * get(columns, k * width + at + 1)
                real, imag, terms = real - a, imag - b, terms + size(a) + size(b)
            errors = root(real * real + imag * imag) + fill(ROUNDING) * terms
            worst = greatest(errors) if total(errors) < np.inf else np.inf
            error, slope_error = (error, max(slope_error, worst)) if which else (max(error, worst), slope_error)
    return error, slope_error


@kernel
def fit_filters(
    out: ndarray, counts: ndarray, memory: ndarray, errors: ndarray, shape: ndarray, log_n: ndarray, win: int,
    tries: ndarray, fit: Fit, first: int, step: int, work: ndarray, chirped: Any,
) -> None:  # fmt: skip
    """Fill a row of ``out`` for each filter, with the first of ``tries`` sections that pass.

    Its count stays 0 if none do. Its error is that of the last try.
    """
    compact()
    z, targets, poles = pointer(work, 0), pointer(work, 4 * POINTS), pointer(work, 16 * POINTS)
    weights, columns, parts = pointer(poles, _UNKNOWNS), pointer(work, _SMALL), 1 + len(chirped)
    env, logs = pointer(columns, 2 * _COLUMNS + _UNKNOWNS * _UNKNOWNS), pointer(log_n, 0)
    for c in range(first, len(out), step):
        order, decay, chirp = shape[0, c], shape[1, c], shape[3, c] if len(chirped) else 0.0
        omega = shape[2, c] + CHIRP_SHIFT * chirp * decay / order
        end, peak = envelope(env, order, decay, log_n, fit.depth)
        memory[c] = end
        if not math.isfinite(peak + omega) or peak < FAINTEST:
            continue
        angle = min(0.25 * decay / math.sqrt(order), 0.05)
        ratio, z[0], z[POINTS] = (math.pi / angle) ** (1 / (POINTS - 2)), 1.0, 0.0
        for p in range(1, POINTS):
            z[p], z[POINTS + p], angle = math.cos(angle), -math.sin(angle), angle * ratio
        if len(chirped):
            _chirp_responses(targets, z, env, pointer(env, end), logs, end, decay / order, chirp)
        else:
            _responses(targets, 2 * parts, z, env, logs, end, decay / order)
        share = min(max((win * decay / WIDE_WINDOW) ** 2.0 / order, fit.min_share), 1.0)
        for index in range(len(tries)):
            count = tries[index]
            hopeless = count < order - 1e-3 or (len(chirped) > 0 and count < 7 + 2 * abs(chirp))
            if hopeless or (count == EXACT and abs(order - int(order + 0.5)) > 1e-5):
                continue
            log_gain = _place_poles(poles, count, order, decay, chirp, fit)
            _columns(columns, poles, count, z, targets, fit, chirped)
            if len(chirped):
                _tail_rows(columns, poles, count, env, pointer(env, end), logs, end, decay / order, fit)
            error, slope_error = _solve(weights, columns, parts * count, chirped)
            # The slopes are judged even when unused, so that training and inference run the very same filter.
            worst = max(25.0, 1 / share) * error if count == EXACT else max(error / share, SLOPE_WEIGHT * slope_error)
            errors[c] = worst
            if worst <= fit.tolerance and log_gain <= MAX_LOG_GAIN:
                counts[c] = count
                _write(pointer(out, c * out.shape[1]), poles, weights, count, peak, log_gain, omega, chirped)
                break


@helper
def _write(
    row: Any, poles: Any, weights: Any, count: int, peak: float, log_gain: float, omega: float, chirped: Any
) -> None:
    """One filter's coefficients. The cascade's gain is split evenly between its input and its weights."""
    compact()
    parts, scale, factor = 1 + len(chirped), math.exp(-log_gain / 2), math.exp(peak + log_gain / 2)
    for index in range(3 * parts * count):
        k, which, part = index // (3 * parts), index // parts % 3, index % parts
        row[POLES + k] = poles[k]
        row[WEIGHTS + part * IMAGINARY + which * MOST + k] = factor * weights[which * _UNKNOWNS + parts * k + part]
    row[TURN], row[TURN + 1], row[SCALE] = math.cos(omega * CHUNK), math.sin(omega * CHUNK), scale
    real, imag, cos, sin = scale, 0.0, math.cos(omega), math.sin(omega)
    for j in range(CHUNK):
        row[WAVE + 2 * j], row[WAVE + 2 * j + 1] = real, imag
        real, imag = real * cos + imag * sin, imag * cos - real * sin
