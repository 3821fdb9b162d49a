"""A stream's next output by filtering its history again. It works on any device, and passes gradients."""

import torch
from torch import Tensor
from torch.nn import functional

from ...core.filters import Recipe
from .. import convolve, energy, pcen
from ..energy.sections import GRAIN
from .state import Carry, Compressor


def _joined(carry: Carry, chunk: Tensor) -> tuple[Tensor, Tensor]:
    """The history and the chunk; and the next history, which is copied if it would keep a long chunk alive."""
    joined, memory = torch.cat([torch.as_tensor(carry.history), chunk], -1), carry.history.shape[-1]
    end = joined[..., joined.size(-1) - memory :]
    return joined, end.clone() if joined.size(-1) > 2 * memory else end


class Frames:
    """Frames of ``(..., n)`` chunks."""

    def __init__(
        self, recipe: Recipe, *, hop: int, win: int, compressor: Compressor | None, engine: str, mask: Tensor
    ) -> None:
        self.recipe, self.hop, self.win, self.compressor = recipe, hop, win, compressor
        self.engine, self.mask = engine, mask

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        (joined, history), hop, memory = _joined(carry, chunk), self.hop, carry.history.shape[-1]
        done, seen = carry.seen // hop, carry.seen + chunk.size(-1)
        lead = (carry.seen - memory) % GRAIN  # So that a strided back end reads out the samples it would of the whole.
        rows = functional.pad(joined, (lead, 0)).reshape(-1, lead + joined.size(-1))
        end = lead + memory + hop - carry.seen % hop
        framing = energy.Framing(self.recipe.size, hop, self.win, end, seen // hop - done)
        out, smoothed = energy.frames(rows, self.recipe, framing, self.engine, self.mask), None
        if self.compressor is not None:
            # It is copied, since autograd can't save what inference_mode made.
            smoothed = out.new_zeros(out.shape[:2]) + torch.as_tensor(
                0.0 if carry.smoothed is None else carry.smoothed
            ).to(out)
            if out.size(2):
                out, smoothed = pcen.step(out, *self.compressor, carry=smoothed, seen=done)
        return out.reshape(*chunk.shape[:-1], *out.shape[1:]), Carry(history, seen, smoothed, None)


class Bands:
    """The convolution of ``(..., n)`` chunks with each filter; or of ``(..., C, n)`` chunks, if ``summed``."""

    def __init__(self, taps: Tensor, *, summed: bool, engine: str, mask: Tensor) -> None:
        self.taps, self.summed, self.engine, self.mask = taps, summed, engine, mask

    def step(self, chunk: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        (joined, history), length = _joined(carry, chunk), chunk.size(-1)
        leading, inputs = (chunk.shape[:-2], len(self.taps)) if self.summed else (chunk.shape[:-1], 1)
        rows, span = (
            joined.reshape(leading.numel(), inputs, joined.size(-1)),
            convolve.Span(history.size(-1), length, self.summed),
        )
        out = convolve.convolve(rows, self.taps, span, self.engine, self.mask)
        return out.reshape(*leading, *[len(self.taps)] * (not self.summed), length), Carry(history, 0, None, None)
