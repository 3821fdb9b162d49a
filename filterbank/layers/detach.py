"""Using a module's weights without training them."""

import copy
from typing import Any, TypeVar, cast

import torch
from torch import nn

from ..bank import Gammachirp, Gammatone
from .loading import LAYERS

Module = TypeVar("Module", bound=nn.Module)

_OWN = (Gammatone, Gammachirp, *LAYERS.values())


def detached(module: Module) -> Module:
    """A view of ``module`` that passes gradients to its inputs and gives none to its parameters.

    The view shares the live weights, so it follows optimiser steps and device moves, and can sit in one graph with
    the module itself. No ``requires_grad`` flag changes. It works eagerly and under ``torch.compile`` and
    ``torch.jit.trace``. A view of one of this package's layers keeps that layer's methods, and can be scripted and
    exported too. A view of any other module can only be called, and not while another thread is using the module.

    >>> critic, action = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
    >>> detached(critic)(action).backward()
    >>> action.grad is None, critic.weight.grad is None
    (False, True)
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if all(type(part) in _OWN for part in module.modules()):
        return _view(module)
    return cast(Module, _Detached(module))


def _view(module: Module) -> Module:
    """A twin that holds the very same parameter and buffer dictionaries, and detaches each leaf as it reads it."""
    twin = copy.copy(module)
    children = {name: child and _view(child) for name, child in module._modules.items()}
    vars(twin).update(_modules=children, is_detached=True)
    return twin


class _Detached(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            # Each slot is named once: given a submodule under two names, functional_call leaves it detached for good.
            still = {
                name: value.detach()
                for prefix, part in self.module.named_modules()
                for name, value in part.named_parameters(prefix, recurse=False, remove_duplicate=False)
            }
            return torch.func.functional_call(self.module, still, args, kwargs, tie_weights=False)
        # functional_call refuses to be traced and to take a scripted module, so the same swap is made by hand.
        slots = [(part._parameters, *entry) for part in self.module.modules() for entry in part._parameters.items()]
        try:
            for table, name, value in slots:
                if value is not None:
                    table[name] = value.detach()  # type: ignore[assignment]
            return self.module(*args, **kwargs)
        finally:
            for table, name, value in slots:
                table[name] = value
