"""Correlating two sets of bands: over their whole length, to align them, and in tiles, for their coherence."""

import math
from typing import Any

import numpy as np
from numpy import float32, ndarray

from ....backends.cpu import fourier
from ....backends.cpu.fourier import GAP
from ....backends.cpu.runtime import empty, helper, kernel, run, shares
from ....backends.cpu.simd import FLUSH, LANES, aligned, load, pointer, set_flush, splat, store, times_conj
from ..model import AUDIBLE, TILE, TILE_REACH, tile_windows

_HALF, _LAGS = TILE // 2, 64  # The lags are padded to whole sets of four vectors.


@helper
def _block(out: Any, size: int, row: Any, length: int, start: int, count: int) -> None:
    """``count`` samples from ``start``, with zeros outside the row and after them."""
    low, high = min(max(-start, 0), size), max(min(count, length - start), 0)
    for t in range(low):
        out[t] = 0.0
    for t in range(low, high):
        out[t] = row[start + t]
    for t in range(max(low, high), size):
        out[t] = 0.0


@kernel
def _correlate(
    out: ndarray, estimate: ndarray, target: ndarray, first: int, last: int, size: int, passes: ndarray,
    twiddles: ndarray, room: ndarray,
) -> None:  # fmt: skip
    """By blocks, two at a time as the parts of a complex one: the real part of the result is then their sum."""
    length, reach, span = target.shape[1], out.shape[1] // 2, 2 * (size + GAP)
    own, theirs, total, step = pointer(room, 0), pointer(room, span), pointer(room, 2 * span), size - 2 * reach
    flush = set_flush(FLUSH)
    for row in range(first, last):
        for at in range(0, span, LANES):
            store(total, at, splat(0.0))
        for start in range(0, length, 2 * step):
            for part in range(2):
                at, begin = part * (size + GAP), start + part * step
                _block(pointer(own, at), size, pointer(estimate, row * length), length, begin - reach, size)
                _block(pointer(theirs, at), size, pointer(target, row * length), length, begin, step)
            fourier.forward(own, size, passes, twiddles)
            fourier.forward(theirs, size, passes, twiddles)
            for at in range(0, size, LANES):
                (a, b), (c, d), (e, f) = (
                    fourier.get(own, size, at),
                    fourier.get(theirs, size, at),
                    fourier.get(total, size, at),
                )
                real, imag = times_conj(a, b, c, d)
                fourier.put(total, size, at, (e + real, f + imag))
        fourier.inverse(total, size, passes, twiddles)
        for lag in range(2 * reach):
            out[row, lag] = total[lag] / size
    set_flush(flush)


def correlate(estimate: ndarray, target: ndarray, reach: int) -> ndarray:
    out, size = empty((len(target), 2 * reach)), max(1 << (6 * reach).bit_length(), fourier.MIN_SIZE)
    given = size, *fourier.plan(size)
    run(
        lambda rows: _correlate(out, estimate, target, rows.start, rows.stop, *given, aligned(6 * (size + GAP))),
        shares(len(target)),
    )
    return out


@helper
def _windowed(out: Any, samples: Any, window: Any, size: int) -> float32:
    """A tile less its mean, and its energy. A half tile is followed by zeros."""
    mean = energy = float32(0)
    for t in range(size):
        mean += samples[t] * window[t]
    mean /= float32(size)
    for t in range(size):
        out[t] = value = samples[t] * window[t] - mean
        energy += value * value
    for t in range(size, TILE):
        out[t] = 0.0
    return energy


