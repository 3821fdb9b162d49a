"""Any stretch of a file, exactly as a read from its start gives it.

A compressed file is decoded once for its true length and a checksum of each block. After a seek, which may land
anywhere and may take a while to settle, the wanted blocks are known by those sums. If they do not all turn up, the file
is read from its start.
"""

import functools
import itertools
import zlib
from typing import NamedTuple

import numpy as np

from ..core import limits
from .decoders import Source

_STEP = 2**12  # samples in a block, where the decoder lets us choose
_RUN_UP = 2**16  # samples for a decoder to settle in
_NEAR = 2**20  # Up to this sample, reading from the start is quick.


class _Index(NamedTuple):
    edges: np.ndarray  # where each block starts, and where the last one ends
    sums: np.ndarray


def length(source: Source) -> int:
    """The true number of samples."""
    return source.frames if source.frames is not None else int(_index(source).edges[-1])


def stretch(source: Source, first: int, last: int) -> np.ndarray:
    """``(n, channels)`` samples from ``first`` up to ``last``, or to the end."""
    if source.frames is not None:
        return _take(source, first, 0, last - first, last - first)
    if first > _NEAR and (found := _by_seeking(source, first, last)) is not None:
        return found
    return _take(source, 0, first, last, _STEP)


@functools.lru_cache(maxsize=1024)
def _index(source: Source) -> _Index:
    edges, sums = [0], []
    for block in source.blocks(0, _STEP):
        edges.append(edges[-1] + len(block))
        sums.append(zlib.crc32(block.data))
        limits.enforce(f"the length of {source.path}", edges[-1], limits.AUDIO_SAMPLES, "split the file")
    return _Index(np.array(edges), np.array(sums, np.uint32))


def _take(source: Source, seek: int, first: int, last: int, size: int) -> np.ndarray:
    parts, place = [np.zeros((0, source.channels), np.float32)], 0
    for block in source.blocks(seek, size):
        if place + len(block) > first:
            parts.append(block[max(first - place, 0) : last - place])
        if (place := place + len(block)) >= last:
            break
    return np.concatenate(parts)


def _by_seeking(source: Source, first: int, last: int) -> np.ndarray | None:
    edges, sums = _index(source)
    begin, low, high = (int(edges.searchsorted(sample, "right")) - 1 for sample in (first - _RUN_UP, first, last - 1))
    wanted, found = sums[low : high + 1].tolist(), {}
    missing = set(wanted)
    try:
        for block in itertools.islice(source.blocks(int(edges[begin]), _STEP), 2 * (high + 1 - begin)):
            if (key := zlib.crc32(block.data)) in missing:
                found[key] = block
                missing.remove(key)
                if not missing:
                    return np.concatenate([found[key] for key in wanted])[first - edges[low] : last - edges[low]]
    except ValueError:  # Some formats can't seek at all.
        pass
    return None
