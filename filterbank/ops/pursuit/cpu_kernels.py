"""The greedy loop of matching pursuit, and the least-squares refit.

Correlations of the residual with every atom are updated from a Gram table, and a tree of block maxima finds the
largest in logarithmic time. The table only chooses: each amplitude is an exact inner product with the true residual.
"""

import numpy as np
from numpy import ndarray

from ...backends.cpu.rows import add_scaled, dot, largest
from ...backends.cpu.runtime import empty, inline, kernel
from ...backends.cpu.simd import pointer, prefetch
from ..scatter.cpu import add_events, overlap, project

BLOCK = 64
_IN_CACHE = 2**23


@inline
def _rebuild(tree: ndarray, peaks: ndarray, first: int, last: int) -> None:
    """Carry new maxima of blocks ``first`` to ``last`` up to the root."""
    leaves = len(tree) // 2
    for block in range(first, last + 1):
        tree[leaves + block] = largest(peaks[block])
    low, high = (leaves + first) // 2, (leaves + last) // 2
    while low >= 1:
        for node in range(low, high + 1):
            tree[node] = max(tree[2 * node], tree[2 * node + 1])
        low, high = low // 2, high // 2


@kernel
def overlapping_lags(gram: ndarray, floor: float) -> ndarray:
    """For each pair of atoms, the range of lags outside which their correlation is under ``floor``."""
    found = np.zeros((gram.shape[0], gram.shape[1], 2), np.int64)
    for a in range(gram.shape[0]):
        for b in range(gram.shape[1]):
            row = gram[a, b]
            first, last = 0, len(row)
            while first < last and abs(row[first]) < floor:
                first += 1
            while first < last and abs(row[last - 1]) < floor:
                last -= 1
            found[a, b, 0], found[a, b, 1] = first, last
    return found


@kernel
def pursue(
    residual: ndarray, table: ndarray, atoms: ndarray, ends: ndarray, gram: ndarray, support: ndarray,
    target: float, drop: float, time: ndarray, channel: ndarray, amplitude: ndarray,
) -> int:  # fmt: skip
    """Take events until the outputs are full, the error is at most ``target``, or the peak has fallen by ``drop``.

    ``residual`` has ``K - 1`` samples of margin at each end. Column ``p`` of ``table``, whose width is a multiple of
    ``BLOCK``, is its correlation with an atom that starts at ``residual[p]``. Returns the number of events taken.
    """
    filters, width = atoms.shape
    margin = width - 1
    length, onsets = len(residual) - 2 * margin, len(residual) - margin
    bits = table.view(np.int32)
    blocks = table.shape[1] // BLOCK
    peaks = np.empty((blocks, filters), np.int32)
    for c in range(filters):
        for block in range(blocks):
            peaks[block, c] = largest(bits[c, block * BLOCK : (block + 1) * BLOCK])
    leaves = 1
    while leaves < blocks:
        leaves *= 2
    tree = np.zeros(2 * leaves, np.int32)
    _rebuild(tree, peaks, 0, blocks - 1)
    stale = tree.view(np.float32)[1] * drop
    error = 0.0
    for index in range(margin, margin + length):
        error += np.float64(residual[index]) ** 2

    for event in range(len(time)):
        if error <= target or not tree.view(np.float32)[1] > stale:
            return event
        node = 1
        while node < leaves:
            node = 2 * node if tree[2 * node] == tree[1] else 2 * node + 1
        best, position = 0, (node - leaves) * BLOCK
        while peaks[node - leaves, best] != tree[1]:
            best += 1
        while bits[best, position] & 0x7FFFFFFF != tree[1]:
            position += 1

        # A long recording's table is far larger than the cache, so all the rows to be updated are asked for at once.
        origin = position - margin
        for c in range(filters if table.size > _IN_CACHE else 0):
            begin, end = max(origin + support[best, c, 0], 0), min(origin + support[best, c, 1], onsets)
            for place in range(begin // BLOCK * BLOCK, end if begin < end else 0, 16):
                prefetch(pointer(table, c * table.shape[1] + place))

        atom, under = atoms[best, : ends[best]], residual[position : position + ends[best]]
        scale = dot(under, atom)
        first, last = overlap(position - margin, ends[best], length)
        error -= dot(under[first:last], under[first:last])
        add_scaled(under, -scale, atom)
        error += dot(under[first:last], under[first:last])
        time[event], channel[event], amplitude[event] = position - margin, best, scale

        table[best, position] = scale
        low, high = blocks, 0
        for c in range(filters):
            begin, end = max(origin + support[best, c, 0], 0), min(origin + support[best, c, 1], onsets)
            if begin < end:
                add_scaled(table[c, begin:end], -scale, gram[best, c, begin - origin : end - origin])
                for block in range(begin // BLOCK, (end - 1) // BLOCK + 1):
                    peaks[block, c] = largest(bits[c, block * BLOCK : (block + 1) * BLOCK])
                low, high = min(low, begin // BLOCK), max(high, (end - 1) // BLOCK)
        _rebuild(tree, peaks, low, high)
    return len(time)


def refit(audio: ndarray, time: ndarray, channel: ndarray, amplitude: ndarray, atoms: ndarray, ends: ndarray) -> None:
    """Move the amplitudes to their joint least-squares values, by conjugate gradients on the normal equations."""
    order = np.argsort(time, kind="stable")  # Walking the audio in order keeps it in cache.
    time, channel, values = time[order], channel[order], amplitude[order]
    residual, change, slope = audio.copy(), empty(len(audio)), empty(len(values))
    add_events(residual, time, channel, -values, atoms, ends)
    direction, previous = np.zeros_like(values), 1.0
    for _ in range(200):
        project(slope, residual, time, channel, atoms, ends)
        size = _energy(slope)
        direction = slope + np.float32(size / previous) * direction
        change[:] = 0
        add_events(change, time, channel, direction, atoms, ends)
        curvature = _energy(change)
        if not (size > 0 and curvature > 0):
            break
        step, previous = np.float32(size / curvature), size
        values += step * direction
        residual -= step * change
        if step * size < 2e-4 * _energy(residual):  # This step gained under 0.001 dB.
            break
    amplitude[order] = values


@kernel
def _energy(values: ndarray) -> float:
    total = 0.0
    for value in values:
        total += np.float64(value) ** 2
    return total