@kernel
def _cohere(
    out: ndarray, estimate: ndarray, target: ndarray, windows: ndarray, overlaps: ndarray, first: int, last: int,
    room: ndarray,
) -> None:  # fmt: skip
    frames, length = out.shape[2], target.shape[1]
    sums, theirs, own = pointer(room, 0), pointer(room, _LAGS), pointer(room, 2 * _LAGS + TILE)
    flush = set_flush(FLUSH)
    for index in range(first * frames, last * frames):
        band, frame = index // frames, index % frames
        kind, at = 0 if frame == 0 else 2 if frame == frames - 1 else 1, band * length + frame * _HALF
        size, window, whole = TILE if kind == 1 else _HALF, pointer(windows, kind * TILE), overlaps[kind, TILE_REACH]
        power = _windowed(theirs, pointer(target, at), window, size) / whole
        out[0, band, frame], out[1, band, frame], out[2, band, frame] = 0.0, math.sqrt(2 * power), 0.0
        if not out[1, band, frame] > AUDIBLE:
            continue
        own_power = _windowed(own, pointer(estimate, at), window, size) / whole
        if not own_power > 1e-30:
            continue
        for lag in range(0, _LAGS, 4 * LANES):
            a = b = c = d = splat(0.0)
            for t in range(size):
                sample, others = splat(theirs[t]), pointer(own, t + lag - TILE_REACH)
                a, b = a + sample * load(others, 0), b + sample * load(others, LANES)
                c, d = c + sample * load(others, 2 * LANES), d + sample * load(others, 3 * LANES)
            store(sums, lag, a)
            store(sums, lag + LANES, b)
            store(sums, lag + 2 * LANES, c)
            store(sums, lag + 3 * LANES, d)
        where = 0
        for lag in range(2 * TILE_REACH + 1):
            sums[lag] = abs(sums[lag]) / overlaps[kind, lag]
            where = lag if sums[lag] > sums[where] else where
        out[0, band, frame], out[2, band, frame] = (
            min(sums[where] / math.sqrt(power * own_power), 1.0),
            where - TILE_REACH,
        )
    set_flush(flush)


@kernel
def _cohere_backward(
    found: ndarray, grad: ndarray, out: ndarray, estimate: ndarray, target: ndarray, windows: ndarray, first: int,
    last: int, room: ndarray,
) -> None:  # fmt: skip
    frames, length = out.shape[2], target.shape[1]
    own, theirs = pointer(room, _LAGS), pointer(room, 2 * _LAGS + TILE)
    flush = set_flush(FLUSH)
    for index in range(first * frames, last * frames):
        band, frame = index // frames, index % frames
        if not 0 < out[0, band, frame] < 1 or grad[0, band, frame] == 0:
            continue
        kind, at = 0 if frame == 0 else 2 if frame == frames - 1 else 1, band * length + frame * _HALF
        size, window = TILE if kind == 1 else _HALF, pointer(windows, kind * TILE)
        energy = _windowed(own, pointer(estimate, at), window, size)
        _windowed(theirs, pointer(target, at), window, size)
        lagged, row = pointer(theirs, -int(out[2, band, frame])), pointer(found, at)
        product = total = float32(0)
        for t in range(size):
            product, total = product + own[t] * lagged[t], total + lagged[t]
        weight = grad[0, band, frame] * out[0, band, frame]
        toward, away, mean = weight / product, float32(weight / energy), total / float32(size)
        for t in range(size):
            row[t] += window[t] * (toward * (lagged[t] - mean) - away * own[t])
    set_flush(flush)


def _room() -> ndarray:
    room = aligned(3 * _LAGS + 2 * TILE)
    room.fill(0)  # The lags reach past both ends of the second tile.
    return room


def cohere(estimate: ndarray, target: ndarray) -> ndarray:
    out, (windows, overlaps) = empty((3, len(target), target.shape[1] // _HALF)), tile_windows()
    given = estimate, target, windows.astype(float32), overlaps
    run(lambda bands: _cohere(out, *given, bands.start, bands.stop, _room()), shares(len(target), 4))
    return out


def cohere_gradients(grad: ndarray, out: ndarray, estimate: ndarray, target: ndarray) -> tuple[ndarray, None]:
    found, given = np.zeros(estimate.shape, float32), (grad, out, estimate, target, tile_windows()[0].astype(float32))
    run(lambda bands: _cohere_backward(found, *given, bands.start, bands.stop, _room()), shares(len(target), 4))
    return found, None
