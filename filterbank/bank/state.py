"""How a bank or a layer persists.

A module is its constructor's arguments, its leaves, and a few whole numbers that may change later, such as the kernel's
length. Those decide shapes, so the module works with Python's ints and mirrors each in a buffer. Casting, averaging or
sharding may spoil a buffer, so a state dict gets the true values anew. Files are made from the same three parts.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..core.private_torch import SeesStateDicts


class Persistent(SeesStateDicts):
    """A module that remembers what its constructor gave it, and keeps its whole numbers in its state dict."""

    def __init__(self) -> None:
        super().__init__()
        self._start: dict[str, Any] = {}

    def reset_parameters(self) -> None:
        """Go back to the values that the constructor's arguments gave. What is frozen stays frozen."""
        for child in self.children():
            if isinstance(child, Persistent):
                child.reset_parameters()
        self.restore({name: self._start[name] for name in self.stored()})
        with torch.no_grad():
            for name, tensor in (*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)):
                if name in self._start:
                    tensor.copy_(_tensor(self._start[name]).to(tensor.dtype))

    # The methods from here on are for the rest of this package. They are not public.

    def arguments(self) -> dict[str, Any]:
        """Plain keyword arguments that build it, but for a layer's bank."""
        return {}

    def stored(self) -> dict[str, Any]:
        """Each buffer's name and its true value."""
        return {}

    def restore(self, stored: dict[str, Any]) -> None:
        """Take on, or refuse, some of those."""

    def add_leaf(self, name: str, values: Tensor) -> None:
        """Register a parameter with these CPU values, on the default device and in the default type."""
        self._start[name], made = values.tolist(), torch.empty(values.shape)
        leaf = (
            _BlankLeaf.like(made.requires_grad_(), values)
            if made.is_meta
            else nn.Parameter(made.copy_(values.to(made.dtype)))
        )
        self.register_parameter(name, leaf)

    def add_buffers(self) -> None:
        for name, value in self.stored().items():
            self._start[name], made = value, torch.tensor(value)
            self.register_buffer(name, _Blank.like(made, _tensor(value)) if made.is_meta else made)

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
        self._take({name: state_dict[prefix + name] for name in self.stored() if prefix + name in state_dict})
        self.after_saving(state_dict, prefix)

    def after_saving(self, state_dict: dict[str, Any], prefix: str) -> None:
        for name, value in self.stored().items():
            if prefix + name in state_dict:
                state_dict[prefix + name] = torch.tensor(value, device=state_dict[prefix + name].device)

    def __setattr__(self, name: str, value: Any) -> None:
        """transformers loads a model by setting each tensor in turn, and makes every parameter trainable."""
        if isinstance(value, Tensor):
            if name.startswith("stored_") and type(value) is Tensor:
                self._take({name: value})
            elif isinstance(old := getattr(self, name, None), _BlankLeaf) and isinstance(value, nn.Parameter):
                value.requires_grad_(old.requires_grad)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_start" not in state:  # The first two releases did not keep it, so the values in the pickle stand in.
            self._start = {name: leaf.tolist() for name, leaf in self.named_parameters(recurse=False)} | self.stored()

    def _take(self, buffers: dict[str, Tensor]) -> None:
        """An average of several state dicts has floats in them."""
        self.restore({name: b.cpu().double().round().long().tolist() for name, b in buffers.items() if not b.is_meta})


def drifted(stored: int, true: int, share: float) -> bool:
    """Is it equal, or lower by at most this share? A moving average of integers rounds down, now and then."""
    return 0 <= true - stored <= share * true


def _tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")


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
        return out


class _BlankLeaf(_Blank, nn.Parameter):
    pass
