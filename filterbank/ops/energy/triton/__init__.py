"""The recursion on a GPU: design, cascade and fallback, with every decision taken on the device.

The kernels' ``table`` is packed :class:`Filters`.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ....backends.triton import agree, launch, sample, sample_filters
from ....core.filters import Recipe
from .. import fft
from ..framing import Framing, Slopes, steep
from ..sections import CLOSE, LOUD, Accuracy
from . import cascade, design, fallback

_CHUNK, _LANES, _BLOCK = design.CHUNK.value, cascade.LANES.value, cascade.BLOCK.value
WARPS = 2112  # Stretches to aim for: four for each scheduler of a large GPU.
MIN_STRETCH = 512  # samples
MAX_STRETCH = 8192  # in backward, where the scratch grows with it
MAX_OPEN = 8


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    """The frames that are open at once must fit in registers."""
    return x.dtype == torch.float32 and recipe.filters.chirp is None and _open(framing) <= MAX_OPEN


def _open(framing: Framing) -> int:
    return -(-(framing.win + _CHUNK - 1) // framing.hop)


@triton.jit
def hann(out: tl.tensor, win: tl.tensor) -> None:
    """The window, with a chunk of zeros at each end."""
    n = tl.program_id(0) * 256 + tl.arange(0, 256) - design.CHUNK
    sine = tl.sin(n.to(tl.float64) * 3.141592653589793 / win)
    value = tl.where(win == 1, 1.0, 2 * sine * sine / win)
    tl.store(out + design.CHUNK + n, tl.where((n >= 0) & (n < win), value, 0.0), n < win + design.CHUNK)


class Prepared(NamedTuple):
    coefficients: Tensor
    taps: Tensor  # filled in only for the filters that no cascade fits
    window: Tensor


def prepare(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE) -> Prepared:
    count, size, win = packed.size(1), framing.size, framing.win
    coefficients, taps = x.new_empty(design.ROWS.value, count), x.new_empty(count, 6, size)
    window = x.new_empty(win + 2 * _CHUNK)
    launch(hann, triton.cdiv(len(window), 256), out=window, win=win)
    sizes = {"filters": count, "size": size, "win": win, **design.settings(accuracy)}
    exact = steep(x, LOUD).float() if slopes.audio else window  # The window starts with a zero.
    launch(design.design, count, out=coefficients, taps=taps, table=packed, exact=exact, **sizes, num_warps=8)
    return Prepared(coefficients, taps, window)


def _shared(x: Tensor, prepared: Prepared, framing: Framing) -> dict[str, Any]:
    """The arguments that the cascades and the fallback all take."""
    tensors = {"x": x, "coefficients": prepared.coefficients, "window": prepared.window}
    sizes = {"items": len(x), "filters": len(prepared.taps), "length": x.size(1)}
    frames = {"hop": framing.hop, "win": framing.win, "end": framing.end, "count": framing.count}
    return {**tensors, **sizes, **frames, "num_stages": 1}


def _fall_back(x: Tensor, prepared: Prepared, framing: Framing, **arguments: Any) -> None:
    programs = min(len(x) * triton.cdiv(framing.count, fallback.FRAMES.value), 256) * len(prepared.taps)
    arguments |= {"taps": prepared.taps, "size": framing.size}
    launch(fallback.direct, programs, **_shared(x, prepared, framing), **arguments)


def energy(
    x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> tuple[Tensor, Tensor]:
    if framing.lags:
        outs, stacks = zip(
            *(energy(x, packed[:, c], own, slopes, accuracy) for c, own in framing.split(packed.size(1))), strict=True
        )
        return torch.cat(outs, 1), torch.cat(stacks, 2)
    x, packed, count = x.contiguous(), packed.contiguous(), packed.size(1)
    prepared, out = prepare(x, packed, framing, slopes, accuracy), x.new_empty(len(x), count, framing.count)
    planes = x.new_empty(slopes.planes(packed), *out.shape)
    rows, flags = len(x) * triton.cdiv(count, _LANES), {"BY_ORDER": int(slopes.order), "BY_SHAPE": int(slopes.shape)}
    stretch = max(triton.cdiv(framing.count, max(WARPS // rows, 1)), triton.cdiv(MIN_STRETCH, framing.hop))
    other = planes if len(planes) else out
    own = {"out": out, "slopes": other, "table": packed, "stretch": stretch, "OPEN": _open(framing), "num_warps": 1}
    own["FEW"] = accuracy.few
    launch(cascade.energy, rows * triton.cdiv(framing.count, stretch), **_shared(x, prepared, framing), **own, **flags)
    _fall_back(x, prepared, framing, out=out, other=other, **flags, ADJOINT=False)
    return out, planes


def input_gradient(
    grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> Tensor:
    if framing.lags:
        parts = [
            input_gradient(grad[:, c], x, packed[:, c], own, slopes, accuracy)
            for c, own in framing.split(packed.size(1))
        ]
        return torch.stack(parts).sum(0)
    grad, x, packed = grad.contiguous(), x.contiguous(), packed.contiguous()
    prepared, out = (
        prepare(x, packed, framing, slopes, accuracy),
        x.new_zeros(triton.cdiv(packed.size(1), _LANES), *x.shape),
    )
    rows = len(out) * len(x)
    stretch = min(max(triton.cdiv(x.size(1), max(WARPS // 2 // rows, 1)), MIN_STRETCH), MAX_STRETCH)
    stretch = triton.cdiv(stretch, _BLOCK) * _BLOCK
    tasks = rows * triton.cdiv(x.size(1), stretch)
    room = (2 * _BLOCK + 2 * design.MOST.value * triton.cdiv(stretch + framing.size, _BLOCK)) * _LANES
    scratch = x.new_empty(min(tasks, WARPS // 2, max(2**26 // room, 1)), room)
    tensors = {"out": out, "grad": grad, "table": packed, "scratch": scratch}
    own = {
        "room": room,
        "stretch": stretch,
        "tasks": tasks,
        "FEW": accuracy.few,
        "OPEN": _open(framing),
        "num_warps": 1,
    }
    launch(cascade.input_gradient, len(scratch), **_shared(x, prepared, framing), **tensors, **own)
    _fall_back(x, prepared, framing, out=out, other=grad, BY_ORDER=0, BY_SHAPE=0, ADJOINT=True)
    return torch.sum(out, 0)


def check(device: torch.device, accuracy: Accuracy = CLOSE) -> None:
    """Raise unless the kernels agree with the reference on this device, for one cascade and one fallback."""
    x, packed, grad = sample(1, 72), sample_filters(4.0, 0.05), sample(1, 2, 3)
    framing, slopes = Framing(64, 24, 50, 24, 3, []), Slopes(True, True)  # As many open frames as the default has.
    there = x.to(device), packed.to(device), framing, slopes, accuracy
    found = *energy(*there), input_gradient(grad.to(device), *there)
    exact = x.double(), packed, framing, slopes
    agree(found, [*fft.energy(*exact), fft.input_gradient(grad.double(), *exact)], 2.5 * accuracy.fit.tolerance)
