"""The one cache of what is worked out from parameters, such as taps, for as long as those stay the same.

It lies outside the modules, so that no copy or pickle of one carries it, and an entry goes when its owner does.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import modes

Result = TypeVar("Result")
_PLAIN = frozenset({Tensor, nn.Parameter})
# For some parameters: views of their memory, its last bytes, and their storages, so that nothing else comes to lie
# there. Going through torch and NumPy for the bytes would take a fifth of a short chunk's time.
_views: dict[tuple[int, ...], list[Any]] = {}


# All that a result depends on: the bytes of the parameters and of their starts, the parameters' type, and any plain
# values besides. A tensor's version would miss a change that is made through `.data`.
Key = tuple[list[bytes], torch.dtype, tuple[Any, ...]]
_kept: weakref.WeakKeyDictionary[nn.Module, dict[str, tuple[Key, Any]]] = weakref.WeakKeyDictionary()


def key(leaves: Sequence[Tensor], starts: Sequence[Tensor], detached: bool, settings: tuple[Any, ...]) -> Key | None:
    """``None`` unless a result may be reused: in an eager call on the CPU that gives the leaves no gradient."""
    if not leaves or not leaves[0].is_cpu or not modes.eager():
        return None
    if torch.is_grad_enabled() and not detached and any(x.requires_grad for x in leaves) and not modes.in_worker():
        return None
    tensors = *leaves, *starts
    if not _PLAIN.issuperset(map(type, tensors)):  # A subclass may be only a shard.
        return None
    places = leaves[0].nbytes, leaves[-1].nbytes, *map(Tensor.data_ptr, tensors)
    if (found := _views.get(places)) is None:
        if not all(x.is_cpu and x.is_contiguous() for x in tensors):
            return None
        if len(_views) >= 64:
            _views.clear()
        views = [memoryview((ctypes.c_char * x.nbytes).from_address(x.data_ptr())) for x in tensors]
        found = _views[places] = [views, [*map(bytes, views)], [x.untyped_storage() for x in tensors]]
    views, copies, _ = found
    if not all(map(bytes.startswith, copies, views)):
        copies = found[1] = [*map(bytes, views)]
    return copies, leaves[0].dtype, settings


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


def listed(like: Tensor, values: list[float]) -> Tensor:
    """The same for a list that a layer holds, which TorchScript can run too."""
    if not torch.jit.is_scripting():
        return constant(like, list, tuple(values))
    return torch.tensor(values, dtype=like.dtype, device=like.device)
