"""Any stretch of a file, as a read from its start gives it.

A compressed file is decoded once, for its true length and a fingerprint of each block. After a seek, which may land
anywhere and may take a while to settle, the wanted blocks are known by those. If they do not turn up, the file is read
from its start.

Some decoders never settle to the very same samples, and AC-3 and AAC fill bands with noise of their own making. Far
into a file, where reading from the start would be slow, blocks that differ only by that much are taken.
"""

import functools
import itertools
import zlib
from typing import NamedTuple

import numpy as np

from ..core import limits
from .decoders import Source

_STEP = 2**12  # samples in a block, where the decoder lets us choose
_RUN_UP = 2**14  # samples for a decoder to settle in
_NEAR = 2**15  # Up to this sample, reading from the start is as quick as seeking.
_FAR = 2**17  # From this sample on, blocks need only be alike.
# The relative error allowed, by whether FFmpeg decodes. Its blocks are whole frames, and a wrong one is 1.4 off.
_ALIKE = {False: 1e-3, True: 0.25}
_PROBES = np.random.default_rng(0).standard_normal((4, 2**13), np.float32)


class _Index(NamedTuple):
    edges: np.ndarray  # where each block starts, and where the last one ends
    sums: np.ndarray  # a checksum of each
    sketches: np.ndarray  # and four random projections


def length(source: Source) -> int:
    """The true number of samples."""
    return source.frames if source.frames is not None else int(_index(source).edges[-1])


def stretch(source: Source, first: int, last: int) -> np.ndarray:
    """``(n, channels)`` samples from ``first`` up to ``last``, or to the end."""
    if source.frames is not None:
        return _take(source, first, 0, last - first, last - first)
    for early in _seek_errors(source) if first > _NEAR else ():
        if (found := _by_seeking(source, first, last, early)) is not None:
            return found
    return _take(source, 0, first, last, _STEP)


@functools.lru_cache(maxsize=1024)
def _index(source: Source) -> _Index:
    edges, sums, sketches = [0], [], []
    for block in source.blocks(0, _STEP):
        edges.append(edges[-1] + len(block))
        sums.append(zlib.crc32(block.data))
        sketches.append(_sketch(block))
        limits.enforce(f"the length of {source.path}", edges[-1], limits.AUDIO_SAMPLES, "split the file")
    return _Index(np.array(edges), np.array(sums, np.uint32), np.array(sketches))


def _take(source: Source, seek: int, first: int, last: int, size: int) -> np.ndarray:
    parts, place = [np.zeros((0, source.channels), np.float32)], 0
    for block in source.blocks(seek, size):
        if place + len(block) > first:
            parts.append(block[max(first - place, 0) : last - place])
        if (place := place + len(block)) >= last:
            break
    return np.concatenate(parts)


def _sketch(block: np.ndarray) -> np.ndarray:
    values = block.ravel()[: _PROBES.shape[1]]
    return (_PROBES[:, : len(values)] * values).sum(1)


@functools.lru_cache(maxsize=1024)
def _seek_errors(source: Source) -> tuple[int, ...]:
    """How late a seek may land. In some Opus files, libsndfile overshoots by the encoder's delay."""
    if source.kind != "ogg" or source.by_ffmpeg:
        return (0,)
    with open(source.path, "rb") as file:
        header = file.read(256).partition(b"OpusHead")[2]
    delay = int.from_bytes(header[2:4], "little") * source.rate // 48000
    return (0, delay) if delay else (0,)


def _by_seeking(source: Source, first: int, last: int, early: int) -> np.ndarray | None:
    edges, sums, sketches = _index(source)
    last = min(last, int(edges[-1]))
    begin, low, high = (int(edges.searchsorted(sample, "right")) - 1 for sample in (first - _RUN_UP, first, last - 1))
    wanted, count, seen, found = slice(low, high + 1), high + 1 - low, [], []
    if count < 1:
        return None
    sizes = np.diff(edges[low : high + 2]).tolist()
    try:
        for block in itertools.islice(source.blocks(int(edges[begin]) - early, _STEP), 2 * (high + 1 - begin) + 16):
            seen.append(block)
            run = [*seen[-count:-1], block[: sizes[-1]]]  # Entered midway, an MP3 keeps the padding at its end.
            if list(map(len, run)) != sizes:
                continue
            if all(zlib.crc32(block.data) == want for block, want in zip(run, sums[wanted], strict=True)):
                found = run
                break
            if first > _FAR and len(seen) > high - begin and (found := _alike(source, seen, sketches[wanted])):
                break
    except ValueError:  # Some formats can't seek at all.
        pass
    return np.concatenate(found)[first - edges[low] : last - edges[low]] if found else None


def _alike(source: Source, blocks: list[np.ndarray], sketches: np.ndarray) -> list[np.ndarray]:
    """The run of these blocks that is most like the sketches, if it is near enough."""
    runs = np.lib.stride_tricks.sliding_window_view(np.array(list(map(_sketch, blocks))), sketches.shape)[:, 0]
    errors = np.linalg.norm(runs - sketches, axis=(1, 2))
    near = errors.min() <= _ALIKE[source.by_ffmpeg] * np.linalg.norm(sketches)
    return blocks[errors.argmin() :][: len(sketches)] if near else []
