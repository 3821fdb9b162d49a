"""What the layers' ``step`` methods share: preparing a stream once, and accepting its state."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from ..backends import cache
from ..core.private_torch import own_child
from .base import BankLayer, bank_key

State = TypeVar("State")


class StreamLayer(BankLayer):
    """A layer on a bank that can also take its input a chunk at a time."""

    fixed_stream: Any = None

    def fix_stream(self) -> None:
        """Promise that the parameters will not change again, so that a recorded ``step`` can hold constants."""
        with torch.no_grad():
            self.fixed_stream = self._new_stream(torch.float32, False)

    def _new_stream(self, dtype: torch.dtype, reused: bool) -> Any:
        """The operation's ``Stream`` for the parameters as they are."""
        raise NotImplementedError

    def _stream(self, chunk: Tensor, *settings: Any, also: Any = None) -> tuple[Tensor, Any]:
        """The chunk in the type to compute in, and its stream, which depends on these settings and on ``also``."""
        if self.fixed_stream is not None:
            return chunk, self.fixed_stream
        key = bank_key(own_child(self, "bank"), (self.engine, chunk.dtype, settings), also)
        if key is None or not (chunk.is_cpu and chunk.dtype is key[1] is torch.float32):
            chunk = self._working(chunk)
        return chunk, cache.kept(self, "stream", key, lambda: self._new_stream(chunk.dtype, key is not None))


def accepted(state: Any, kind: type[State]) -> State | None:
    """``state``, if it is ``None`` or of this kind."""
    if state is None or type(state) is kind:
        return state
    raise TypeError(
        f"state must be None or the second of the two values that step returns, got {type(state).__name__}; "
        "keep one state per layer and stream"
    )
