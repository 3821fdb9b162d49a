"""The state that ``step`` takes and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..bank import Gammatone

Built = TypeVar("Built")


class StreamState(NamedTuple):
    """Opaque, of constant size, and never changed in place, so one state can be continued more than once."""

    history: Tensor
    seen: int = 0
    smoothed: Tensor | None = None
    filters: tuple[Tensor, Any] | None = None

    def detach(self) -> "StreamState":
        """The same state without its graph, so that the next chunk can have a backward pass of its own."""
        smoothed = None if self.smoothed is None else self.smoothed.detach()
        return self._replace(history=self.history.detach(), smoothed=smoothed)


def resume(chunk: Tensor, state: StreamState | None, memory: int) -> tuple[Tensor, StreamState]:
    """The chunk with the ``memory`` samples before it, and the state that was or would have been passed."""
    if state is None:
        state = StreamState(chunk.new_zeros(*chunk.shape[:-1], memory))
    elif not isinstance(state, StreamState):
        raise TypeError(
            f"state must be None or the second of the two values that step returns, got {type(state).__name__}"
        )
    elif state.history.shape != (*chunk.shape[:-1], memory):
        raise ValueError(
            f"a chunk of shape {list(chunk.shape)} does not continue this stream, whose chunks had leading axes "
            f"{list(state.history.shape[:-1])}; keep one state per layer and stream, and start each from state=None"
        )
    return torch.cat([state.history, chunk], -1), state


def remember(joined: Tensor, memory: int) -> Tensor:
    """The end of ``joined``, copied if it would keep a long chunk alive."""
    end = joined[..., joined.size(-1) - memory :]
    return end.clone() if joined.size(-1) > 2 * memory else end


def current_filters(
    bank: Gammatone, state: StreamState, build: Callable[[], Built]
) -> tuple[Built, tuple[Tensor, Built] | None]:
    """``build()``, and what to keep of it. It is reused while the bank has not changed and wants no gradient."""
    leaves = bank.leaves()
    if not leaves[0].is_cpu or torch.compiler.is_compiling() or (torch.is_grad_enabled() and bank.trainable):
        return build(), None  # Off the CPU, comparing values would stall the device.
    values = torch.cat(leaves).detach()
    if state.filters is not None and torch.equal(values, state.filters[0]):
        return state.filters[1], state.filters
    filters = build()
    return filters, (values, filters)
