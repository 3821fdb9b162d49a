"""Both banks of filters and the compression between them, fused, with their transposes.

The carrier is folded into complex poles. Backward keeps only the states at the start of each chunk, and makes a chunk's
signals again as it reaches them.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ....backends.cpu.lanewise import TILE, exp2, gather, if_less, log2, scatter, sqrt
from ....backends.cpu.runtime import empty, helper, inline, kernel, run
from ....backends.cpu.simd import FLUSH, LANES, aligned, compact, load, pointer, set_flush, splat, store, totals
from ..model import BANDS, CONTROL, FEED, KEEP, OMEGAS, group_delay, peak_gain

_CHUNK = 128
_PLANE = _CHUNK * LANES
# A bank's rows: its pole, its three taps (the first is real), and its gain's slope. Both banks come before the law.
_BANK = 8 * LANES
# The states: four complex ones for each bank, and then the gain before and after its smoothing.
_STATES = 18 * LANES
# The adjoint's states: for each bank, four complex ones and three sums that wait for an earlier sample.
_ADJOINTS = 12 * LANES
_GROUPS = BANDS // LANES


def _table(radius: ndarray, law: ndarray | None = None) -> ndarray:
    rows = []
    for radii in (radius, CONTROL):
        pole, gain = radii * np.exp(1j * OMEGAS), peak_gain(radii)
        first, second = 4 * gain * pole, 4 * gain * pole**2
        rows += [pole.real, pole.imag, gain, first.real, first.imag, second.real, second.imag, -group_delay(radii)]
    if law is not None:  # The gain is 2 ** (exponent * log2(power) + offset).
        rows += [*law[:3], np.log2(law[3]) - law[2] * np.log2(law[0])]
    table = aligned(_GROUPS, len(rows), LANES)
    table[:] = np.reshape(rows, (-1, _GROUPS, LANES)).swapaxes(0, 1)
    return table


@inline
def _row(base: Any, index: int) -> Any:
    return load(base, index * LANES)


@inline
def _section(fed: Any, state: Any, real: Any, imag: Any) -> tuple[Any, Any]:
    return (fed[0] + real * state[0]) - imag * state[1], (fed[1] + real * state[1]) + imag * state[0]


@inline
def _pair(base: Any, index: int) -> tuple[Any, Any]:
    return _row(base, 2 * index), _row(base, 2 * index + 1)


@inline
def _put(base: Any, index: int, value: Any) -> None:
    store(base, 2 * index * LANES, value[0])
    store(base, (2 * index + 1) * LANES, value[1])


@helper
def _filter(y: Any, x: Any, bank: Any, states: Any) -> None:
    """A chunk of one bank's complex output. ``x`` starts two samples early."""
    compact()
    real, imag = _pair(bank, 0)
    a, b, c, d = _pair(states, 0), _pair(states, 1), _pair(states, 2), _pair(states, 3)
    for t in range(_CHUNK):
        now, last, before = splat(x[t + 2]), splat(x[t + 1]), splat(x[t])
        fed = (
            _row(bank, 2) * now + _row(bank, 3) * last + _row(bank, 5) * before,
            _row(bank, 4) * last + _row(bank, 6) * before,
        )
        a = _section(fed, a, real, imag)
        b = _section(a, b, real, imag)
        c = _section(b, c, real, imag)
        d = _section(c, d, real, imag)
        _put(y, t, d)
    _put(states, 0, a)
    _put(states, 1, b)
    _put(states, 2, c)
    _put(states, 3, d)


@helper
def _unfilter(shares: Any, slope: Any, grad: Any, y: Any, x: Any, bank: Any, states: Any) -> None:
    """The transpose. It adds to each sample's ``shares``, and gives the chunk's ``slope`` in the radius's logarithm."""
    compact()
    real, imag, total = _row(bank, 0), splat(0.0) - _row(bank, 1), splat(0.0)
    a, b, c, d = _pair(states, 0), _pair(states, 1), _pair(states, 2), _pair(states, 3)
    (due, next_due), from_second = _pair(states, 4), _row(states, 10)
    for t in range(_CHUNK - 1, -1, -1):
        fed, out = _pair(grad, t), _pair(y, t)
        a = _section(fed, a, real, imag)
        b = _section(a, b, real, imag)
        c = _section(b, c, real, imag)
        d = _section(c, d, real, imag)
        share = _row(bank, 2) * d[0] + due
        store(shares, t * LANES, _row(shares, t) + share)
        by_poles = (a[0] - fed[0]) * out[0] + (a[1] - fed[1]) * out[1]
        total = total + (splat(4.0) * by_poles + splat(x[t + 2]) * (due + from_second + _row(bank, 7) * share))
        due, from_second = _row(bank, 3) * d[0] + _row(bank, 4) * d[1] + next_due, next_due
        next_due = _row(bank, 5) * d[0] + _row(bank, 6) * d[1]
    _put(states, 0, a)
    _put(states, 1, b)
    _put(states, 2, c)
    _put(states, 3, d)
    _put(states, 4, (due, next_due))
    store(states, 10 * LANES, from_second)
    store(slope, 0, total)


