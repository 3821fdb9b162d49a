"""What PyTorch is doing with this call, and what that means for an operation with its own backward."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ..core import private_torch
from . import choice


def portable() -> bool:
    """Is the call being recorded into a graph that must run without this package, at any length?"""
    if torch.jit.is_scripting():
        return True
    else:
        return torch.jit.is_tracing() or private_torch.exporting()


def transformed() -> bool:
    """Is a ``torch.func`` transform or forward-mode autograd active? Custom operations have no rules for those."""
    return private_torch.transformed()


def wants_grad(*tensors: Tensor) -> bool:
    """Will autograd record this call? Only this, never ``train()`` or ``eval()``, chooses a forward path."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def eager() -> bool:
    """Is nothing recording or transforming this call, so that it may look at values and reuse earlier results?"""
    if torch.jit.is_scripting():
        return False
    else:
        recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return not (recorded or private_torch.intercepted() or private_torch.transformed())


def full_precision(x: Tensor) -> contextlib.AbstractContextManager[object]:
    """Suspend autocast: 8 or 11 bits cannot carry the 80 dB between a loud band and a quiet one."""
    kind = x.device.type
    if kind in ("cpu", "cuda", "mps", "xpu") and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return contextlib.nullcontext()


def in_worker() -> bool:
    """Is this a ``DataLoader``'s worker? It has only copies of the parameters, and can't send a graph back."""
    return choice.now(_in_worker)


def _in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def differentiable_grads(
    reference: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """Gradients through a plain-torch ``reference``, for a backward pass that will itself be differentiated."""
    with full_precision(grad):
        # Fresh views make these partial derivatives, even where one input was computed from another.
        views = [tensor.view_as(tensor) for tensor in inputs]
        chosen = [view for view, want in zip(views, wanted, strict=True) if want]
        grads = iter(torch.autograd.grad(reference(*views), chosen, grad, create_graph=True))
    return [next(grads) if want else None for want in wanted]


@functools.cache
def _thread(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no threads."""
    return ThreadPoolExecutor(1)


def pulled_back(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    """A plain-torch function's value, and then its inputs' gradients, from inside a custom operation.

    torch turns autograd off there, but only in the operation's own thread.
    """
    stream = torch.cuda.current_stream(grad.device) if grad.is_cuda else None

    def work() -> tuple[Tensor, ...]:
        # Autograd's own thread for the device may be the one that waits for this.
        with (
            torch.autograd.set_multithreading_enabled(False),
            torch.cuda.stream(stream) if stream else contextlib.nullcontext(),
        ):
            leaves = [tensor.clone().requires_grad_() for tensor in inputs]
            out = function(*leaves)
            return out.detach(), *torch.autograd.grad(out, leaves, grad, materialize_grads=True)

    return _thread(os.getpid()).submit(work).result()
