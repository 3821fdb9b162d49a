"""The hair cell's scan and its transpose. The arithmetic is float64, which a low cutoff needs."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.runtime import array, empty, helper, kernel, run, shares
from ...backends.cpu.simd import FLUSH, pointer, set_flush

_ROWS = 16  # filtered side by side, since each sample of one row has to wait for the last
_BLOCK = 128  # samples of those rows that go through all sections while they are in cache


@helper
def _filter(block: ndarray, count: int, sections: ndarray, states: ndarray) -> None:
    """In place, in transposed direct form II."""
    for k in range(len(sections)):
        b0, b1, b2, a1, a2 = sections[k, 0], sections[k, 1], sections[k, 2], sections[k, 3], sections[k, 4]
        state = pointer(states, 2 * _ROWS * k)
        for t in range(count):
            now = pointer(block, _ROWS * t)
            for row in range(_ROWS):
                x, newer, older = now[row], state[row], state[_ROWS + row]
                y = b0 * x + newer
                now[row], state[row], state[_ROWS + row] = y, b1 * x - a1 * y + older, b2 * x - a2 * y


@kernel
def _forward(out: ndarray, x: ndarray, gate: ndarray, sections: ndarray, first: int, stride: int) -> None:
    length, flush = x.shape[1], set_flush(FLUSH)
    for top in range(0, len(x), _ROWS):
        block, states = np.zeros(_BLOCK * _ROWS), np.zeros(2 * _ROWS * len(sections))
        rows, done = min(_ROWS, len(x) - top), 0
        for start in range(0, length, _BLOCK):
            count, lanes = min(_BLOCK, length - start), pointer(block, 0)
            for row in range(rows):
                values, signs = pointer(x, (top + row) * length + start), pointer(gate, (top + row) * length + start)
                for t in range(count):
                    value = values[t]
                    lanes[t * _ROWS + row] = 0.0 if signs[t] <= 0 else value
            _filter(block, count, sections, states)
            due = first + done * stride - start
            kept = max((count - due + stride - 1) // stride, 0)
            for row in range(rows):
                target = pointer(out, (top + row) * out.shape[1] + done)
                for n in range(kept):
                    target[n] = lanes[(due + n * stride) * _ROWS + row]
            done += kept
        block[0] = 0  # Numba frees an array after its last use, and does not count the pointers into it.
    set_flush(flush)


@kernel
def _backward(out: ndarray, grad: ndarray, gate: ndarray, sections: ndarray, first: int, stride: int) -> None:
    """The same filter, backwards in time."""
    length, flush = gate.shape[1], set_flush(FLUSH)
    for top in range(0, len(gate), _ROWS):
        block, states = np.empty(_BLOCK * _ROWS), np.zeros(2 * _ROWS * len(sections))
        rows, left = min(_ROWS, len(gate) - top), grad.shape[1] - 1
        for last in range(length - 1, -1, -_BLOCK):
            block[:] = 0
            count, lanes = min(_BLOCK, last + 1), pointer(block, 0)
            while left >= 0 and first + left * stride > last - count:
                for row in range(rows):
                    lanes[(last - first - left * stride) * _ROWS + row] = grad[top + row, left]
                left -= 1
            _filter(block, count, sections, states)
            for row in range(rows):
                target, signs = pointer(out, (top + row) * length + last), pointer(gate, (top + row) * length + last)
                for t in range(count):
                    value = lanes[t * _ROWS + row]
                    target[-t] = 0.0 if signs[-t] <= 0 else value
        block[0] = 0
    set_flush(flush)


def supports(x: Tensor) -> bool:
    return x.dtype in (torch.float32, torch.float64)


def transduce(x: Tensor, gate: Tensor, sections: list[float], first: int, stride: int) -> Tensor:
    return _scan(
        _forward,
        -(-(x.size(1) - first) // stride),
        array(x),
        array(gate),
        (np.reshape(sections, (-1, 5)), first, stride),
    )


def gradient(grad: Tensor, gate: Tensor, sections: list[float], first: int, stride: int) -> Tensor:
    return _scan(_backward, gate.size(1), array(grad), array(gate), (np.reshape(sections, (-1, 5)), first, stride))


def _scan(scan: Any, length: int, source: ndarray, gate: ndarray, settings: tuple[Any, ...]) -> Tensor:
    out = empty((len(gate), length), gate.dtype)
    run(lambda rows: scan(out[rows], source[rows], gate[rows], *settings), shares(len(gate)))
    return torch.from_numpy(out)
