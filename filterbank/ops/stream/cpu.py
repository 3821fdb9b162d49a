"""Float32 streams on a CPU, in one compiled call a chunk. A chunk is only microseconds of work, so little else runs."""

import math

import numpy as np
import torch
from torch import Tensor

from ...backends.cpu.runtime import array, empty
from ...backends.cpu.simd import LANES
from ...core.filters import pack
from ..convolve.cpu_short import Taps, convolve_rows, room
from ..energy import Framing, Slopes
from ..energy import cpu as recursion
from ..energy.cpu.design import Design
from ..energy.cpu.kernels import STATES
from . import cpu_kernels as kernels
from .reference import Bands, Frames
from .state import Carry

_LONG_FRAMES = 2**13  # Over this many samples in a chunk, threads gain more than carried states do.
_LONG_BANDS = 512  # And over this many, the FFT gains.


def _design(plain: Frames) -> Design:
    return recursion.designed(
        pack(plain.recipe.filters), Framing(plain.recipe.size, plain.hop, plain.win, 0, 0), Slopes()
    )


def supports(chunk: Tensor, plain: Frames | Bands) -> bool:
    if isinstance(plain, Bands):
        return chunk.dtype == plain.taps.real.dtype == torch.float32
    return chunk.dtype == torch.float32 and not len(_design(plain).unfitted)


def stepper(plain: Frames | Bands) -> "_Frames | _Bands":
    return _Frames(plain) if isinstance(plain, Frames) else _Bands(plain)


def _floats(values: Tensor | np.ndarray) -> np.ndarray:
    return array(torch.as_tensor(values).float())


class _Frames:
    """Its shortcut is itself, and each group's states and open frames at the last multiple of ``GRAIN``."""

    def __init__(self, plain: Frames) -> None:
        plan, self.plain, self.hop = _design(plain), plain, plain.hop
        compressor, self.filters = plain.compressor, len(plain.recipe.filters.order)
        values = np.zeros((0, 0), np.float32) if compressor is None else array(compressor.values)
        self.constants = (
            *(plan.coefficients, plan.members, plan.strides, array(plain.recipe.filters.amplitude) ** 2),
            *(recursion.window(plain.win), plain.hop, values, np.float32(compressor.eps if compressor else 0)),
            max(plan.kinds),
        )
        self.carried = len(plan.members), STATES + (plain.win // plain.hop + 2) * LANES

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        samples, (history, seen, smoothed, shortcut) = chunk.numpy(), carry
        if not 0 < samples.size <= _LONG_FRAMES:
            return self.plain.step(chunk, carry)
        *leading, length = samples.shape
        rows = samples.size // length
        if shortcut is not None and shortcut[0] is self:
            states = shortcut[1]
        else:  # The kernel then finds the states from the history.
            history, states = _floats(history), empty((0, *self.carried))
            smoothed = np.zeros((rows, self.filters), np.float32) if smoothed is None else _floats(smoothed)
        count = (seen + length) // self.hop - seen // self.hop
        out, recent, kept = empty((*leading, self.filters, count)), empty(history.shape), empty((rows, *self.carried))
        totals = np.array(smoothed)
        outputs = out.reshape(rows, self.filters, count), recent.reshape(rows, -1), totals, kept
        kernels.frames(*outputs, samples.ravel(), history.ravel(), states, seen, *self.constants)
        return torch.from_numpy(out), Carry(recent, seen + length, totals, (self, kept))


class _Bands:
    """Direct convolution that skips each filter's ended tail. Complex taps are taken as twice as many real ones.

    Its shortcut is a buffer with room after the history, and how far that is filled. Only the state that reaches to
    there may append in place; any other, such as one that is continued a second time, gets a new buffer.
    """

    def __init__(self, plain: Bands) -> None:
        taps, self.plain = plain.taps, plain
        self.taps = Taps(torch.cat([taps.real, taps.imag]) if taps.is_complex() else taps)
        self.filters, self.complex, self.summed = len(taps), taps.is_complex(), plain.summed

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        samples, memory = chunk.numpy(), carry.history.shape[-1]
        leading, length = samples.shape[: -2 if self.summed else -1], samples.shape[-1]
        rows, inputs = math.prod(leading), self.filters if self.summed else 1
        if not 0 < rows * length <= _LONG_BANDS:
            return self.plain.step(chunk, carry)
        buffer, filled, start = carry.shortcut or (None, [], 0)
        if buffer is None or filled != [start] or start + length > buffer.shape[-1]:
            buffer, filled, start = empty((*samples.shape[:-1], 2 * memory + length)), [memory], memory
            buffer[..., :memory] = _floats(carry.history) if isinstance(carry.history, Tensor) else carry.history
        filled[0] = stop = start + length
        buffer[..., start:stop] = samples
        out = np.zeros((rows, 1 if self.summed else len(self.taps.ends), length), np.float32)
        scratch = np.zeros(room(start, length), np.float32)
        convolve_rows(out, buffer.reshape(rows, inputs, -1), self.taps.padded, self.taps.ends, start, scratch)
        if self.complex:
            out = out[:, : self.filters] + np.complex64(1j) * out[:, self.filters :]
        shape = (*leading, length) if self.summed else (*leading, self.filters, length)
        return torch.from_numpy(out.reshape(shape)), Carry(
            buffer[..., stop - memory : stop], 0, None, (buffer, filled, stop)
        )
