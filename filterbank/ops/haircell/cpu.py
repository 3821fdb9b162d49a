"""The hair cell's scan and its transpose. The arithmetic is float64, which a low cutoff needs."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.runtime import array, empty, helper, kernel, run, shares
from ...backends.cpu.simd import FLUSH, pointer, set_flush

_BLOCK = 2048  # samples that go through all sections while they are in cache


@helper
def _filter(block: Any, count: int, sections: ndarray, states: ndarray) -> None:
    """In place, in direct form I."""
    for k in range(len(sections)):
        b0, b1, b2, a1, a2 = sections[k, 0], sections[k, 1], sections[k, 2], sections[k, 3], sections[k, 4]
        x1, x2, y1, y2 = states[k, 0], states[k, 1], states[k, 2], states[k, 3]
        for t in range(count):
            x0 = block[t]
            block[t] = y0 = (b0 * x0 + b1 * x1 + b2 * x2 - a2 * y2) - a1 * y1
            x1, x2, y1, y2 = x0, x1, y0, y1
        states[k, 0], states[k, 1], states[k, 2], states[k, 3] = x1, x2, y1, y2


@kernel
def _forward(out: ndarray, x: ndarray, gate: ndarray, sections: ndarray, first: int, stride: int) -> None:
    block, length, flush = np.empty(_BLOCK), x.shape[1], set_flush(FLUSH)
    for row in range(len(x)):
        states, due, target, done = np.zeros((len(sections), 4)), first, pointer(out, row * out.shape[1]), 0
        for start in range(0, length, _BLOCK):
            count = min(_BLOCK, length - start)
            values, signs = pointer(x, row * length + start), pointer(gate, row * length + start)
            for t in range(count):
                block[t] = 0.0 if signs[t] <= 0 else values[t]
            _filter(pointer(block, 0), count, sections, states)
            kept = pointer(block, 0)
            while due < start + count:
                target[done] = kept[due - start]
                due, done = due + stride, done + 1
    set_flush(flush)
    block[0] = 0  # Numba frees an array after its last use, and does not count the pointers into it.


@kernel
def _backward(out: ndarray, grad: ndarray, gate: ndarray, sections: ndarray, first: int, stride: int) -> None:
    """The same filter, backwards in time."""
    block, length, flush = np.empty(_BLOCK), gate.shape[1], set_flush(FLUSH)
    for row in range(len(gate)):
        states, left = np.zeros((len(sections), 4)), grad.shape[1] - 1
        source, fed = pointer(grad, row * grad.shape[1]), pointer(block, 0)
        for last in range(length - 1, -1, -_BLOCK):
            count = min(_BLOCK, last + 1)
            for t in range(count):
                fed[t] = 0.0
            while left >= 0 and first + left * stride > last - count:
                fed[last - first - left * stride] = source[left]
                left -= 1
            _filter(fed, count, sections, states)
            target, signs = pointer(out, row * length + last), pointer(gate, row * length + last)
            for t in range(count):
                target[-t] = 0.0 if signs[-t] <= 0 else fed[t]
    set_flush(flush)
    block[0] = 0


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
