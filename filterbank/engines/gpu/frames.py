"""The ``triton`` engine's cochleagram: design, cascade and fallback, with every decision taken on the device."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..framing import Framing
from . import cascade, design, misfits
from .launch import launch

_CHUNK, _LANES, _BLOCK = design.CHUNK.value, cascade.LANES.value, cascade.BLOCK.value
WARPS = 2112  # Stretches to aim for: four for each scheduler of a large GPU.
MIN_STRETCH = 512  # samples
MAX_STRETCH = 8192  # in backward, where the scratch grows with it
MAX_OPEN = 8


def suits(framing: Framing) -> bool:
    """Do the frames that are open at once fit in registers?"""
    return _open(framing) <= MAX_OPEN


def _open(framing: Framing) -> int:
    return triton.cdiv(framing.win + _CHUNK - 1, framing.hop)


@triton.jit
def hann(out: tl.tensor, win: tl.tensor) -> None:
    """The window, with a chunk of zeros at each end."""
    n = tl.program_id(0) * 256 + tl.arange(0, 256) - design.CHUNK
    sine = tl.sin(n.to(tl.float64) * 3.141592653589793 / win)
    value = tl.where(win == 1, 1.0, 2 * sine * sine / win)
    tl.store(out + design.CHUNK + n, tl.where((n >= 0) & (n < win), value, 0.0), n < win + design.CHUNK)


def _prepare(x: Tensor, table: Tensor, framing: Framing) -> tuple[Tensor, Tensor, Tensor]:
    filters = table.size(1)
    coefficients, taps = x.new_empty(design.ROWS.value, filters), x.new_empty(filters, 6, framing.size)
    window = x.new_empty(framing.win + 2 * _CHUNK)
    launch(hann, triton.cdiv(len(window), 256), window, framing.win)
    launch(design.design, filters, coefficients, taps, table, filters, framing.size, framing.win, num_warps=8)
    return coefficients, taps, window


def _direct(
    out: Tensor, other: Tensor, x: Tensor, prepared: tuple[Tensor, ...], framing: Framing, **flags: int
) -> None:
    coefficients, taps, window = prepared
    workers = min(len(x) * triton.cdiv(framing.count, misfits.FRAMES.value), 256)
    sizes = len(x), len(taps), framing.size, x.size(1), *framing[1:]
    launch(
        misfits.direct, workers * len(taps), out, other, x, taps, coefficients, window, *sizes, **flags, num_stages=1
    )


def energy(x: Tensor, table: Tensor, framing: Framing, by_order: bool, by_shape: bool) -> tuple[Tensor, Tensor]:
    x, table, filters = x.contiguous(), table.contiguous(), table.size(1)
    prepared = coefficients, _, window = _prepare(x, table, framing)
    out = x.new_empty(len(x), filters, framing.count)
    slopes = x.new_empty(by_order + 2 * by_shape, *out.shape)
    rows, flags = len(x) * triton.cdiv(filters, _LANES), {"BY_ORDER": int(by_order), "BY_SHAPE": int(by_shape)}
    stretch = max(triton.cdiv(framing.count, max(WARPS // rows, 1)), triton.cdiv(MIN_STRETCH, framing.hop))
    other = slopes if len(slopes) else out
    launch(
        cascade.energy, rows * triton.cdiv(framing.count, stretch), out, other, x, table, coefficients, window,
        len(x), filters, x.size(1), *framing[1:], stretch, OPEN=_open(framing), **flags, num_warps=1, num_stages=1,
    )  # fmt: skip
    _direct(out, other, x, prepared, framing, **flags, ADJOINT=False)
    return out, slopes


def input_gradient(grad: Tensor, x: Tensor, table: Tensor, framing: Framing, slopes: bool) -> Tensor:
    grad, x, table, filters = grad.contiguous(), x.contiguous(), table.contiguous(), table.size(1)
    prepared = coefficients, _, window = _prepare(x, table, framing)
    out = x.new_zeros(triton.cdiv(filters, _LANES), *x.shape)
    rows = len(out) * len(x)
    stretch = min(max(triton.cdiv(x.size(1), max(WARPS // 2 // rows, 1)), MIN_STRETCH), MAX_STRETCH)
    stretch = triton.cdiv(stretch, _BLOCK) * _BLOCK
    tasks = rows * triton.cdiv(x.size(1), stretch)
    room = (2 * _BLOCK + 2 * design.MOST.value * triton.cdiv(stretch + framing.size, _BLOCK)) * _LANES
    scratch = x.new_empty(min(tasks, WARPS // 2, max(2**26 // room, 1)), room)
    launch(
        cascade.input_gradient, len(scratch), out, grad, x, table, coefficients, window, scratch, room,
        len(x), filters, x.size(1), *framing[1:], stretch, tasks, OPEN=_open(framing), num_warps=1, num_stages=1,
    )  # fmt: skip
    _direct(out, grad, x, prepared, framing, BY_ORDER=0, BY_SHAPE=0, ADJOINT=True)
    return torch.sum(out, 0)
