"""How many taps a bank's filters get, and when that changes."""

import math
import warnings
import weakref

from torch import Tensor

from ..core import checks, gammatone, limits

_TAIL_SHARE = 1e-6
_warned: weakref.WeakSet["KernelLength"] = weakref.WeakSet()


class KernelLength:
    """A bank's number of taps. Its detached views share this object.

    Attributes:
        size: The number of taps.
        policy: "automatic" follows the filters. "given" stays, and so does "cut", which was too short for the filters
            from the start and is taken to be meant so.
        ends: How many taps each filter needs, once the bank has been fixed for export; otherwise empty.
    """

    def __init__(self, size: int, policy: str, ends: list[int]) -> None:
        self.size, self.policy, self.ends = size, policy, ends


def chosen(kernel_size: int | None, order: Tensor, decay: Tensor) -> KernelLength:
    """The length for a new bank."""
    if kernel_size is None:
        return KernelLength(checked(_ample(order, decay), len(order)), "automatic", [])
    size = checked(kernel_size, len(order))
    return KernelLength(size, "cut" if gammatone.outgrown(order, decay, size) else "given", [])


def follow(length: KernelLength, order: Tensor, decay: Tensor, shrink: bool) -> None:
    """Give an automatic length what the filters now need, unless it is only a little longer than that."""
    if length.policy == "automatic":
        size, count = _ample(order, decay), len(order)
        most = min(limits.TAPS, limits.BANK_TAPS // count, max(limits.PURSUIT_TABLE // (2 * count**2), length.size))
        if size > length.size or (shrink and size <= 0.75 * length.size):
            length.size = min(size, most)


def watch(length: KernelLength, order: Tensor, decay: Tensor) -> None:
    """Warn once if the filters have outgrown it."""
    if length.policy != "cut" and length not in _warned and gammatone.outgrown(order, decay, length.size):
        _warned.add(length)
        warnings.warn(
            f"the filters have outgrown their kernel of {length.size} taps, which now cuts the longest short and "
            "makes a cochleagram several times slower; build the bank with a larger kernel_size",
            stacklevel=3,
        )


def checked(kernel_size: int, n_filters: int) -> int:
    size, cure = checks.whole("kernel_size", kernel_size), "use fewer or wider filters, or a smaller kernel_size"
    limits.enforce("kernel_size", size, limits.TAPS, cure)
    limits.enforce("n_filters x kernel_size", n_filters * size, limits.BANK_TAPS, cure)
    return size


def _ample(order: Tensor, decay: Tensor) -> int:
    """Twice the length that the longest filter needs, so that it has room to grow."""
    return 32 * math.ceil((2 * float(gammatone.needed_length(order, decay, _TAIL_SHARE).max()) + 2) / 32)
