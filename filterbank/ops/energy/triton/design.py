"""The cascade's design on the device, as in ``cpu/fit.py``, so the host never waits."""

import math

import triton
import triton.language as tl

from ...taps.triton import log_envelope, log_peak
from .. import sections

MOST = tl.constexpr(12)  # A cascade has this many sections, or the few that its accuracy names.
CHUNK = tl.constexpr(16)  # samples per turn of the oscillator

# The coefficients are rows of one value per filter.
POLES = tl.constexpr(0)
WEIGHTS = tl.constexpr(12)  # three sets of MOST
WAVE = tl.constexpr(48)  # scale * cos, then -scale * sin, of omega j for j in a chunk
TURN = tl.constexpr(80)  # cos and sin of omega * CHUNK
SCALE = tl.constexpr(82)
SECTIONS = tl.constexpr(83)  # 0 where no cascade fits
MEMORY = tl.constexpr(84)
ROWS = tl.constexpr(85)

# Triton's cache notices a change to a constexpr, and not to an attribute of a module. Its interpreter needs each of
# these on the right of a tensor.
_POINTS = tl.constexpr(sections.POINTS)
_FAINTEST = tl.constexpr(sections.FAINTEST)
_FASTEST = tl.constexpr(sections.FASTEST)
_MAX_CROWDING = tl.constexpr(sections.MAX_CROWDING)
_MAX_LOG_GAIN = tl.constexpr(sections.MAX_LOG_GAIN)
_MAX_REACH = tl.constexpr(sections.MAX_REACH)
_ROUNDING = tl.constexpr(sections.ROUNDING)
_SLOPE_WEIGHT = tl.constexpr(sections.SLOPE_WEIGHT)
_WIDE_WINDOW = tl.constexpr(sections.WIDE_WINDOW)


@triton.jit
def _responses(order: tl.tensor, decay: tl.tensor, size: tl.tensor, angles: tl.tensor, depth: tl.tensor) -> tl.tuple:
    """A 16-row matrix whose rows ``MOST`` on are the transforms of the envelope and its slopes, and the memory."""
    j, row = tl.arange(0, 64), tl.arange(0, 16)[:, None]
    peak = log_peak(order, decay, size)
    zero = tl.zeros((_POINTS, 64), tl.float64)
    sums = (zero, zero, zero, zero, zero, zero)
    step_cos, step_sin = tl.cos(64 * angles)[:, None], -tl.sin(64 * angles)[:, None]
    cos, sin = tl.cos(angles[:, None] * j[None, :]), -tl.sin(angles[:, None] * j[None, :])
    memory = size * 0
    while (memory < size) & (
        (memory * decay < order) | (log_envelope(order, decay, memory.to(tl.float64) + 1) > peak - depth)
    ):
        n = (memory + j + 1).to(tl.float64)
        value = tl.where(memory + j < size, tl.exp(log_envelope(order, decay, n)), 0.0)
        a, b, c = (
            value[None, :],
            (value * tl.log(n * decay / order))[None, :],
            (value * (1 - n * decay / order))[None, :],
        )
        sums = (
            sums[0] + a * cos,
            sums[1] + a * sin,
            sums[2] + b * cos,
            sums[3] + b * sin,
            sums[4] + c * cos,
            sums[5] + c * sin,
        )
        cos, sin = cos * step_cos - sin * step_sin, cos * step_sin + sin * step_cos
        memory += 64
    real, imag = tl.zeros((16, _POINTS), tl.float64), tl.zeros((16, _POINTS), tl.float64)
    for which in tl.static_range(3):
        real = tl.where(row == MOST + which, tl.sum(sums[2 * which], 1)[None, :], real)
        imag = tl.where(row == MOST + which, tl.sum(sums[2 * which + 1], 1)[None, :], imag)
    return real, imag, tl.minimum(memory, size)


