"""Float32 on a CPU: the overlap-save method of ``fft.py``, fused around our own FFT.

With real taps, two neighbouring blocks of one item ride in the real and imaginary parts of each transform. A *unit*
of work is one such pair, or one block if the taps are complex, taken through every filter.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...backends.cpu.fourier import GAP, MIN_SIZE, forward, get, inverse, plan, put
from ...backends.cpu.runtime import array, empty, helper, inline, kernel, run, shares
from ...backends.cpu.simd import LANES, aligned, pointer, times, times_conj
from .reference import Span

# How a row of samples maps onto a complex buffer.
_REAL, _PAIRED, _INTERLEAVED = np.arange(3)


@helper
def _fetch(z: Any, size: int, row: Any, length: int, begin: int, width: int, step: int, layout: int) -> None:
    """Fill a buffer with ``width`` samples from ``begin``, and zeros wherever there are none."""
    for part in range(2):
        out = pointer(z, part * (size + GAP))
        start = begin + part * step if layout == _PAIRED else begin
        first = min(max(-start, 0), width)
        last = first if layout == _REAL and part == 1 else max(min(length - start, width), first)
        for i in range(first):
            out[i] = 0
        if layout == _INTERLEAVED:
            for i in range(first, last):
                out[i] = row[2 * (start + i) + part]
        else:
            for i in range(first, last):
                out[i] = row[start + i]
        for i in range(last, size):
            out[i] = 0


@helper
def _deliver(z: Any, size: int, row: Any, length: int, begin: int, step: int, layout: int) -> None:
    """The reverse of :func:`_fetch`: write ``step`` samples of each part."""
    if layout == _INTERLEAVED:
        for i in range(min(step, length - begin)):
            row[2 * (begin + i)], row[2 * (begin + i) + 1] = z[i], z[size + GAP + i]
    else:
        for part in range(2 if layout == _PAIRED else 1):
            out, values = pointer(row, begin + part * step), pointer(z, part * (size + GAP))
            for i in range(min(step, length - begin - part * step)):
                out[i] = values[i]


@helper
def _multiply(out: Any, a: Any, b: Any, size: int, conjugate: bool, add: bool) -> None:
    for i in range(0, size, LANES):
        (ar, ai), (br, bi) = get(a, size, i), get(b, size, i)
        real, imag = times_conj(ar, ai, br, bi) if conjugate else times(ar, ai, br, bi)
        if add:
            old = get(out, size, i)
            real, imag = real + old[0], imag + old[1]
        put(out, size, i, (real, imag))


@inline
def _row(values: ndarray, item: int, c: int) -> Any:
    return pointer(values, (item * values.shape[1] + c) * values.shape[2])


@kernel
def _transform_taps(out: ndarray, taps: ndarray, width: int, layout: int, passes: ndarray, twiddles: ndarray) -> None:
    size = passes[0, 1]
    for c in range(len(out)):
        z = pointer(out, c * out.shape[1])
        _fetch(z, size, pointer(taps, c * taps.shape[1]), width, 0, width, 0, layout)
        forward(z, size, passes, twiddles)


@kernel
def _invert_rows(spectra: ndarray, passes: ndarray, twiddles: ndarray) -> None:
    for c in range(len(spectra)):
        inverse(pointer(spectra, c * spectra.shape[1]), passes[0, 1], passes, twiddles)


@kernel
def _filter(
    out: ndarray, source: ndarray, other: ndarray, response: ndarray, cross: ndarray, scratch: ndarray,
    passes: ndarray, twiddles: ndarray, first: int, last: int, per_item: int, step: int, offset: int, length: int,
    real_layout: int, taps_layout: int, adjoint: bool,
) -> None:  # fmt: skip
    """Filter ``source`` into ``out`` for units ``first`` to ``last``; a single row on either side serves all filters.

    If ``adjoint``, ``source`` is the gradient and meets the conjugate response, and its cross-spectrum with the input,
    ``other``, is added to ``cross``. An empty ``out`` or ``cross`` is skipped.
    """
    size, filters = passes[0, 1], len(response)
    spectrum, product = pointer(scratch, 0), pointer(scratch, scratch.shape[1])
    partner = pointer(scratch, 2 * scratch.shape[1])
    source_layout, out_layout = (taps_layout, real_layout) if adjoint else (real_layout, taps_layout)
    available = source.shape[2] // 2 if source_layout == _INTERLEAVED else source.shape[2]
    summed = out.shape[1] == 1
    for unit in range(first, last):
        item, begin = unit // per_item, unit % per_item * step * (2 if real_layout == _PAIRED else 1)
        for c in range(filters):
            if c < source.shape[1]:
                _fetch(spectrum, size, _row(source, item, c), available, begin + offset, size, step, source_layout)
                forward(spectrum, size, passes, twiddles)
            if len(cross):
                if c < other.shape[1]:
                    _fetch(partner, size, _row(other, item, c), length, begin, step, step, real_layout)
                    forward(partner, size, passes, twiddles)
                _multiply(pointer(cross, c * cross.shape[1]), spectrum, partner, size, True, unit >= 0)
            if len(out):
                _multiply(product, spectrum, pointer(response, c * response.shape[1]), size, adjoint, summed and c > 0)
                if not summed or c == filters - 1:
                    inverse(product, size, passes, twiddles)
                    valid = pointer(product, 0 if adjoint else size - step)
                    _deliver(valid, size, _row(out, item, 0 if summed else c), length, begin, step, out_layout)


def _floats(tensor: Tensor) -> ndarray:
    return array(tensor.resolve_conj().resolve_neg()).view(np.float32)


def _allocate(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """NumPy asks for huge pages, which makes the first write to a large result several times cheaper."""
    if math.prod(shape) < 2**22:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(empty(shape, np.complex64 if dtype.is_complex else np.float32))


class Job:
    """The block size, responses and split into threads for ``length`` results per item."""

    def __init__(
        self, taps: Tensor, items: int, length: int, *, needs_response: bool = True, split: bool = True
    ) -> None:
        filters, width = taps.shape
        self.layouts = (_REAL, _INTERLEAVED) if taps.is_complex() else (_PAIRED, _PAIRED)
        blocks = 1 if taps.is_complex() else 2

        def units(size: int) -> int:
            return -(-length // (blocks * (size - width + 1)))

        smallest = max(MIN_SIZE, 1 << width.bit_length())
        self.size = min((smallest << i for i in range(4)), key=lambda n: (items * units(n) + 1) * n * math.log2(n))
        self.step, self.length, self.per_item = self.size - width + 1, length, units(self.size)
        self.plan, self.row = plan(self.size), 2 * (self.size + GAP)
        self.parts = shares(items * self.per_item) if split else [slice(0, items * self.per_item)]
        self.response = aligned(filters, self.row if needs_response else 0)
        if needs_response:
            scaled, layout = _floats(taps) * np.float32(1 / self.size), _INTERLEAVED if taps.is_complex() else _REAL
            run(lambda s: _transform_taps(self.response[s], scaled[s], width, layout, *self.plan), shares(filters))

    def run(self, out: ndarray, source: ndarray, other: ndarray | None, crosses: ndarray, offset: int) -> None:
        shared: dict[str, Any] = {"out": out, "source": source, "other": source if other is None else other}
        shared |= {"response": self.response, "passes": self.plan[0], "twiddles": self.plan[1]}
        shared |= {"per_item": self.per_item, "step": self.step, "offset": offset, "length": self.length}
        shared |= {"real_layout": self.layouts[0], "taps_layout": self.layouts[1], "adjoint": other is not None}

        def work(index: int) -> None:
            part = self.parts[index]
            _filter(**shared, cross=crosses[index], scratch=aligned(3, self.row), first=part.start, last=part.stop)

        run(work, range(len(self.parts)))

    def convolve(self, out: ndarray, x: ndarray, start: int) -> None:
        """Fill ``out`` with the convolution from sample ``start``. It does not call torch."""
        self.run(out, x, None, aligned(len(self.parts), 0, self.row), start - (self.size - self.step))


def supports(x: Tensor, taps: Tensor, span: Span) -> bool:
    return x.dtype == torch.float32


def convolve(x: Tensor, taps: Tensor, span: Span) -> Tensor:
    start, length, summed = span
    job = Job(taps, len(x), length)
    out = _allocate((len(x), 1 if summed else len(taps), length), taps.dtype)
    job.convolve(_floats(out), _floats(x), start)
    return out


def gradients(
    grad: Tensor, x: Tensor, taps: Tensor, *, start: int, for_x: bool, for_taps: bool
) -> tuple[Tensor, Tensor]:
    job = Job(taps, len(x), x.size(2), needs_response=for_x)
    grad_x, grad_taps = _allocate(tuple(x.shape) if for_x else (0, 1, 1), x.dtype), taps.new_empty(0)
    crosses = aligned(len(job.parts), len(taps) if for_taps else 0, job.row)
    crosses.fill(0)
    job.run(_floats(grad_x), _floats(grad), _floats(x), crosses, -start)
    if for_taps:
        cross, width = crosses[0], taps.size(1)
        for more in crosses[1:]:
            cross += more
        run(lambda s: _invert_rows(cross[s], *job.plan), shares(len(taps)))
        real, imag = (torch.from_numpy(cross[:, at : at + width]) for at in (0, job.size + GAP))
        grad_taps = (torch.complex(real, imag) if taps.is_complex() else real) / job.size
    return grad_x if for_x else x.new_empty(0), grad_taps
