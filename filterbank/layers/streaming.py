"""The state that ``step`` takes and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops import stream


class StreamState(NamedTuple):
    """Opaque, of constant size, and never changed in place, so one state can be continued more than once."""

    history: Any
    seen: Any = 0
    smoothed: Any = None
    filters: tuple[Any, Any] | None = None  # a key, and the stepper that is right for as long as the key is
    shortcut: Any = None

    def detach(self) -> "StreamState":
        """The same state without its graph, so that the next chunk can have a backward pass of its own."""
        if self.shortcut is not None:  # Only a step without gradients leaves one.
            return self
        smoothed = None if self.smoothed is None else self.smoothed.detach()
        return self._replace(history=self.history.detach(), smoothed=smoothed)


def is_plain(chunk: Tensor, values: tuple[Any, ...] | None) -> bool:
    """Is this the commonest call, by the bank's snapshot? The usual checks would take as long as filtering it."""
    usual = values is not None and values[0][1] is torch.float32
    return usual and type(chunk) is Tensor and chunk.dtype is torch.float32 and chunk.is_cpu and chunk.ndim > 0


def continued(chunk: Tensor, state: StreamState | None, memory: int) -> StreamState:
    """The state at rest, or the one given if this chunk can continue it."""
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
    return state


def step(
    chunk: Tensor,
    state: StreamState | None,
    memory: int,
    key: tuple[Any, ...],
    build: Callable[[], stream.Plain],
    *more: Tensor,
) -> tuple[Tensor, StreamState]:
    """Carry a stream on by one chunk.

    Args:
        chunk: Checked, and in the dtype to compute in.
        state: What the last call returned.
        memory: How many samples back the output can depend on.
        key: Stays equal while ``build`` would give the same; it starts with ``None`` if nothing may be reused.
        build: Makes the stepper.
        more: Any other input that the stepper takes. The key must be ``None`` if it wants a gradient.
    """
    history, seen, smoothed, kept, shortcut = continued(chunk, state, memory)
    stepper: stream.Stepper
    tracked = shortcut is None and (history.requires_grad or (smoothed is not None and smoothed.requires_grad))
    if key[0] is None or tracked or chunk.requires_grad:
        stepper, kept = build(), None
    elif kept is not None and isinstance(kept[0], tuple) and kept[0] == key:
        stepper = kept[1]
    else:
        kept = key, (stepper := stream.faster(build(), chunk))
    out, carry = stepper.step(chunk, stream.Carry(history, seen, smoothed, shortcut), *more)
    history, seen, smoothed, shortcut = carry
    return out, StreamState(history, seen, smoothed, kept, shortcut)
