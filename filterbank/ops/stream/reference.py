"""A stream's next output by filtering its history again. It works on any device, and passes gradients."""

import torch
from torch import Tensor
from torch.nn import functional

from ...core.filters import Recipe
from .. import convolve, energy, equalize, pcen
from ..convolve.fft import stretch
from ..energy.sections import GRAIN
from .state import Carry, Compressor


def _joined(carry: Carry, chunk: Tensor) -> tuple[Tensor, Tensor]:
    """The history and the chunk; and the next history, which is copied if it would keep a long chunk alive."""
    joined, memory = torch.cat([torch.as_tensor(carry.history), chunk], -1), carry.history.shape[-1]
    end = joined[..., joined.size(-1) - memory :]
    return joined, end.clone() if joined.size(-1) > 2 * memory else end


class Frames:
    """Frames of ``(..., n)`` chunks. ``framing`` is that of the whole stream, and its count is not read."""

    def __init__(self, recipe: Recipe, framing: energy.Framing, *, compressor: Compressor | None, engine: str) -> None:
        self.recipe, self.framing, self.compressor, self.engine = recipe, framing, compressor, engine

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        (joined, history), whole, memory = _joined(carry, chunk), self.framing, carry.history.shape[-1]
        done, seen = whole.complete(carry.seen), carry.seen + chunk.size(-1)
        lead = (carry.seen - memory) % GRAIN  # So that a strided back end reads out the samples it would of the whole.
        rows = functional.pad(joined, (lead, 0)).reshape(-1, lead + joined.size(-1))
        end = lead + memory + whole.end + done * whole.hop - carry.seen
        framing = whole._replace(end=end, count=whole.complete(seen) - done)
        out, smoothed = energy.frames(rows, self.recipe, framing, self.engine), None
        if self.compressor is not None:
            # It is copied, since autograd can't save what inference_mode made.
            smoothed = out.new_zeros(out.shape[:2])
            if carry.smoothed is not None:
                smoothed = smoothed + torch.as_tensor(carry.smoothed).to(out).reshape(smoothed.shape)
            if out.size(2):
                out, smoothed = pcen.step(out, *self.compressor, carry=smoothed, seen=done)
        return out.reshape(*chunk.shape[:-1], *out.shape[1:]), Carry(history, seen, smoothed, None)


class Bands:
    """The convolution of ``(..., n)`` chunks with each filter; or of ``(..., C, n)`` chunks, if ``summed``."""

    def __init__(self, taps: Tensor, *, summed: bool, engine: str) -> None:
        self.taps, self.summed, self.engine = taps, summed, engine

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        (joined, history), length = _joined(carry, chunk), chunk.size(-1)
        leading, inputs = (chunk.shape[:-2], len(self.taps)) if self.summed else (chunk.shape[:-1], 1)
        rows, span = (
            joined.reshape(leading.numel(), inputs, joined.size(-1)),
            convolve.Span(history.size(-1), length, self.summed),
        )
        out = convolve.convolve(rows, self.taps, span, self.engine)
        return out.reshape(*leading, *[len(self.taps)] * (not self.summed), length), Carry(history, 0, None, None)


class Gains:
    """An equalizer's output for ``(..., n)`` chunks and their ``(..., C, m)`` gains.

    Its carry's ``seen`` is the samples and the frames so far, and ``smoothed`` is the last two frames.
    """

    def __init__(self, bands: Tensor, hop: int, engine: str) -> None:
        self.bands, self.hop, self.engine = bands, hop, engine

    def step(self, chunk: Tensor, carry: Carry, gains: Tensor) -> tuple[Tensor, Carry]:
        (joined, history), hop, (seen, given) = _joined(carry, chunk), self.hop, carry.seen or (0, 0)
        counts = seen + chunk.size(-1), given + gains.size(-1)
        done, ready = min(seen, given * hop), min(counts[0], counts[1] * hop)
        if not counts[1]:
            return joined[..., :0], Carry(history, counts, None, None)
        held = torch.as_tensor(carry.smoothed).to(gains).reshape(*gains.shape[:-1], 2) if given else gains[..., [0, 0]]
        frames, begin = torch.cat([held, gains], -1), done // hop * hop
        used = frames[..., done // hop + 1 - given :].reshape(chunk.shape[:-1].numel(), len(self.bands), -1)
        samples = stretch(joined, begin - seen + hop, self.bands.size(1) - 1 + (used.size(2) - 1) * hop)
        out = equalize.equalize(samples.reshape(len(used), -1), used, self.bands, hop, self.engine)
        out = out[:, done - begin : ready - begin].reshape(*chunk.shape[:-1], ready - done)
        return out, Carry(history, counts, frames[..., -2:].clone(), None)


Plain = Frames | Bands | Gains
