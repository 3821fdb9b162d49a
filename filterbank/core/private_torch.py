"""Every private name of torch that this package uses, each for a job that no public one does.

A release of torch may drop any of them. Each is therefore looked up once, and has a fallback that gives the right
result more slowly.
"""

import contextlib
import ctypes
import importlib
import operator
from typing import Any

import torch
from torch import Tensor, nn


def _has(path: str) -> bool:
    try:
        operator.attrgetter(path)(torch)
    except AttributeError:
        return False
    return True


_SEES_EXPORT = _has("compiler._is_exporting_flag")
_SEES_TRANSFORMS = _has("_C._are_functorch_transforms_active") and _has("autograd.forward_ad._current_level")
_SEES_DISPATCH_MODES = _has("_C._len_torch_dispatch_stack")
_ASSERTS_ON_DEVICE = _has("_assert_async")
HAS_TABLES = {"_modules", "_parameters", "_buffers"} <= set(vars(nn.Module()))


def exporting() -> bool:
    """Is ``torch.export`` recording? In torch 2.11 the public function also says so under ``torch.compile``."""
    return torch.compiler._is_exporting_flag if _SEES_EXPORT else torch.compiler.is_exporting()


def transformed() -> bool:
    """Might a ``torch.func`` transform or forward-mode autograd be active? Custom operations have no rules for them."""
    if not _SEES_TRANSFORMS:
        return True
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def intercepted() -> bool:
    """Might a dispatch mode be active, such as the one that makes fake tensors?"""
    return not _SEES_DISPATCH_MODES or torch._C._len_torch_dispatch_stack() > 0


def assert_on_device(condition: Tensor, message: str) -> bool:
    """Have the device itself check a condition, so that the host need not wait. Returns whether it will."""
    if _ASSERTS_ON_DEVICE:
        torch._assert_async(condition, message)
    return _ASSERTS_ON_DEVICE


def sizes_may_be_one() -> contextlib.AbstractContextManager[object]:
    """Inside this, ``torch.export`` does not assume that a dynamic size is at least 2."""
    try:
        config = importlib.import_module("torch.fx.experimental._config")
        return config.patch(backed_size_oblivious=config.backed_size_oblivious or True)
    except (ImportError, AttributeError):
        return contextlib.nullcontext()


def openmp() -> Any:
    """The function that runs work on torch's own OpenMP threads, or ``None``."""
    try:
        return ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None


def own_parameters(module: nn.Module) -> list[Any]:
    """``module.parameters(recurse=False)`` in a twentieth of the time, which a stream would spend on every chunk."""
    return [*module._parameters.values()] if HAS_TABLES else [*module.parameters(recurse=False)]


def own_buffer(module: nn.Module, name: str) -> Any:
    """``getattr`` in a twentieth of the time, likewise."""
    return module._buffers[name] if HAS_TABLES else getattr(module, name)


def own_child(module: nn.Module, name: str) -> Any:
    """The same for a submodule, or ``None``."""
    return module._modules.get(name) if HAS_TABLES else getattr(module, name, None)


def forward_hooks(module: nn.Module) -> list[Any]:
    """Those of a module and of its parts, or none if torch keeps them elsewhere."""
    tables = (
        vars(part).get(name, {}) for part in module.modules() for name in ("_forward_pre_hooks", "_forward_hooks")
    )
    return [hook for table in tables for hook in table.values()]


def parameter_table(module: nn.Module) -> dict[str, Any]:
    """The dictionary in which a module keeps its own parameters. It needs ``HAS_TABLES``."""
    return module._parameters


def replace_children(module: nn.Module, children: dict[str, nn.Module]) -> None:
    """Give a shallow copy other submodules, and leave those of its original alone. It needs ``HAS_TABLES``."""
    vars(module)["_modules"] = module._modules | children


class SeesStateDicts(nn.Module):
    """A module that may edit a state dict on its way in or out, and whose integer buffers no cast can change.

    The public hooks can't serve, since a shallow copy shares them with its original, and they fail once that is gone.
    """

    _version = 2  # torch notes this in a state dict, where releases before 0.2 have 1.

    def upgrade(self, state_dict: dict[str, Any], prefix: str, version: int | None) -> None:
        """Convert an earlier release's entries. ``version`` is ``None`` if the state dict has lost torch's notes."""

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Check or edit torch's copy of the state dict, whose keys for this module start with ``prefix``."""

    def after_moving(self) -> None:
        """The module has been through ``to``, ``to_empty`` or the like."""

    def after_saving(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Edit this module's entries."""

    def _apply(self, fn: Any, *args: Any, **kwargs: Any) -> Any:
        """``Module.type`` casts integers too, unlike ``to``, ``half`` and ``bfloat16``."""
        whole = {name: kept for name, kept in self.named_buffers(recurse=False) if kept.dtype == torch.int64}
        super()._apply(fn, *args, **kwargs)
        for name, now in list(self.named_buffers(recurse=False)):
            if name in whole and now.dtype != torch.int64:
                self.register_buffer(name, whole[name].to(now.device))
        self.after_moving()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, notes: Any, *args: Any) -> None:
        self.upgrade(state_dict, prefix, notes.get("version"))
        self.before_loading(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, notes, *args)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and not torch.compiler.is_compiling():  # Tracers know the buffers by their identity.
            self.after_saving(destination, prefix)
