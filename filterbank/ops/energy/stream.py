"""The frames of a stream, a chunk at a time."""

import torch
from torch import Tensor
from torch.nn import functional

from ...backends import modes
from ...core import streams
from ...core.filters import Recipe
from . import op
from .framing import Framing, State
from .sections import GRAIN
from .whole import energy


def state_after(history: Tensor, seen: int) -> State:
    """The state that carries nothing but the samples."""
    return State(history, history[..., :0], torch.tensor([seen, 0], device="cpu"))


class Stream:
    """Frames of ``(..., n)`` chunks. ``framing`` is that of the whole stream, and its count is not read.

    With ``reused``, the recipe will serve many chunks and needs no gradient, so a compiled step is worth preparing.
    """

    def __init__(self, recipe: Recipe, framing: Framing, engine: str, dtype: torch.dtype, reused: bool) -> None:
        self.recipe, self.framing, self.engine, self.compiled = recipe, framing, engine, None
        self.memory = framing.size + framing.win + max(framing.lags, default=0)
        backend = op.DISPATCH.choose(engine, recipe.filters.order.to(dtype), recipe, framing) if reused else ""
        if accuracy := op.cpu_accuracy(backend):
            from .cpu.stream import Step

            self.compiled = Step(recipe, framing, accuracy)

    def counted(self, state: State | None, frames: Tensor) -> None:
        """The frames that PCEN should skip: none here. An exported stream begins with some placeholder frames."""

    def step(self, chunk: Tensor, state: State | None) -> tuple[Tensor, State]:
        """The ``(..., C, m)`` frames that end within the chunk."""
        past = streams.history(state and state.history, chunk, self.memory)
        seen, mark = (0, 0) if state is None else state.position.tolist()
        if self.compiled and self.compiled.takes(chunk.numel()) and not modes.wants_grad(chunk, past):
            return self.compiled(chunk, past, state.carried if state and mark == self.compiled.mark else None, seen)
        (joined, history), whole = streams.joined(past, chunk), self.framing
        done, lead = whole.complete(seen), (seen - self.memory) % GRAIN
        # The recursion evaluates narrow filters only at every few samples. These zeros keep that grid where it lies in
        # the whole signal.
        rows = functional.pad(joined, (lead, 0)).reshape(-1, lead + joined.size(-1))
        end, seen = lead + self.memory + whole.end + done * whole.hop - seen, seen + chunk.size(-1)
        out = energy(rows, self.recipe, whole._replace(end=end, count=whole.complete(seen) - done), self.engine)
        return out.reshape(*chunk.shape[:-1], *out.shape[1:]), state_after(history, seen)
