"""Convolution as a matrix product, for tensor cores.

Each row of the left matrix is a stretch of the signal, and the right matrix is the taps laid out along diagonals, so
each row of the product is ``WIDTH`` consecutive outputs. Products are split three ways into TF32, which keeps float32
accuracy.
"""

import triton
import triton.language as tl

WIDTH = tl.constexpr(64)


@triton.jit
def wide(value: tl.tensor) -> tl.tensor:
    """An integer as 64-bit, whether it came as 32-bit or, being 1, was made a constant."""
    return tl.zeros((), tl.int64) + value


@triton.jit
def narrow(value: tl.tensor) -> tl.tensor:
    """A 64-bit bound as a 32-bit one that compares alike with any position in a tile."""
    return tl.minimum(tl.maximum(value, -(2**30)), 2**30).to(tl.int32)


@triton.jit
def read(signal: tl.tensor, length: tl.tensor, origin: tl.tensor, places: tl.tensor) -> tl.tensor:
    """``signal[origin + places]``, with zeros outside ``0 .. length``."""
    return tl.load(signal + origin + places, (places >= narrow(-origin)) & (places < narrow(length - origin)), 0.0)


@triton.jit
def band(taps: tl.tensor, end: tl.tensor, lags: tl.tensor) -> tl.tensor:
    return tl.load(taps + lags, (lags >= 0) & (lags < end), 0.0)


@triton.jit
def reach(end: tl.tensor) -> tl.tensor:
    """How far back ``end`` taps look, in whole tiles."""
    return (end + WIDTH - 2) // WIDTH * WIDTH


@triton.jit
def filter_rows(
    total: tl.tensor, signal: tl.tensor, length: tl.tensor, origin: tl.tensor, rows: tl.tensor, taps: tl.tensor,
    end: tl.tensor, ADJOINT: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Add ``sum_k taps[k] * signal[origin + rows[i] + j - k]`` to ``total[i, j]``; ``+ k`` if ``ADJOINT``."""
    inner, j = tl.arange(0, DEPTH), tl.arange(0, WIDTH)
    back = reach(end)
    for first in range(0, back + WIDTH, DEPTH):
        m = first + inner if ADJOINT else first - back + inner
        left = read(signal, length, origin, rows[:, None] + m[None, :])
        right = band(taps, end, m[:, None] - j[None, :] if ADJOINT else j[None, :] - m[:, None])
        total = tl.dot(left, right, total, input_precision="tf32x3")
    return total
