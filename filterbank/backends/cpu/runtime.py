"""Compiling kernels, and running them on as many threads as torch is set to use."""

import contextlib
import ctypes
import gc
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba import extending
from numba.core import event
from torch import Tensor

from ...core import private_torch
from .. import choice
from . import private_numba, sources

Task = TypeVar("Task")

# Sums may be reordered and fused, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_WORKER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Compiling(event.Listener):
    """Numba tells of a compilation only when the cache has missed, and makes one at a time.

    The garbage collector waits meanwhile: it would walk all of torch's objects many times, for a tenth of the time.
    """

    paused_for: Any = None

    def on_start(self, started: Any) -> None:
        if (dispatcher := started.data["dispatcher"]).py_func.__module__.startswith("filterbank."):
            choice.announce_compiling("CPU")
            if gc.isenabled():
                self.paused_for = dispatcher
                gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _Compiling())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, without the GIL, and cache the code on disk if any cache folder can be written."""
    source = Path(function.__code__.co_filename)
    if (
        cached := source.is_file()
    ):  # In a zip or a frozen application, nothing could tell a stale cache from a good one.
        function.__qualname__ += f".{sources.fingerprint(source)}"  # It names the cache's files.
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    if cached:
        private_numba.cache_on_disk(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It needs no wrapper for Python, which saves compiling time."""
    return numba.njit(**_INNER)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into each kernel that calls it."""
    return numba.njit(forceinline=True, **_INNER)(function)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's, typed as callers see it: without the first argument, which is the compiler's."""
    return extending.intrinsic(function)


def constant(number: int) -> tuple[int, ...]:
    """A number or a flag for a kernel to read by ``len``. A tuple's length is in its type, so it is compiled in."""
    return (0,) * number


def array(tensor: Tensor) -> np.ndarray:
    """A contiguous NumPy view of a CPU tensor."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def empty(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """A buffer for a kernel to fill. All of them come from here, so that the tests can poison them."""
    return _allocate(shape, dtype)


_allocate = np.empty


def _forget_openmp() -> None:
    global _openmp
    _openmp = None


# After each torch operation its OpenMP workers spin for milliseconds, and would fight threads of our own for the
# cores. So tasks run on those workers where they can be found. A forked child has lost them, and must not wait.
# On two cores, plain threads make a cochleagram 36% slower for one clip, 23% with backward, and 7 to 19% for sixteen.
_openmp = private_torch.openmp()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_openmp)


_reserved = 0  # the threads that `kernels_only` has taken from torch


@contextlib.contextmanager
def kernels_only() -> Iterator[None]:
    """Run torch on one thread, and our kernels on as many plain threads as it had.

    For loops of long kernels and small torch operations, where torch's workers would burn a core by spinning.
    """
    global _reserved
    before, threads = _reserved, torch.get_num_threads()
    _reserved = thread_count()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _reserved = before
        torch.set_num_threads(threads)


def thread_count() -> int:
    return _reserved or torch.get_num_threads()


def run(work: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Call ``work`` on each task, on up to ``torch.get_num_threads()`` threads. It must not call torch."""
    queue = list(tasks)
    threads = min(thread_count(), len(queue)) if len(queue) > 1 else 1
    pending = iter(queue)
    errors: list[BaseException] = []

    def drain(_: object = None) -> None:
        try:
            for task in pending:
                if errors:
                    break
                work(task)
        except BaseException as error:  # An exception cannot cross the C frames above, so it is carried out.
            errors.append(error)

    if threads <= 1:
        drain()
    elif _openmp is not None and not _reserved:
        _openmp(_WORKER(drain), None, torch.get_num_threads(), 0)
    else:
        helpers = [threading.Thread(target=drain) for _ in range(threads - 1)]
        for helper in helpers:
            helper.start()
        drain()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]


def shares(count: int, each: int = 1) -> list[slice]:
    """``range(count)`` cut into ``each`` slices per thread, or left whole for a single thread."""
    threads = thread_count()
    parts = max(1, min(threads * each, count)) if threads > 1 else 1
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
