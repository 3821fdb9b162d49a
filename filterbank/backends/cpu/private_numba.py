"""The private names of Numba that this package uses. Without them, kernels are compiled again in each process."""

import contextlib
import pickle
from typing import Any


def cache_on_disk(compiled: Any) -> None:
    """As ``cache=True``, except that a full disk, a damaged file or the lack of a folder to write in is no error."""
    with contextlib.suppress(ImportError, AttributeError, RuntimeError, OSError):
        from numba.core.caching import FunctionCache

        cache = FunctionCache(compiled.py_func)
        cache.save_overload = _unless_the_disk_is_full(cache.save_overload)  # type: ignore[method-assign]
        cache.load_overload = _unless_it_is_damaged(cache.load_overload, cache.flush)  # type: ignore[method-assign]
        compiled._cache = cache


def _unless_the_disk_is_full(save: Any) -> Any:
    def tolerant(*args: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # Saving also reads the index.
            save(*args)

    return tolerant


def _unless_it_is_damaged(load: Any, flush: Any) -> Any:
    def tolerant(*args: Any) -> Any:
        try:
            return load(*args)
        except Exception:  # A power cut leaves files empty or cut, which the unpickler fails on in any way.
            _unless_the_disk_is_full(flush)()  # With an empty index, the kernel is compiled and saved again.
            return None

    return tolerant
