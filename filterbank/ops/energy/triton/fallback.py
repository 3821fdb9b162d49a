"""Frames by direct convolution, for the filters that no cascade fits, and for the items flagged in ``exact``."""

import triton
import triton.language as tl

from ....backends.triton import SIZES
from ...convolve.triton_toeplitz import WIDTH, band, filter_rows, narrow, reach, wide
from .design import CHUNK, MEMORY, SECTIONS

FRAMES = tl.constexpr(64)


@triton.jit
def _bands(
    signal: tl.tensor, length: tl.tensor, origin: tl.tensor, rows: tl.tensor, taps: tl.tensor, size: tl.tensor,
    end: tl.tensor,
) -> tl.tuple:  # fmt: skip
    zero = tl.zeros((FRAMES, WIDTH), tl.float32)
    real = filter_rows(zero, signal, length, origin, rows, taps, end, False, 32)
    return real, filter_rows(zero, signal, length, origin, rows, taps + size, end, False, 32)


@triton.jit(do_not_specialize=[*SIZES, "size", "step"])
def direct(
    out: tl.tensor, other: tl.tensor, x: tl.tensor, taps: tl.tensor, coefficients: tl.tensor, window: tl.tensor,
    items: tl.tensor, filters: tl.tensor, size: tl.tensor, length: tl.tensor, hop: tl.tensor, win: tl.tensor,
    end: tl.tensor, count: tl.tensor, BY_ORDER: tl.constexpr, BY_SHAPE: tl.constexpr, ADJOINT: tl.constexpr,
    lags: tl.tensor, exact: tl.tensor, step: tl.tensor,
) -> None:  # fmt: skip
    """Write energies to ``out`` and slopes to ``other``; or, if ``ADJOINT``, add to ``out`` the input's share of the
    gradient ``other``. A tile's rows are frames, and its columns a piece of the window."""
    c, worker = tl.program_id(0) % filters, (tl.program_id(0) // filters).to(tl.int64)
    unfitted, own = tl.load(coefficients + filters * SECTIONS + c) == 0, taps + c * 6 * size
    tiles, plane = tl.cdiv(wide(count), FRAMES), wide(items) * filters * count
    first_end = wide(end) - tl.load(lags + c)
    i, j = tl.arange(0, FRAMES), tl.arange(0, WIDTH)
    for task in range(worker, items * tiles, tl.num_programs(0) // filters):
        item, low = task // tiles, task % tiles * FRAMES
        whole = tl.load(exact + item * step) != 0
        if unfitted | whole:
            memory = tl.where(whole, size, tl.load(coefficients + filters * MEMORY + c).to(tl.int32))
            signal, at, real_frame = x + item * length, (item * filters + c) * count + low + i, low + i < count
            zero = tl.zeros((FRAMES,), tl.float32)
            power, by_order, by_decay, by_omega = zero, zero, zero, zero
            for piece in range(0, win, WIDTH):
                origin = first_end + low * hop - win + piece
                w = tl.load(window + CHUNK + piece + j, piece + j < win, 0.0)[None, :]
                a, b = _bands(signal, length, origin, i * hop, own, size, memory)
                power += tl.sum(w * (a * a + b * b), 1)
                if BY_ORDER:
                    p, q = _bands(signal, length, origin, i * hop, own + 2 * size, size, memory)
                    by_order += 2 * tl.sum(w * (a * p + b * q), 1)
                if BY_SHAPE:
                    p, q = _bands(signal, length, origin, i * hop, own + 4 * size, size, memory)
                    by_decay += 2 * tl.sum(w * (a * p + b * q), 1)
                    by_omega += 2 * tl.sum(w * (a * q - b * p), 1)
                if ADJOINT:
                    g = 2 * w * tl.load(other + at, real_frame, 0.0)[:, None]
                    for back in range(0, reach(memory) + WIDTH, WIDTH):
                        apart, places = j[:, None] - j[None, :] + back, i[:, None] * hop + j[None, :] - back
                        part = tl.dot(g * a, band(own, memory, apart), input_precision="tf32x3")
                        part = tl.dot(g * b, band(own + size, memory, apart), part, input_precision="tf32x3")
                        inside = (places >= narrow(-origin)) & (places < narrow(length - origin)) & real_frame[:, None]
                        tl.atomic_add(out + item * length + origin + places, part, inside, sem="relaxed")
            if not ADJOINT:
                tl.store(out + at, power, real_frame)
            if BY_ORDER:
                tl.store(other + at, by_order, real_frame)
            if BY_SHAPE:
                tl.store(other + BY_ORDER * plane + at, by_decay, real_frame)
                tl.store(other + (BY_ORDER + 1) * plane + at, by_omega, real_frame)