@triton.jit
def _pick(matrix: tl.tensor, which: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, 16)[:, None] == which, matrix, 0.0), 0)


@triton.jit
def _solve(
    order: tl.tensor, decay: tl.tensor, angles: tl.tensor, real: tl.tensor, imag: tl.tensor, count: tl.tensor,
    win: tl.tensor, fit: tl.tuple, law: tl.tuple,
) -> tl.tuple:  # fmt: skip
    """Poles, a matrix whose rows ``MOST`` on are minus the weights, the log of the gain, and whether the fit passes."""
    k = tl.arange(0, 16)
    row = k[:, None]
    floor, log_floor, tolerance, in_band, min_share = fit
    spread, least_crowding, crowding_per_order, slowest, held, fraction, least = law
    whole = (order + 1e-3).to(tl.int32).to(tl.float64)
    spare = tl.maximum(-whole + count - (order - whole) * fraction - held, least)
    reach = tl.minimum(spare * spare * spread * tl.minimum(order / 2, 1.0), _MAX_REACH)
    top = tl.minimum(reach * tl.exp(-1 / order * log_floor), tl.maximum(1 / decay * _FASTEST, 1.0))
    crowding = tl.minimum(order * crowding_per_order + least_crowding, _MAX_CROWDING)
    place = tl.where(k < spare, tl.exp(crowding * tl.log(tl.maximum(1 - k / spare, 1e-9))), 0.0)
    poles = tl.where(
        k < count, tl.exp(-decay * slowest * tl.exp(place * tl.log(1 + top))).to(tl.float32).to(tl.float64), 0.0
    )

    cos, sin = tl.cos(angles), -tl.sin(angles)
    a, b = _pick(real, MOST), _pick(imag, MOST)
    magnitude = tl.sqrt(a * a + b * b)
    emphasis = 1 / (magnitude + tl.max(magnitude) * floor) + 1 / tl.max(magnitude) * in_band
    real, imag, a, b = real * emphasis[None, :], imag * emphasis[None, :], emphasis * cos, -emphasis * sin
    for section in range(count):
        pole = tl.sum(tl.where(k == section, poles, 0.0))
        below = 1 / ((1 - pole * cos) * (1 - pole * cos) + pole * pole * sin * sin)
        a, b = (a * (cos - pole) - b * sin) * below, (a * sin + b * (cos - pole)) * below
        real, imag = tl.where(row == section, a[None, :], real), tl.where(row == section, b[None, :], imag)

    # Modified Gram-Schmidt. The same steps, taken on an identity matrix, leave the weights.
    left_real, left_imag, mixture = real, imag, (row == k[None, :]).to(tl.float64)
    for section in range(count):
        a, b = _pick(left_real, section), _pick(left_imag, section)
        share = tl.sum(left_real * a[None, :] + left_imag * b[None, :], 1)[:, None] / tl.sum(a * a + b * b)
        share = tl.where(row > section, share, 0.0)
        left_real, left_imag = left_real - share * a[None, :], left_imag - share * b[None, :]
        mixture -= share * _pick(mixture, section)[None, :]
    log_gain = -tl.sum(tl.log(1 - poles))
    passed = log_gain <= _MAX_LOG_GAIN
    widths = win * decay / _WIDE_WINDOW
    strictness = 1 / tl.minimum(tl.maximum(widths * widths / order, min_share), 1.0)
    for which in tl.static_range(3):
        weights = _pick(mixture, MOST + which)[:, None]
        a, b = tl.sum(weights * real, 0), tl.sum(weights * imag, 0)
        terms = tl.sum(tl.where(row < MOST, tl.abs(weights * real) + tl.abs(weights * imag), 0.0), 0)
        error = tl.sqrt(a * a + b * b) + terms * _ROUNDING
        error *= strictness if which == 0 else _SLOPE_WEIGHT
        passed = passed & (tl.sum((error <= tolerance).to(tl.int32)) == _POINTS)
    return poles, mixture, log_gain, passed


