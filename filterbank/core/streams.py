"""What the states of all streams share. Each is a named tuple of tensors, and is never changed in place."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

State = TypeVar("State", bound=tuple[Any, ...])


def detach(state: State) -> State:
    """The same state without its graph, so that the next chunk can have a backward pass of its own."""
    kind: Any = type(state)
    return kind(*(None if part is None else part.detach() for part in state))


def history(past: Tensor | None, chunk: Tensor, memory: int) -> Tensor:
    """The ``memory`` samples before a chunk, in its type.

    They are zeros at rest, and before what the state has kept.
    """
    *leading, _ = chunk.shape
    if past is None:
        return chunk.new_zeros(*leading, memory)
    if past.shape == (*leading, memory) and past.dtype is chunk.dtype:
        return past
    if past.shape[:-1] != chunk.shape[:-1]:
        raise ValueError(
            f"a chunk of shape {list(chunk.shape)} does not continue this stream, whose chunks had leading axes "
            f"{list(past.shape[:-1])}; keep one state per layer and stream, and start each from state=None"
        )
    return functional.pad(past.to(chunk.dtype), (memory - past.size(-1), 0))


def joined(past: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor]:
    """The history and the chunk together; and the next history, copied if it would keep a long chunk alive."""
    both = torch.cat([past, chunk], -1)
    end = both[..., chunk.size(-1) :]
    return both, end.clone() if chunk.size(-1) > past.size(-1) else end


def check_whole_hops(length: int, hop: int) -> None:
    """A recorded step has fixed shapes, so each chunk must complete as many frames as the last."""
    if length % hop:
        raise ValueError(f"chunk_length must be a whole number of hops of {hop} samples, got {length}")


def skipped(skip: Tensor | None, length: int, stride: int, recorded: bool) -> tuple[int, Tensor]:
    """Of a stream that keeps every ``stride``-th sample: how many of this chunk come before the first one kept.

    Also returns the next state's ``skip``. While a step is ``recorded`` for export, chunks must be whole strides.
    """
    if recorded and skip is not None:
        check_whole_hops(length, stride)
        return 0, skip.clone()
    before = 0 if skip is None else int(skip)
    return min(before, length), torch.tensor([(before - length) % stride], dtype=torch.float32, device="cpu")
