"""What the back ends say to someone who is waiting."""

import functools
import sys


@functools.cache
def compiling(kind: str) -> None:
    """Say once, and only on a terminal, why this call is slow."""
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"filterbank: compiling {kind} kernels; this takes a while, once, and is then cached", file=sys.stderr)