@triton.jit(do_not_specialize=["filters", "size", "win", "few", "always"])
def design(
    out: tl.tensor, taps: tl.tensor, table: tl.tensor, always: tl.tensor, filters: tl.tensor, size: tl.tensor,
    win: tl.tensor, few: tl.tensor, floor: tl.tensor, log_floor: tl.tensor, tolerance: tl.tensor, in_band: tl.tensor,
    min_share: tl.tensor, depth: tl.tensor, reach: tl.tensor, crowding: tl.tensor, crowding_per_order: tl.tensor,
    slowest: tl.tensor, held: tl.tensor, fraction: tl.tensor, least: tl.tensor,
) -> None:  # fmt: skip
    """Fill a filter's column of ``out``. If no cascade fits, or ``always`` is set, fill its six rows of ``taps``."""
    c, k, p = tl.program_id(0), tl.arange(0, 16), tl.arange(0, _POINTS)
    order, decay, omega = (
        tl.load(table + filters + c),
        tl.load(table + 2 * filters + c),
        tl.load(table + 3 * filters + c),
    )
    lowest = tl.minimum(0.25 * decay / tl.sqrt(order), 0.05)
    angles = tl.where(p == 0, 0.0, lowest * tl.exp(tl.log(math.pi / lowest) * (p - 1) / (_POINTS - 2)))
    real, imag, memory = _responses(order, decay, size, angles, depth)

    allowed = log_peak(order, decay, size) > _FAINTEST
    column, found = out + c, 0
    fit = floor, log_floor, tolerance, in_band, min_share
    law = reach, crowding, crowding_per_order, slowest, held, fraction, least
    for attempt in range(2):
        if found == 0:
            count = few + (-few + MOST) * attempt
            poles, mixture, log_gain, passed = _solve(order, decay, angles, real, imag, count, win, fit, law)
            passed = passed & allowed
            found = tl.where(passed, count, 0)
            scale = tl.exp(-log_gain / 2)
            tl.store(column + (k + POLES) * filters, tl.where(passed, poles, 0.0), k < MOST)
            for which in tl.static_range(3):
                weights = tl.where(passed, -_pick(mixture, MOST + which) / scale, 0.0)
                tl.store(column + (k + WEIGHTS + which * MOST) * filters, weights, k < MOST)
            tl.store(column + (k + WAVE) * filters, scale * tl.cos(omega * k))
            tl.store(column + (k + WAVE + CHUNK) * filters, -scale * tl.sin(omega * k))
            tl.store(column + filters * SCALE, scale)
            tl.debug_barrier()  # The next try may write the same places from other threads.
    tl.store(column + filters * TURN, tl.cos(omega * CHUNK))
    tl.store(column + filters * (TURN + 1), tl.sin(omega * CHUNK))
    tl.store(column + filters * SECTIONS, found)
    tl.store(column + filters * MEMORY, memory)
    if (found == 0) | (always != 0):
        for first in range(0, size, 256):
            j = first + tl.arange(0, 256)
            n = (j + 1).to(tl.float64)
            u, value = n * decay / order, tl.load(table + c) * tl.exp(log_envelope(order, decay, n))
            sets = (value, value * tl.log(u), value * (1 - u) * order / decay)
            for which in tl.static_range(3):
                tl.store(taps + (c * 6 + 2 * which) * size + j, sets[which] * tl.cos(omega * n), j < size)
                tl.store(taps + (c * 6 + 2 * which + 1) * size + j, sets[which] * tl.sin(omega * n), j < size)


def settings(accuracy: sections.Accuracy) -> dict[str, float]:
    """The last arguments of :func:`design`."""
    fit = accuracy.fit
    named = {name: getattr(fit, name) for name in ("floor", "tolerance", "in_band", "min_share", "depth")}
    return named | fit.poles._asdict() | {"few": accuracy.few, "log_floor": math.log(fit.floor)}
