"""The private names of Numba that this package uses. Without them, kernels are compiled again in each process."""

import contextlib
from typing import Any


def cache_on_disk(compiled: Any) -> None:
    """As ``cache=True``, except that a full disk, or the lack of a folder to write in, is no error."""
    with contextlib.suppress(ImportError, AttributeError, RuntimeError):
        from numba.core.caching import FunctionCache

        cache = FunctionCache(compiled.py_func)
        cache.save_overload = _unless_the_disk_is_full(cache.save_overload)  # type: ignore[method-assign]
        compiled._cache = cache


def _unless_the_disk_is_full(save: Any) -> Any:
    def tolerant(*args: Any) -> None:
        with contextlib.suppress(OSError):
            save(*args)

    return tolerant
