"""A complex float32 FFT made for convolution: in place, in cache, and never put in natural order.

A buffer holds ``size`` real parts, ``GAP`` spare floats, and ``size`` imaginary parts. The forward transform decimates
in frequency, one vector of neighbouring samples at a time. Once sub-transforms are as short as a vector, squares of
them are transposed and the passes go on across vectors. The inverse undoes the same passes, without the 1 / size.
Products of spectra do not care about the order of the bins, so nothing is spent on restoring it.

It is kept for its speed: convolution with backward takes a third of the time that the same method takes on torch's FFT
(batch 8, 64 filters of 1,024 taps, 16,000 samples, two cores).
"""

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from .runtime import helper, inline
from .simd import LANES, aligned, load, pointer, store, times, times_conj, transpose

GAP = 80  # Keeps the real and the imaginary parts out of each other's cache sets.
MIN_SIZE = 256


@functools.lru_cache(maxsize=16)
def plan(size: int) -> tuple[ndarray, ndarray]:
    """The passes, as rows of radix (0 transposes), span and twiddle offset, and the twiddle factors."""
    passes, tables, offset = [], [], 0
    for span, repeat in ((size, 1), (LANES * LANES, LANES)):
        if repeat > 1:
            passes.append((0, span, 0))
        while span > LANES:
            radix = 2 if (span // LANES).bit_length() % 2 == 0 else 4
            index = (np.arange(span // radix) // repeat * repeat).reshape(-1, 1, 1, LANES)
            angle = -2 * np.pi * index * np.arange(1, radix).reshape(-1, 1, 1) / span
            tables.append(np.concatenate([np.cos(angle), np.sin(angle)], 2).ravel())
            passes.append((radix, span, offset))
            offset, span = offset + len(tables[-1]), span // radix
    twiddles = aligned(offset)
    twiddles[:] = np.concatenate(tables)
    return np.array(passes), twiddles


@inline
def get(z: Any, size: int, index: int) -> tuple[Any, Any]:
    return load(z, index), load(z, size + GAP + index)


@inline
def put(z: Any, size: int, index: int, value: tuple[Any, Any]) -> None:
    store(z, index, value[0])
    store(z, size + GAP + index, value[1])


@inline
def _turn(a: Any, b: Any, w: Any, which: int) -> tuple[Any, Any]:
    return times(a, b, load(w, 2 * which * LANES), load(w, (2 * which + 1) * LANES))


@inline
def _unturn(value: tuple[Any, Any], w: Any, which: int) -> tuple[Any, Any]:
    return times_conj(value[0], value[1], load(w, 2 * which * LANES), load(w, (2 * which + 1) * LANES))


@inline
def _transpose_all(z: Any, size: int) -> None:
    for base in range(0, size, LANES * LANES):
        transpose(pointer(z, base))
        transpose(pointer(z, size + GAP + base))


@helper
def forward(z: Any, size: int, passes: ndarray, twiddles: ndarray) -> None:
    for index in range(len(passes)):
        radix, span, table = passes[index, 0], passes[index, 1], pointer(twiddles, passes[index, 2])
        if radix == 0:
            _transpose_all(z, size)
        elif radix == 2:
            q = span // 2
            for base in range(0, size, span):
                for j in range(0, q, LANES):
                    i = base + j
                    (ar, ai), (br, bi) = get(z, size, i), get(z, size, i + q)
                    put(z, size, i, (ar + br, ai + bi))
                    put(z, size, i + q, _turn(ar - br, ai - bi, pointer(table, 2 * j), 0))
        else:
            q = span // 4
            for base in range(0, size, span):
                for j in range(0, q, LANES):
                    i, w = base + j, pointer(table, 6 * j)
                    (ar, ai), (br, bi) = get(z, size, i), get(z, size, i + q)
                    (cr, ci), (dr, di) = get(z, size, i + 2 * q), get(z, size, i + 3 * q)
                    sr, si, tr, ti = ar + cr, ai + ci, ar - cr, ai - ci
                    ur, ui, vr, vi = br + dr, bi + di, br - dr, bi - di
                    put(z, size, i, (sr + ur, si + ui))
                    put(z, size, i + q, _turn(tr + vi, ti - vr, w, 0))
                    put(z, size, i + 2 * q, _turn(sr - ur, si - ui, w, 1))
                    put(z, size, i + 3 * q, _turn(tr - vi, ti + vr, w, 2))


@helper
def inverse(z: Any, size: int, passes: ndarray, twiddles: ndarray) -> None:
    for index in range(len(passes) - 1, -1, -1):
        radix, span, table = passes[index, 0], passes[index, 1], pointer(twiddles, passes[index, 2])
        if radix == 0:
            _transpose_all(z, size)
        elif radix == 2:
            q = span // 2
            for base in range(0, size, span):
                for j in range(0, q, LANES):
                    i = base + j
                    (ar, ai), (br, bi) = get(z, size, i), _unturn(get(z, size, i + q), pointer(table, 2 * j), 0)
                    put(z, size, i, (ar + br, ai + bi))
                    put(z, size, i + q, (ar - br, ai - bi))
        else:
            q = span // 4
            for base in range(0, size, span):
                for j in range(0, q, LANES):
                    i, w = base + j, pointer(table, 6 * j)
                    (ar, ai), (br, bi) = get(z, size, i), _unturn(get(z, size, i + q), w, 0)
                    (cr, ci), (dr, di) = _unturn(get(z, size, i + 2 * q), w, 1), _unturn(get(z, size, i + 3 * q), w, 2)
                    sr, si, tr, ti = ar + cr, ai + ci, ar - cr, ai - ci
                    ur, ui, vr, vi = br + dr, bi + di, br - dr, bi - di
                    put(z, size, i, (sr + ur, si + ui))
                    put(z, size, i + q, (tr - vi, ti + vr))
                    put(z, size, i + 2 * q, (sr - ur, si - ui))
                    put(z, size, i + 3 * q, (tr + vi, ti - vr))
