"""Using a module's weights without training them."""

import copy
from typing import Any, TypeVar, cast

import torch
from torch import nn

from ..bank import Gammachirp, Gammatone
from ..core import private_torch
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
    if not private_torch.HAS_TABLES:  # Then it holds the same tensors, at least.
        twin = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
        for part in twin.modules():
            vars(part)["is_detached"] = True
        return twin
    twin = copy.copy(module)
    private_torch.replace_children(twin, {name: _view(child) for name, child in module.named_children()})
    vars(twin)["is_detached"] = True
    return twin


class _Detached(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not private_torch.HAS_TABLES:
            # Each slot is named once: given a submodule under two names, functional_call leaves it detached for good.
            still = {
                name: value.detach()
                for prefix, part in self.module.named_modules()
                for name, value in part.named_parameters(prefix, recurse=False, remove_duplicate=False)
            }
            return torch.func.functional_call(self.module, still, args, kwargs, tie_weights=False)
        # functional_call refuses to be traced and to take a scripted module, so the same swap is made by hand.
        tables = map(private_torch.parameter_table, self.module.modules())
        slots = [(table, *entry) for table in tables for entry in table.items()]
        try:
            for table, name, value in slots:
                if value is not None:
                    table[name] = value.detach()
            return self.module(*args, **kwargs)
        finally:
            for table, name, value in slots:
                table[name] = value
