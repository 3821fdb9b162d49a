"""The hair cells and their transpose. The shifts before and after them cost nothing, as tiles are read and written."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ....backends.cpu.lanewise import TILE, gather, if_less, log2, scatter
from ....backends.cpu.runtime import inline, kernel, run
from ....backends.cpu.simd import FLUSH, LANES, aligned, compact, load, pointer, set_flush, splat, store
from ..model import BANDS, DRIVE, HOLD

(_H00, _H01), (_H10, _H11) = HOLD.tolist()
_D0, _D1 = DRIVE.tolist()
_PER_OCTAVE, _PER_NEPER = 20 * math.log10(2), 20 / math.log(10)  # dB


@inline
def _rows(planes: ndarray, plane: int, band: int) -> Any:
    return pointer(planes, (plane * BANDS + band) * planes.shape[2])


@kernel
def _forward(
    out: ndarray, bands: ndarray, threshold: ndarray, shifts: ndarray, noise: ndarray, band: int, room: ndarray
) -> None:
    compact()
    planes, length, tiles = len(bands), bands.shape[2], pointer(room, 0)
    zero, one = splat(0.0), splat(1.0)
    scale, first, second = one / load(pointer(threshold, 0), band), zero, zero
    flush = set_flush(FLUSH)
    for start in range(0, length, LANES):
        for plane in range(planes):
            own = pointer(shifts, plane * BANDS + band)
            gather(pointer(tiles, plane * TILE), _rows(bands, plane, band), length, start, own)
        hiss = pointer(noise, start % len(noise) * BANDS + band)
        for t in range(LANES):
            envelope = load(tiles, t * LANES)
            drive = splat(_PER_OCTAVE) * log2(envelope * scale)
            drive = if_less(drive, zero, zero, drive)
            first, second = (
                splat(_D0) * drive + splat(_H01) * second + splat(_H00) * first,
                splat(_D1) * drive + splat(_H10) * first + splat(_H11) * second,
            )
            level = splat(2.0) * (drive - first)
            level = if_less(level, zero, zero, level)
            store(tiles, t * LANES, level)
            if planes > 1:
                ratio = if_less(zero, envelope, level / envelope, one)
                store(tiles, TILE + t * LANES, load(tiles, TILE + t * LANES) * ratio + load(hiss, t * BANDS))
        for plane in range(planes):
            delays = pointer(shifts, planes * BANDS + band)
            scatter(pointer(tiles, plane * TILE), _rows(out, plane, band), length, start, delays)
    set_flush(flush)


@kernel
def _backward(
    found: ndarray, grad: ndarray, out: ndarray, bands: ndarray, threshold: ndarray, shifts: ndarray, band: int,
    room: ndarray,
) -> None:  # fmt: skip
    compact()
    planes, length, delays = len(bands), bands.shape[2], pointer(shifts, len(bands) * BANDS + band)
    given, grads, levels = pointer(room, 0), pointer(room, 2 * TILE), pointer(room, 4 * TILE)
    zero, least = splat(0.0), load(pointer(threshold, 0), band)
    first = second = zero
    flush = set_flush(FLUSH)
    for start in range((length - 1) // LANES * LANES, -1, -LANES):
        gather(levels, _rows(out, 0, band), length, start, delays)
        for plane in range(planes):
            own = pointer(shifts, plane * BANDS + band)
            gather(pointer(given, plane * TILE), _rows(bands, plane, band), length, start, own)
            gather(pointer(grads, plane * TILE), _rows(grad, plane, band), length, start, delays)
        for at in range(TILE - LANES, -1, -LANES):
            envelope, level = load(given, at), load(levels, at)
            inverse = if_less(least, envelope, splat(1.0) / envelope, zero)
            of_motion = load(grads, TILE + at) * inverse
            by_motion = of_motion * load(given, TILE + at)
            of_level = if_less(zero, level, splat(2.0) * (load(grads, at) + by_motion), zero)
            first, second = (
                splat(_H10) * second + splat(_H00) * first - of_level,
                splat(_H01) * first + splat(_H11) * second,
            )
            of_drive = of_level + splat(_D0) * first + splat(_D1) * second
            store(grads, at, (splat(_PER_NEPER) * of_drive - by_motion * level) * inverse)
            store(grads, TILE + at, of_motion * level)
        for plane in range(planes):
            own = pointer(shifts, plane * BANDS + band)
            scatter(pointer(grads, plane * TILE), _rows(found, plane, band), length, start, own)
    set_flush(flush)


def _room() -> ndarray:
    room = aligned(5 * TILE)
    room.fill(0)  # Without motions, their tiles stay so.
    return room


def transduce(bands: ndarray, threshold: ndarray, shifts: ndarray, noise: ndarray) -> ndarray:
    out, least = np.zeros(bands.shape, np.float32), threshold.astype(np.float32)
    run(lambda band: _forward(out, bands, least, shifts, noise, band, _room()), range(0, BANDS, LANES))
    return out


def gradients(
    grad: ndarray, out: ndarray, bands: ndarray, threshold: ndarray, shifts: ndarray, noise: ndarray
) -> tuple[ndarray, None]:
    found, least = np.zeros(bands.shape, np.float32), threshold.astype(np.float32)
    run(lambda band: _backward(found, grad, out, bands, least, shifts, band, _room()), range(0, BANDS, LANES))
    return found, None
