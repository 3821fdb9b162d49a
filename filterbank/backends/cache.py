"""The one cache of what is worked out from parameters, such as taps, for as long as those stay the same.

It lies outside the modules, so that no copy or pickle of one carries it, and an entry goes when its owner does.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from . import modes

Result = TypeVar("Result")


class Key(NamedTuple):
    """All that a result depends on.

    Attributes:
        values: The bytes of the parameters and of their starts. A tensor's version would miss a change that is
            made through ``.data``.
        dtype: The parameters' type.
        settings: Any plain values besides.
    """

    values: list[bytes]
    dtype: torch.dtype
    settings: tuple[Any, ...]


_kept: weakref.WeakKeyDictionary[nn.Module, dict[str, tuple[Key, Any]]] = weakref.WeakKeyDictionary()


def key(leaves: Sequence[Tensor], starts: Sequence[Tensor], detached: bool, settings: tuple[Any, ...]) -> Key | None:
    """``None`` unless a result may be reused: in an eager call on the CPU that gives the leaves no gradient."""
    if not leaves or not modes.eager() or not leaves[0].is_cpu:
        return None
    joined = torch.cat(leaves)  # type: ignore[arg-type]
    if type(joined) is not Tensor:  # A subclass may be only a shard.
        return None
    if joined.requires_grad:
        if not detached and not modes.in_worker():
            return None
        joined = joined.detach()
    dtype = joined.dtype
    parts = [(joined if dtype is torch.float32 else joined.double()).numpy().tobytes()]  # NumPy has no bfloat16.
    for start in starts:
        parts.append(start.numpy().tobytes())
    return Key(parts, dtype, settings)


def kept(owner: nn.Module, name: str, key: Key | None, make: Callable[[], Result]) -> Result:
    """What ``make`` gives. It is called only if the owner's last result of this name was for another key."""
    if key is None:
        return make()
    entries = _kept.get(owner) or _kept.setdefault(owner, {})
    if (entry := entries.get(name)) is None or entry[0] != key:
        with torch.inference_mode(False), torch.no_grad():  # It may later be saved for the input's gradient.
            entry = entries[name] = key, make()
    return entry[1]


def constant(like: Tensor, make: Callable[..., Any], *arguments: Any, dtype: torch.dtype | None = None) -> Tensor:
    """The numbers that ``make(*arguments)`` gives, on the device of ``like``, and in its type unless one is given.

    An upload waits for the device, so eager calls share one tensor. Don't write to it.
    """
    if modes.eager():
        return _uploaded(dtype or like.dtype, like.device, make, *arguments)
    return torch.tensor(make(*arguments), dtype=dtype or like.dtype, device=like.device)


@functools.lru_cache(1024)
def _uploaded(dtype: torch.dtype, device: torch.device, make: Callable[..., Any], *arguments: Any) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(make(*arguments), dtype=dtype, device=device)
