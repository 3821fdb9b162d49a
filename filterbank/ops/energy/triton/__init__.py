"""The recursion on a GPU: design, cascade and fallback, with every decision taken on the device.

The kernels' ``table`` is packed :class:`Filters`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ....backends import cache, modes
from ....backends.triton import agree, launch, sample, sample_filters
from ....core.filters import Recipe
from .. import fft
from ..framing import Framing, Slopes, steep
from ..sections import CLOSE, LOUD, Accuracy
from . import adjoint, cascade, design, fallback

_CHUNK, _LANES, _SPAN = design.CHUNK.value, cascade.LANES.value, adjoint.SPAN.value
WARPS = 2112  # Stretches to aim for: four for each scheduler of a large GPU.
MIN_STRETCH = 512  # samples
MAX_OPEN = 8


class Lagging(NamedTuple):
    """A framing's lags, as :mod:`.cascade` takes them. What all the filters share is taken off ``end``."""

    end: int
    lags: tuple[int, ...]
    extra: int
    slack: int


def _lagging(framing: Framing) -> Lagging:
    least = min(framing.lags) if framing.lags else 0
    lags = tuple([lag - least for lag in framing.lags] or [0])
    return Lagging(framing.end - least, lags, max(lags) // framing.hop, max([lag % framing.hop for lag in lags]))


def _lag_table(lags: tuple[int, ...], hop: int, filters: int) -> np.ndarray:
    """Rows of each filter's lag, the frames that it skips, and its window's offset."""
    own = np.broadcast_to(lags, filters)
    frames, rest = np.divmod(own, hop)
    return np.stack([own, frames.max() - frames, rest.max() - rest])


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    """The frames that are open at once must fit in registers. The fallback's gradient is summed in no fixed order."""
    if modes.wants_grad(x) and torch.are_deterministic_algorithms_enabled():
        return False
    return x.dtype == torch.float32 and recipe.filters.chirp is None and _open(framing) <= MAX_OPEN


def variant(x: Tensor, recipe: Recipe, framing: Framing) -> tuple[int, bool, bool, bool, bool]:
    """What decides which compiled kernels a call runs: the open frames, any lags, and the fields of its slopes."""
    slopes = Slopes.wanted(x, recipe.filters) if torch.is_grad_enabled() else Slopes()
    return _open(framing), max(_lagging(framing).lags) > 0, slopes.order, slopes.shape, slopes.audio


def _open(framing: Framing) -> int:
    return -(-(framing.win + _lagging(framing).slack + _CHUNK - 1) // framing.hop)


@triton.jit
def hann(out: tl.tensor, win: tl.tensor) -> None:
    """The window, with a chunk of zeros at each end."""
    n = tl.program_id(0) * 256 + tl.arange(0, 256) - design.CHUNK
    sine = tl.sin(n.to(tl.float64) * 3.141592653589793 / win)
    value = tl.where(win == 1, 1.0, 2 * sine * sine / win)
    tl.store(out + design.CHUNK + n, tl.where((n >= 0) & (n < win), value, 0.0), n < win + design.CHUNK)


class Prepared(NamedTuple):
    coefficients: Tensor
    taps: Tensor  # filled in only where direct convolution may need them
    window: Tensor
    exact: Tensor  # for each item, whether it is too steep for a cascade


def prepare(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE) -> Prepared:
    count, size, win = packed.size(1), framing.size, framing.win
    coefficients, taps = x.new_empty(design.ROWS.value, count), x.new_empty(count, 6, size)
    window = x.new_empty(win + 2 * _CHUNK)
    launch(hann, triton.cdiv(len(window), 256), out=window, win=win)
    sizes = {"filters": count, "size": size, "win": win, **design.settings(accuracy)}
    always = int(slopes.audio)
    launch(design.design, count, out=coefficients, taps=taps, table=packed, always=always, **sizes, num_warps=8)
    exact = steep(x, LOUD).float() if slopes.audio else window[:1].expand(len(x))  # The window starts with a zero.
    return Prepared(coefficients, taps, window, exact)


def _shared(x: Tensor, prepared: Prepared, framing: Framing) -> dict[str, Any]:
    """The arguments that the cascades and the fallback all take."""
    tensors = {"x": x, "coefficients": prepared.coefficients, "window": prepared.window}
    sizes = {"items": len(x), "filters": len(prepared.taps), "length": x.size(1)}
    lagging = _lagging(framing)
    frames = {"hop": framing.hop, "win": framing.win, "end": lagging.end, "count": framing.count}
    table = cache.constant(x, _lag_table, lagging.lags, framing.hop, len(prepared.taps), dtype=torch.int32)
    flags = {"exact": prepared.exact, "step": prepared.exact.stride(0)}
    return {**tensors, **sizes, **frames, **flags, "lags": table, "num_stages": 1}


def _of_cascades(framing: Framing, accuracy: Accuracy) -> dict[str, Any]:
    """Those that both of the cascades' kernels take."""
    _, lags, extra, slack = _lagging(framing)
    return {
        "extra": extra,
        "slack": slack,
        "LAGGED": max(lags) > 0,
        "OPEN": _open(framing),
        "FEW": accuracy.few,
        "num_warps": 1,
    }


def _fall_back(x: Tensor, prepared: Prepared, framing: Framing, **arguments: Any) -> None:
    programs = min(len(x) * triton.cdiv(framing.count, fallback.FRAMES.value), 256) * len(prepared.taps)
    arguments |= {"taps": prepared.taps, "size": framing.size}
    launch(fallback.direct, programs, **_shared(x, prepared, framing), **arguments)


def energy(
    x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> tuple[Tensor, Tensor]:
    x, packed, count = x.contiguous(), packed.contiguous(), packed.size(1)
    prepared, out = prepare(x, packed, framing, slopes, accuracy), x.new_empty(len(x), count, framing.count)
    planes = x.new_empty(slopes.planes(packed), *out.shape)
    rows, flags = len(x) * triton.cdiv(count, _LANES), {"BY_ORDER": int(slopes.order), "BY_SHAPE": int(slopes.shape)}
    own = _of_cascades(framing, accuracy)
    frames = framing.count + own["extra"]
    stretch = max(triton.cdiv(frames, max(WARPS // rows, 1)), triton.cdiv(MIN_STRETCH, framing.hop))
    other = planes if len(planes) else out
    own |= {"out": out, "slopes": other, "table": packed, "stretch": stretch}
    launch(cascade.energy, rows * triton.cdiv(frames, stretch), **_shared(x, prepared, framing), **own, **flags)
    _fall_back(x, prepared, framing, out=out, other=other, **flags, ADJOINT=False)
    return out, planes


def input_gradient(
    grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> Tensor:
    grad, x, packed = grad.contiguous(), x.contiguous(), packed.contiguous()
    prepared = prepare(x, packed, framing, slopes, accuracy)
    out, shared = x.new_zeros(triton.cdiv(packed.size(1), _LANES), *x.shape), _shared(x, prepared, framing)
    heard = min(shared["end"] + (framing.count - 1) * framing.hop, x.size(1) + framing.size)
    rows, spans = len(out) * len(x), triton.cdiv(max(heard, 1), _SPAN)
    stretch = max(triton.cdiv(spans, max(WARPS // 2 // rows, 1)), triton.cdiv(MIN_STRETCH, _SPAN))
    tasks, kept = rows * triton.cdiv(spans, stretch), x.new_empty(rows, spans, adjoint.STATE.value)
    sizes = {"spans": spans, "stretch": stretch}
    some = {name: shared[name] for name in ("x", "coefficients", "items", "filters", "length", "num_stages")}
    launch(adjoint.states, tasks, out=kept, **some, **sizes, FEW=accuracy.few, num_warps=1)
    scratch = x.new_empty(min(tasks, WARPS // 2), adjoint.ROOM)
    tensors = {"out": out, "grad": grad, "table": packed, "kept": kept, "scratch": scratch}
    own = {"tasks": tasks, "ROOM": adjoint.ROOM, **_of_cascades(framing, accuracy)}
    launch(adjoint.input_gradient, len(scratch), **shared, **tensors, **sizes, **own)
    _fall_back(x, prepared, framing, out=out, other=grad, BY_ORDER=0, BY_SHAPE=0, ADJOINT=True)
    return torch.sum(out, 0)


def check(
    device: torch.device, opened: int = 3, lagged: bool = False, *wanted: bool, accuracy: Accuracy = CLOSE
) -> None:
    """Raise unless a :func:`variant` agrees with the reference on this device, for one cascade and one fallback."""
    x, packed, grad, slopes = sample(1, 96), sample_filters(4.0, 0.05), sample(1, 2, 3), Slopes(*wanted)
    framing = Framing(64, 32, 32 * opened - _CHUNK - 3 * lagged, 32, 3, [0, 35] * lagged)
    there, exact = (x.to(device), packed.to(device), framing, slopes, accuracy), (x.double(), packed, framing, slopes)
    pairs = list(zip(energy(*there), fft.energy(*exact), strict=True))[: 1 + (slopes.order or slopes.shape)]
    if slopes.audio:
        pairs.append((input_gradient(grad.to(device), *there), fft.input_gradient(grad.double(), *exact)))
    agree([got for got, _ in pairs], [want for _, want in pairs], 2.5 * accuracy.fit.tolerance)
