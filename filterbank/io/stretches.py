"""Any stretch of a file, as a read from its start gives it.

A seek in a compressed file may land anywhere, and its decoder may never settle to the same samples. So such a file is
decoded once, into a temporary file that has no name and goes with the process.
"""

import functools
import mmap
import os
import shutil
import tempfile
import threading
from typing import IO, NamedTuple

import numpy as np

from ..core import limits
from .decoders import Source


class _Decoded(NamedTuple):
    """Where a file's float32 samples lie. They are not kept if that would take over half of the free disk."""

    frames: int
    store: IO[bytes] | None
    offset: int


def length(source: Source) -> int:
    """The true number of samples."""
    return source.frames if source.frames is not None else _decoded(source).frames


def stretch(source: Source, first: int, last: int) -> np.ndarray:
    """``(n, channels)`` samples from ``first`` up to ``last``, or to the end."""
    if source.frames is not None:
        return _take(source, first, 0, last - first)
    frames, store, offset = _decoded(source)
    if store is None or first >= frames:
        return _take(source, 0, first, last)
    start, count = offset + 4 * source.channels * first, source.channels * (min(last, frames) - first)
    early = start % mmap.ALLOCATIONGRANULARITY
    with mmap.mmap(store.fileno(), early + 4 * count, access=mmap.ACCESS_READ, offset=start - early) as mapped:
        return np.frombuffer(mapped, np.float32, count, early).reshape(-1, source.channels).copy()


@functools.cache
def _store(process: int) -> tuple[IO[bytes], threading.Lock]:
    """One for each process. A forked worker reads its parent's, and adds only to its own."""
    return tempfile.TemporaryFile(), threading.Lock()


@functools.cache
def _decoded(source: Source) -> _Decoded:
    store, lock = _store(os.getpid())
    with lock:
        offset, frames = store.seek(0, os.SEEK_END), 0
        room = (shutil.disk_usage(tempfile.gettempdir()).free - offset) // 2
        for block in source.blocks():
            frames, room = frames + len(block), room - block.nbytes
            limits.enforce(f"the length of {source.path}", frames, limits.AUDIO_SAMPLES, "split the file")
            if room >= 0:
                store.write(block.data)
        store.truncate(None if room >= 0 else offset)
        store.flush()
    return _Decoded(frames, store if room >= 0 else None, offset)


def _take(source: Source, seek: int, first: int, last: int) -> np.ndarray:
    parts, place = [np.zeros((0, source.channels), np.float32)], 0
    for block in source.blocks(seek, last):
        parts += [block[max(first - place, 0) : last - place]] * (place + len(block) > first)
        if (place := place + len(block)) >= last:
            break
    return np.concatenate(parts)
