"""What the back ends say to someone who is waiting."""

import functools
import sys
import warnings


@functools.cache
def compiling(kind: str) -> None:
    """Say once, and only on a terminal, why this call is slow."""
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"filterbank: compiling {kind} kernels; this takes a while, once, and is then cached", file=sys.stderr)


@functools.cache
def by_fft(reason: str) -> None:
    """Say once what a GPU runs the filters by, if it is not our kernels."""
    warnings.warn(f"{reason}, so filters run by FFT on this GPU, which is as right and slower", stacklevel=2)
