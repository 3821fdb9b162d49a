"""How a bank or a layer persists.

A module is its constructor's arguments, its leaves with their start, and a few whole numbers that may change later,
such as the kernel's length. Those decide shapes, so the module works with Python's ints and mirrors each in a buffer.
Averaging or sharding may spoil a buffer, so a state dict gets the true values anew. Files are made from the same parts.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..backends import choice, modes
from ..core.private_torch import SeesStateDicts, own_buffer

# torch.compile can hand a module's id to code that it does not trace. In torch 2.11 it can't hand over the module.
_by_id: "weakref.WeakValueDictionary[int, Persistent]" = weakref.WeakValueDictionary()


def _heed_by_id(number: int) -> bool:
    if (module := _by_id.get(number)) is not None:
        module.heed_now()
    return True


class Persistent(SeesStateDicts):
    """A module that remembers what its constructor gave it, and keeps its whole numbers in its state dict."""

    def __init__(self) -> None:
        super().__init__()
        self._start: dict[str, Any] = {}
        self._mirrored: dict[str, Any] = {}  # what each buffer was last known to hold
        self._heeded = False  # whether they have been read on their present device
        _by_id[id(self)] = self

    def reset_parameters(self) -> None:
        """Go back to the values that the constructor's arguments gave. What is frozen stays frozen."""
        for child in self.children():
            if isinstance(child, Persistent):
                child.reset_parameters()
        self.restore({name: self._start[name] for name in self.stored()})
        self.mirror()

    # The methods from here on are for the rest of this package. They are not public.

    def arguments(self) -> dict[str, Any]:
        """Plain keyword arguments that build it, but for a layer's bank."""
        return {}

    def stored(self) -> dict[str, Any]:
        """Each buffer's name and its true value."""
        return {}

    def restore(self, stored: dict[str, Any]) -> None:
        """Take on, or refuse, some of those."""

    def add_buffers(self) -> None:
        for name, value in self.stored().items():
            self._start[name] = self._mirrored[name] = value
            self.register_buffer(name, made(torch.tensor(value, device="cpu"), torch.int64))

    def mirror(self) -> None:
        """Write the true values into the buffers."""
        for name, value in self.stored().items():
            if (buffer := getattr(self, name, None)) is not None:
                buffer.data.copy_(torch.tensor(value, device="cpu"))
            self._mirrored[name] = value

    def heed_buffers(self) -> None:
        """Take on numbers that were written straight into the buffers, as DDP writes those of the first rank.

        Off the CPU, looking means waiting, so only the first call after a move looks. So does ``torch.compile``.
        """
        if torch.compiler.is_dynamo_compiling():
            choice.now(_heed_by_id, id(self))
        elif not modes.portable() and not modes.transformed():
            self.heed_now()

    def check_rebuildable(self, kind: type[nn.Module]) -> None:
        """Refuse a subclass that a file, which loads as ``kind``, would not give back whole."""
        tensors = dict([*self.named_parameters(), *self.named_buffers()])
        extra = [name for name in tensors if not any(part.startswith(("raw_", "stored_")) for part in name.split("."))]
        extra += [name for name in ("forward", "step") if getattr(type(self), name, None) != getattr(kind, name, None)]
        if extra:
            raise TypeError(
                f"this {type(self).__name__} would load as a plain {kind.__name__}, without its own "
                f"{', '.join(extra)}; save its state_dict() instead"
            )

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        given = {name: state_dict[prefix + name] for name in self.stored() if prefix + name in state_dict}
        self.restore({name: whole_numbers(buffer) for name, buffer in given.items() if not buffer.is_meta})
        self._mirrored.update({name: value for name, value in self.stored().items() if name in given})
        self._put(state_dict, prefix)

    def after_saving(self, state_dict: dict[str, Any], prefix: str) -> None:
        self._put(state_dict, prefix)

    def after_moving(self) -> None:
        self._heeded = False

    def __setattr__(self, name: str, value: Any) -> None:
        """transformers loads a model by setting each tensor in turn, and makes every parameter trainable."""
        if isinstance(value, Tensor):
            if name.startswith("stored_") and type(value) is Tensor and name in self.stored() and not value.is_meta:
                self.restore({name: whole_numbers(value)})
            elif isinstance(old := getattr(self, name, None), _BlankLeaf) and isinstance(value, nn.Parameter):
                value.requires_grad_(old.requires_grad)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_mirrored": {}, "_heeded": False} | state)
        _by_id[id(self)] = self
        if "_start" not in state:  # The first two releases did not keep it, so the values in the pickle stand in.
            self._start = self.stored()
        if "_mirrored" not in state:
            for name, value in self.stored().items():
                if not hasattr(self, name):
                    self.register_buffer(name, torch.tensor(value, device="cpu"))
            self.mirror()

    def heed_now(self) -> None:
        """:meth:`heed_buffers`, where nothing is being recorded."""
        for name, known in self._mirrored.items():
            buffer = own_buffer(self, name)
            if type(buffer) is not Tensor or buffer.is_meta:
                return
            if not buffer.is_cpu and (self._heeded or choice.capturing(buffer.device)):
                return
            if (held := buffer.tolist()) != known:
                lower = torch.tensor(known, device="cpu") - torch.tensor(held, device="cpu")
                if lower.min() < 0 or (lower > 1 + 0.002 * buffer.cpu()).any():  # more than an average's rounding
                    self.restore({name: whole_numbers(buffer)})
                self._mirrored[name] = held
        vars(self)["_heeded"] = True

    def _put(self, state_dict: dict[str, Any], prefix: str) -> None:
        for name, value in self.stored().items():
            if prefix + name in state_dict:
                state_dict[prefix + name] = torch.tensor(value, device=state_dict[prefix + name].device)


def whole_numbers(buffer: Tensor) -> Any:
    """An average of several state dicts has floats in them."""
    return buffer.cpu().double().round().long().tolist()


def drifted(stored: int, true: int, share: float) -> bool:
    """Is it equal, or lower by at most this share? A moving average of integers rounds down, now and then."""
    return 0 <= true - stored <= share * true


def made(values: Tensor, dtype: torch.dtype | None = None) -> Any:
    """A tensor with these CPU values, on the default device. Without a type, it is a parameter of the default one."""
    empty = torch.empty(values.shape, dtype=dtype)
    if empty.is_meta:
        return _Blank.like(empty, values) if dtype else _BlankLeaf.like(empty.requires_grad_(), values)
    return empty.copy_(values) if dtype else nn.Parameter(empty.copy_(values))


def was_blank(tensor: Tensor) -> bool:
    """Does it hold starting values only because it was made in the likeness of a tensor on the meta device?"""
    return hasattr(tensor, "from_blank")


class _Blank(Tensor):
    """A tensor on the meta device, whose ``empty_like`` holds its starting values.

    That call is how ``to_empty`` gives it memory, and how transformers fills in what a checkpoint lacks. Neither calls
    ``reset_parameters`` afterwards.
    """

    start: Tensor

    @classmethod
    def like(cls, meta: Tensor, start: Tensor) -> Any:
        blank: Any = meta.detach().as_subclass(cls).requires_grad_(meta.requires_grad)
        blank.start = start
        return blank

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), self.like(self, self.start))

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = nn.Parameter.__torch_function__(function, types, args, kwargs or {})  # as for a plain tensor
        if function is torch.empty_like and (start := getattr(args[0], "start", None)) is not None:
            out.detach().copy_(start.to(out.dtype))
            out.from_blank = True
        return out


class _BlankLeaf(_Blank, nn.Parameter):
    pass
