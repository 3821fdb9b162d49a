"""Filtering by an open recipe, whose length a compiled graph does not know. Taps are made inside the operation.

So a graph stays right, and is not built again, however long the filters grow. Each use runs what an eager call would.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backends import modes
from ..backends.operations import differentiable, gradient_like, operation
from ..core.events import Events
from ..core.filters import Recipe, pack, unpack
from . import convolve, equalize, scatter, stft, strided, taps
from .convolve import Span


class _Use(NamedTuple):
    """What is done with the taps.

    ``kind`` is "down" to bands, "up" from them, "events", an equalizer's "bands", or the "weights" of an STFT's bins.
    """

    kind: str
    engine: str
    length: int  # of the output; or the equalizer's delay, or the size of the STFT
    stride: int = 1
    summed: bool = False
    analytic: bool = False


def _use(kind: str, engine: str, numbers: list[int]) -> _Use:
    """From the arguments of an operation, which takes no record."""
    return _Use(kind, engine, numbers[0], numbers[1], bool(numbers[2]), bool(numbers[3]))


def analyse(x: Tensor, recipe: Recipe, analytic: bool, stride: int, engine: str) -> Tensor:
    """``(B, T)`` audio to ``(B, C, ceil(T / stride))`` causal bands."""
    return _apply(x, [], recipe, _Use("down", engine, x.size(1), stride, False, analytic))


def synthesise(y: Tensor, recipe: Recipe, span: Span, stride: int, engine: str) -> Tensor:
    """``(B, C, M)`` input to ``(B, 1 or C, length)``. A stride needs the sum."""
    return _apply(y, [], recipe, _Use("up", engine, span.length, stride, span.summed, False))


def render(events: Events, recipe: Recipe, length: int, engine: str) -> Tensor:
    """As :func:`.scatter.render`."""
    return _apply(events.amplitude, [events.time, events.channel], recipe, _Use("events", engine, length))


def bands(recipe: Recipe, delay: int) -> Tensor:
    """As :func:`.equalize.bands`, in the type of the filters."""
    return _apply(recipe.filters.order.new_empty(0), [], recipe, _Use("bands", "auto", delay))


def weights(recipe: Recipe, n_fft: int, dtype: torch.dtype) -> Tensor:
    """As :func:`.stft.weights`."""
    return _apply(
        recipe.filters.order.new_empty(0, dtype=dtype), [], recipe, _Use("weights", "auto", n_fft, 1, False, True)
    )


def _apply(x: Tensor, places: list[Tensor], recipe: Recipe, use: _Use) -> Tensor:
    packed = pack(taps.normalised(recipe, use.engine).filters)
    return filtered(
        x,
        packed,
        recipe.found,
        places,
        use.kind,
        use.engine,
        [use.length, use.stride, int(use.summed), int(use.analytic)],
    )


def _taps(x: Tensor, packed: Tensor, size: Tensor, use: _Use) -> Tensor:
    return taps.taps(Recipe(unpack(packed), int(size), "none", []), x.dtype, use.analytic, use.engine)


def _run(x: Tensor, filters: Tensor, places: list[Tensor], use: _Use) -> Tensor:
    if use.kind == "bands":
        return equalize.bands(filters, use.length)
    if use.kind == "weights":
        return stft.weights(taps.reference.folded(torch.stack([filters.real, filters.imag]), use.length))
    if use.kind == "events":
        return scatter.render(Events(places[0], places[1], x), filters, use.length, use.engine)
    if use.stride == 1:
        rows = x[:, None] if use.kind == "down" else x
        return convolve.convolve(rows, filters, Span(0, use.length, use.summed), use.engine)
    if use.kind == "down":
        return strided.analyse(x, filters, 0, 0, use.stride, use.engine)
    return strided.synthesise(x, filters, 0, use.length, use.stride, use.engine)[:, None]


def _gradients(grad: Tensor, x: Tensor, filters: Tensor, places: list[Tensor], use: _Use, wanted: list[bool]) -> Any:
    """Those of the input and of the taps."""
    if not grad.numel() or not (x.numel() or use.kind in ("bands", "weights")):
        return torch.zeros_like(x), torch.zeros_like(filters)
    if use.kind in ("down", "up") and use.stride > 1:
        return strided.gradients(grad, x, filters, use.stride, use.kind == "up", wanted)
    if use.kind in ("down", "up"):
        rows = x[:, None] if use.kind == "down" else x
        backend = convolve.op.DISPATCH.supporting(use.engine, rows, filters, Span(0, use.length, use.summed))
        return convolve.op.convolve_backward(grad, rows, filters, 0, *wanted, backend)
    if use.kind == "events" and (backend := scatter.op.DISPATCH.supporting("auto", filters)) != "reference":
        return scatter.op.scatter_backward(grad, [*places, x], filters, *wanted, backend)
    return modes.pulled_back(lambda given, own: _run(given, own, places, use), [x, filters], grad)[1:]


def _blank(x: Tensor, packed: Tensor, size: Tensor, places: list[Tensor], *fields: Any) -> Tensor:
    use, count = _use(*fields), packed.size(1)
    if use.kind == "bands":
        return x.new_empty(count, 2 * use.length + 1)
    if use.kind == "weights":
        return x.new_empty(count, use.length // 2 + 1)
    if use.kind == "events":
        return x.new_empty(x.size(0), use.length)
    if use.kind == "up":
        return x.new_empty(x.size(0), 1 if use.summed else count, use.length)
    dtype = x.dtype.to_complex() if use.analytic else x.dtype
    return x.new_empty(x.size(0), count, (use.length + use.stride - 1) // use.stride, dtype=dtype)


@operation("filtered", _blank)
def filtered(
    x: Tensor, packed: Tensor, size: Tensor, places: list[Tensor], kind: str, engine: str, numbers: list[int]
) -> Tensor:
    use = _use(kind, engine, numbers)
    with torch.no_grad(), modes.full_precision(x):
        out = _run(x, _taps(x, packed, size, use), places, use)
    return out if out.is_contiguous() and not out.storage_offset() else out.clone(memory_format=torch.contiguous_format)


@operation("filtered_backward", lambda _, wanted, *call: tuple(map(gradient_like, call, wanted)))
def filtered_backward(
    grad: Tensor,
    wanted: list[bool],
    x: Tensor,
    packed: Tensor,
    size: Tensor,
    places: list[Tensor],
    kind: str,
    engine: str,
    numbers: list[int],
) -> tuple[Tensor, Tensor]:
    use = _use(kind, engine, numbers)
    with torch.no_grad(), modes.full_precision(x):
        of_x, of_taps = _gradients(grad, x, _taps(x, packed, size, use), places, use, wanted)
        of_filters = taps.gradients(of_taps, packed, engine) if wanted[1] else packed.new_empty(0)
    return of_x.reshape(x.shape).contiguous() if wanted[0] else x.new_empty(0), of_filters.contiguous()


def _plain(x: Tensor, packed: Tensor, size: Tensor, places: list[Tensor], *fields: Any) -> Tensor:
    return _run(x, _taps(x, packed, size, use := _use(*fields)), places, use)


differentiable(filtered, (0, 1), _plain, filtered_backward)
