"""Float32 streams on a CPU, in one compiled call a chunk. A chunk is only microseconds of work, so little else runs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...backends.cpu.runtime import array, empty
from ...backends.cpu.simd import LANES
from ...core.filters import pack
from ..convolve.cpu_short import MOST_SAMPLES, Taps, convolve_rows, room
from ..energy import Slopes
from ..energy import cpu as recursion
from ..energy.cpu.design import Design
from ..energy.cpu.kernels import STATES
from ..energy.cpu.windows import windows
from . import cpu_kernels as kernels
from .reference import Bands, Frames, Gains, Plain
from .state import Carry

_LONG_FRAMES = 2**13  # Over this many samples in a chunk, threads gain more than carried states do.
_LONG_GAINS = 2**21  # Over this many samples x taps, the FFT gains.


def _design(plain: Frames) -> Design:
    return recursion.designed(pack(plain.recipe.filters), plain.framing, Slopes())


def supports(chunk: Tensor, plain: Plain) -> bool:
    return chunk.dtype == torch.float32 and not (isinstance(plain, Frames) and len(_design(plain).unfitted))


def stepper(plain: Plain) -> "_Frames | _Bands | _Gains":
    if isinstance(plain, Gains):
        return _Gains(plain)
    return _Frames(plain) if isinstance(plain, Frames) else _Bands(plain)


def _floats(values: Tensor | np.ndarray) -> np.ndarray:
    return array(torch.as_tensor(values).float())


class _Frames:
    """Its shortcut is itself, and the one array that holds each row's history, PCEN's totals and the groups' states.

    The states and the open frames are those at the last multiple of ``GRAIN``.
    """

    def __init__(self, plain: Frames) -> None:
        plan, framing, compressor = _design(plain), plain.framing, plain.compressor
        self.plain, self.filters, self.hop = plain, len(plain.recipe.filters.order), framing.hop
        self.offset = framing.hop - framing.end
        reach = framing.win + max(framing.lags, default=0)
        self.carried = len(plan.members) * (STATES + (reach // framing.hop + 2) * LANES)
        weights, places, lagged = windows(plan, framing)
        values = np.zeros((0, 0), np.float32) if compressor is None else array(compressor.values)
        self.constants = (
            *(plan.coefficients, plan.members, plan.strides, array(plain.recipe.filters.amplitude) ** 2, weights),
            *(places, framing.hop, framing.end, values, np.float32(compressor.eps if compressor else 0)),
            *(max(plan.kinds), plan.chirped, lagged),
        )

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        samples, (history, seen, smoothed, shortcut) = chunk.numpy(), carry
        if not 0 < samples.size <= _LONG_FRAMES:
            return self.plain.step(chunk, carry)
        (*leading, length), memory = samples.shape, history.shape[-1]
        if known := shortcut is not None and shortcut[0] is self:
            old = shortcut[1]
        else:  # The kernel then finds the states from the history.
            old = empty((*leading, memory + self.filters + self.carried))
            old[..., :memory] = _floats(history)
            old[..., memory : memory + self.filters] = (
                0 if smoothed is None else _floats(smoothed).reshape(*leading, -1)
            )
        done = max((seen + self.offset) // self.hop, 0)
        count = max((seen + length + self.offset) // self.hop, 0) - done
        out, new = empty((*leading, self.filters, count)), empty(old.shape)
        arguments = out.ravel(), new.ravel(), old.ravel(), samples.ravel(), length, memory, count, known, seen, done
        kernels.frames(*arguments, *self.constants)
        totals = new[..., memory : memory + self.filters]
        return torch.from_numpy(out), Carry(new[..., :memory], seen + length, totals, (self, new))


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
        if not 0 < rows * length <= MOST_SAMPLES:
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


class _Gains:
    """Direct convolution with the one filter that each frame's gains make. Its shortcut is its whole state."""

    def __init__(self, plain: Gains) -> None:
        self.plain, self.hop, self.bands = plain, plain.hop, array(plain.bands)

    def step(self, chunk: Tensor, carry: Carry, gains: Tensor) -> tuple[Tensor, Carry]:
        samples, hop, (seen, given) = chunk.numpy(), self.hop, carry.seen or (0, 0)
        if not given or not 0 < samples.size * self.bands.shape[1] <= _LONG_GAINS:
            return self.plain.step(chunk, carry, gains)
        leading, length, old, fresh = samples.shape[:-1], samples.shape[-1], carry.shortcut, gains.numpy()
        if old is None:
            held: Any = carry.smoothed
            old = np.concatenate((_floats(carry.history), _floats(held).reshape(*leading, -1)), -1)
        counts, done, memory = (seen + length, given + fresh.shape[-1]), min(seen, given * hop), carry.history.shape[-1]
        out, new = empty((*leading, min(counts[0], counts[1] * hop) - done)), empty(old.shape)
        arrays = out.ravel(), new.ravel(), old.ravel(), samples.ravel(), fresh.ravel(), self.bands
        kernels.equalize(*arrays, length, hop, done - seen + hop, done - (given - 1) * hop)
        return torch.from_numpy(out), Carry(new[..., :memory], counts, new[..., memory:], new)
