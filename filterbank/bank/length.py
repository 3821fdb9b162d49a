"""How many taps a bank's filters get. An automatic length grows whenever a call finds that they have outgrown it."""

import copyreg
import itertools
import math
import weakref
from typing import Any

import torch
from torch import Tensor

from ..backends import choice
from ..backends.operations import operation
from ..core import checks, gammatone, limits


class KernelLength:
    """A bank's number of taps. Its detached views share this object. Make one with :func:`new`.

    Attributes:
        size: The number of taps.
        automatic: Whether that grows with the filters.
        token: The number by which a custom operation, which takes only tensors, finds this object.
        ends: How many taps each filter needs, once the bank has been fixed for export; otherwise empty.
        tails: The size that last gave full bands their tails, or 0 if no layer makes those. Their inverse needs that
            one, even if ``size`` has grown since.
    """

    def __init__(self, size: int, automatic: bool, token: Tensor, ends: list[int]) -> None:
        self.size, self.automatic, self.token, self.ends, self.tails = size, automatic, token, ends, 0


_numbers = itertools.count()
_by_token: weakref.WeakValueDictionary[int, KernelLength] = weakref.WeakValueDictionary()
# For each bank on a GPU: its orders and decays on their way to the host, and the event that marks their arrival.
_in_flight: weakref.WeakKeyDictionary[KernelLength, tuple[Tensor, Any]] = weakref.WeakKeyDictionary()


def new(size: int, automatic: bool) -> KernelLength:
    number = next(_numbers)
    length = _by_token[number] = KernelLength(size, automatic, torch.tensor(number, device="cpu"), [])
    return length


def _copied(length: KernelLength) -> Any:
    """A copy, or one that is unpickled, needs a token of its own."""
    return new, (length.size, length.automatic), {"ends": length.ends, "tails": length.tails}


copyreg.pickle(KernelLength, _copied)


def checked(kernel_size: int, n_filters: int) -> int:
    size, cure = checks.whole("kernel_size", kernel_size), "use fewer or wider filters, or a smaller kernel_size"
    limits.enforce("kernel_size", size, limits.TAPS, cure)
    limits.enforce("n_filters x kernel_size", n_filters * size, limits.BANK_TAPS, cure)
    return size


def ample(order: Tensor, decay: Tensor) -> int:
    """Twice the length at which no filter loses 1e-6 of its energy, so that the longest has room to grow."""
    size = 32 * math.ceil((2 * float(gammatone.needed_length(order, decay, 1e-6).max()) + 2) / 32)
    return 2 * size if gammatone.outgrown(order, decay, size) else size  # Orders near 0.5 have slower tails.


def allowed(size: int, n_filters: int) -> int:
    return min(size, limits.TAPS, limits.BANK_TAPS // n_filters)


def grow(length: KernelLength, order: Tensor, decay: Tensor) -> None:
    """Lengthen it if these filters have outgrown it."""
    if gammatone.outgrown(order, decay, length.size):
        length.size = max(length.size, allowed(ample(order, decay), len(order)))


def forget(length: KernelLength) -> None:
    """The filters have been replaced, so what was known of the earlier ones no longer counts."""
    length.tails = length.size if length.tails else 0
    _in_flight.pop(length, None)


def watch(length: KernelLength, order: Tensor, decay: Tensor) -> None:
    """:func:`grow`, in an eager call. Only the first call waits for a CUDA device; the others judge an earlier one."""
    if not order.is_cuda:
        if not order.is_meta:
            grow(length, order.cpu(), decay.cpu())
        return
    if choice.capturing(order.device):
        return
    shape, arrival = _in_flight.get(length) or (torch.stack([order, decay]).cpu(), None)
    if arrival is None or arrival.query():
        grow(length, *shape)
        shape = torch.stack([order, decay]).to("cpu", non_blocking=True)
        _in_flight[length] = shape, torch.cuda.current_stream(order.device).record_event()


def _blanks(order: Tensor, decay: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty((), dtype=torch.int64, device="cpu"), order.new_empty(())


@operation("kernel_length", _blanks, torch.Tag.cudagraph_unsafe)
def watched(order: Tensor, decay: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
    """:func:`watch`, where a compiler or a transform hides the values.

    Returns the size, on the CPU; and a 1 beside the filters, for a graph that needs no size but must keep this call.
    """
    length = _by_token[int(token)]
    watch(length, order.flatten(), decay.flatten())
    return torch.tensor(length.size, device="cpu"), order.new_ones(())


@torch.library.register_vmap(watched)
def _(info: Any, axes: tuple[int | None, ...], order: Tensor, decay: Tensor, token: Tensor) -> tuple[Any, Any]:
    """Banks that are mapped over share one length."""
    rows = [row if axis is None else row.movedim(axis, 0) for row, axis in zip((order, decay), axes, strict=False)]
    return watched(*torch.broadcast_tensors(*rows), token), (None, None)