@helper
def _chunk(work: Any, x: Any, table: Any, states: Any, planes: int) -> None:
    """Pairs of vectors in three planes of ``work``: the bands, the control bank's, and the gain, raw and smoothed."""
    compact()
    _filter(work, x, table, states)
    if not planes:
        return
    control, gains, law = pointer(work, 2 * _PLANE), pointer(work, 4 * _PLANE), pointer(table, 2 * _BANK)
    _filter(control, x, pointer(table, _BANK), pointer(states, 8 * LANES))
    last, smoothed = _pair(states, 8)
    for t in range(_CHUNK):
        real, imag = _pair(control, t)
        power = real * real + imag * imag
        power = if_less(power, _row(law, 0), _row(law, 0), if_less(_row(law, 1), power, _row(law, 1), power))
        raw = exp2(_row(law, 2) * log2(power) + _row(law, 3))
        last, smoothed = raw, splat(FEED) * (raw + last) + splat(KEEP) * smoothed
        _put(gains, t, (raw, smoothed))
    _put(states, 8, (last, smoothed))


@kernel
def _forward(out: ndarray, x: ndarray, table: ndarray, length: int, planes: int, still: ndarray, room: ndarray) -> None:
    """One group's rows of ``out``, whose planes are ``BANDS * length`` apart; or else each chunk's energy."""
    compact()
    states, tiles, work = pointer(room, 0), pointer(room, _STATES), pointer(room, _STATES + 2 * TILE)
    flush = set_flush(FLUSH)
    for start in range(0, length, _CHUNK):
        _chunk(work, pointer(x, start), pointer(table, 0), states, planes)
        if not planes:
            total = splat(0.0)
            for t in range(_CHUNK if start + _CHUNK <= length else length - start):
                real, imag = _pair(work, t)
                total = total + (real * real + imag * imag)
            store(pointer(out, 0), start // _CHUNK * LANES, total)
            continue
        for first in range(0, _CHUNK, LANES):
            for t in range(LANES):
                (real, imag), gain = _pair(work, first + t), _pair(work, 2 * _CHUNK + first + t)[1]
                store(tiles, t * LANES, gain * sqrt(real * real + imag * imag))
                store(tiles, TILE + t * LANES, gain * real)
            for plane in range(planes):
                rows = pointer(out, plane * BANDS * length)
                scatter(pointer(tiles, plane * TILE), rows, length, start + first, pointer(still, 0))
    set_flush(flush)


@helper
def _uncompress(grads: Any, tiles: Any, work: Any, first: int, law: Any, later: Any) -> None:
    """From a tile of gradients of the envelopes and one of the motions, those of both banks' outputs."""
    compact()
    zero, after = splat(0.0), load(later, 0)
    for t in range(LANES - 1, -1, -1):
        (real, imag), (raw, gain) = _pair(work, first + t), _pair(work, 2 * _CHUNK + first + t)
        of_envelope, of_motion, envelope = _row(tiles, t), _row(tiles, LANES + t), sqrt(real * real + imag * imag)
        along = if_less(zero, envelope, gain * of_envelope / envelope, zero)
        _put(grads, first + t, (along * real + gain * of_motion, along * imag))
        of_gain = of_envelope * envelope + of_motion * real + splat(KEEP) * after
        of_raw, after = splat(FEED) * (of_gain + after), of_gain
        real, imag = _pair(work, _CHUNK + first + t)
        power = real * real + imag * imag
        along = splat(2.0) * of_raw * raw * _row(law, 2) / power
        along = if_less(_row(law, 0), power, if_less(power, _row(law, 1), along, zero), zero)
        _put(grads, _CHUNK + first + t, (along * real, along * imag))
    store(later, 0, after)


@kernel
def _backward(
    out: ndarray, slopes: ndarray, grad: ndarray, x: ndarray, table: ndarray, length: int, planes: int, still: ndarray,
    room: ndarray, saved: ndarray,
) -> None:  # fmt: skip
    """One group's share of the signal's gradient, and each chunk's share of the radii's."""
    compact()
    states, tiles, work = pointer(room, 0), pointer(room, _STATES), pointer(room, _STATES + 2 * TILE)
    grads, shares, adjoints = pointer(work, 6 * _PLANE), pointer(work, 10 * _PLANE), pointer(work, 11 * _PLANE)
    later, own, flush = pointer(adjoints, 2 * _ADJOINTS), pointer(table, 0), set_flush(FLUSH)
    for index in range(len(saved)):
        for at in range(0, _STATES, LANES):
            store(pointer(saved, index * _STATES), at, load(states, at))
        _chunk(work, pointer(x, index * _CHUNK), own, states, planes)
    for index in range(len(saved) - 1, -1, -1):
        start, samples = index * _CHUNK, pointer(x, index * _CHUNK)
        _chunk(work, samples, own, pointer(saved, index * _STATES), planes)
        for t in range(_CHUNK):
            store(shares, t * LANES, splat(0.0))
            if not planes:
                (real, imag), weight = _pair(work, t), load(pointer(grad, 0), 0) if start + t < length else splat(0.0)
                _put(grads, t, (weight * real, weight * imag))
        if planes:
            for first in range(_CHUNK - LANES, -1, -LANES):
                for plane in range(planes):
                    rows = pointer(grad, plane * BANDS * length)
                    gather(pointer(tiles, plane * TILE), rows, length, start + first, pointer(still, 0))
                _uncompress(grads, tiles, work, first, pointer(own, 2 * _BANK), later)
        for bank in range(1 if planes else 0, -1, -1):  # The signal's own is last, so its slope is the one kept.
            _unfilter(
                shares, pointer(slopes, index * LANES), pointer(grads, 2 * bank * _PLANE),
                pointer(work, 2 * bank * _PLANE), samples, pointer(own, bank * _BANK),
                pointer(adjoints, bank * _ADJOINTS),
            )  # fmt: skip
        for first in range(0, _CHUNK, LANES):
            store(pointer(out, start), first, totals(pointer(shares, first * LANES)))
    set_flush(flush)


def _scratch() -> tuple[ndarray, ndarray]:
    room = aligned(_STATES + 2 * TILE + 11 * _PLANE + 2 * _ADJOINTS + LANES)
    room.fill(0)
    return np.zeros(LANES, np.int64), room


def _padded(x: ndarray) -> ndarray:
    return np.pad(x, (2, -len(x) % _CHUNK))


def power(x: ndarray, radius: ndarray) -> ndarray:
    sums, padded, table = empty((_GROUPS, -(-len(x) // _CHUNK), LANES)), _padded(x), _table(radius)
    run(lambda g: _forward(sums[g].ravel(), padded, table[g], len(x), 0, *_scratch()), range(_GROUPS))
    return (sums.sum(1, np.float64).ravel() / len(x)).astype(np.float32)


def compress(x: ndarray, radius: ndarray, law: ndarray, planes: int) -> ndarray:
    out, padded, table = empty((planes, BANDS, len(x))), _padded(x), _table(radius, law)
    flat, rows = out.ravel(), LANES * len(x)
    run(lambda g: _forward(flat[g * rows :], padded, table[g], len(x), planes, *_scratch()), range(_GROUPS))
    return out


def _gradients(grad: ndarray, x: ndarray, radius: ndarray, law: ndarray | None) -> tuple[ndarray, ndarray]:
    chunks, padded, table = -(-len(x) // _CHUNK), _padded(x), _table(radius, law)
    out, slopes = empty((_GROUPS, chunks * _CHUNK)), empty((_GROUPS, chunks, LANES))
    planes, rows = (0, LANES) if law is None else (len(grad), LANES * len(x))

    def work(g: int) -> None:
        given = grad.ravel()[g * rows :], padded, table[g], len(x), planes
        _backward(out[g], slopes[g], *given, *_scratch(), aligned(chunks, _STATES))

    run(work, range(_GROUPS))
    return out[:, : len(x)].sum(0), slopes.sum(1, np.float64).ravel() / radius


def power_gradients(grad: ndarray, out: ndarray, x: ndarray, radius: ndarray) -> tuple[ndarray, ndarray]:
    return _gradients(grad * np.float32(2 / len(x)), x, radius, None)


def compress_gradients(
    grad: ndarray, out: ndarray, x: ndarray, radius: ndarray, law: ndarray
) -> tuple[ndarray, ndarray]:
    return _gradients(grad, x, radius, law)
