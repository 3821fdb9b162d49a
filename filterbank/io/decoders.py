"""Two decoders behind one face, and the choice between them.

libsndfile reads what it can read whole. FFmpeg reads the rest: formats that libsndfile lacks, and compressed files that
have holes or whose header understates their length. Either way, what comes out is checked against what the file claims.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.files import PathLike, existing_file
from . import ffmpeg, sndfile

BLOCK = 2**20  # values per read
_SLACK = 0.3  # seconds by which the packets of a whole file may outlast its samples


class Source(NamedTuple):
    """A file as it now is.

    Attributes:
        stamp: Its size and time of change, so that nothing cached outlives the file.
        frames: Its length, only where that and its seeks can be trusted.
        least: The fewest samples that libsndfile must give, if the file is whole.
        doubt: What is known to be wrong with it, to follow its name.
    """

    path: str
    stamp: tuple[int, int]
    rate: int
    channels: int
    frames: int | None
    least: int = 0
    by_ffmpeg: bool = False
    doubt: str = ""

    def blocks(self, start: int = 0, size: int = 0) -> Iterator[np.ndarray]:
        """``(n, channels)`` float32 blocks. Only a file that has ``frames`` can begin at another ``start``."""
        told, most = bool(start or self.doubt), max(BLOCK // self.channels, 1)

        def tell(fault: str) -> None:
            nonlocal told
            if not told:
                _warn(self.path, fault)
            told = True

        with _explained(self.path):
            if self.by_ffmpeg:
                yield from ffmpeg.blocks(self.path, self.rate, self.channels, tell)
                return
            done = 0
            for block in sndfile.blocks(self.path, start, min(size or most, most)):
                done += len(block)
                yield block
            if done < self.least:
                tell(f"{ffmpeg.ends_early(done / self.rate, self.least / self.rate)}; it is cut, damaged or spliced")


def source(path: PathLike) -> Source:
    status = existing_file(path).stat()
    found = _examine(os.fspath(path), (status.st_size, status.st_mtime_ns))
    if found.doubt:
        _warn(found.path, found.doubt)
    return found


def empty(path: PathLike) -> ValueError:
    return ValueError(f"{path} holds no samples, by its header; if it should, rewrite it with `ffmpeg -i FILE out.wav`")


def _warn(path: str, fault: str) -> None:
    """From this one line, so that Python shows it once however often the file is read."""
    warnings.warn(f"{path} {fault}", stacklevel=1)


@functools.lru_cache(maxsize=4096)
def _examine(path: str, stamp: tuple[int, int]) -> Source:
    try:
        with _explained(path):
            header = sndfile.header(path, stamp[0])
        if not header.frames:
            raise empty(path)
    except ValueError:
        with contextlib.suppress(EOFError):
            return _by_ffmpeg(path, stamp, ffmpeg.survey(path))
        raise
    frames = header.frames if header.exact else None
    found = Source(path, stamp, header.rate, header.channels, frames, header.frames, doubt=header.doubt)
    if not header.compressed and not header.doubt:
        return found
    try:
        seen = ffmpeg.survey(path)
        if seen.broken or seen.seconds > header.frames / header.rate + _SLACK:
            return _by_ffmpeg(path, stamp, seen)
    except EOFError as error:
        return found._replace(doubt=found.doubt or f"may not be read to its end: {error}" * header.compressed)
    if seen.kind == "mp3" and seen.stated is None:  # Its length is then a guess from the first frame's bit rate.
        found = found._replace(least=round((seen.seconds - _SLACK) * header.rate))
    return found


def _by_ffmpeg(path: str, stamp: tuple[int, int], seen: ffmpeg.Survey) -> Source:
    doubt = "has damaged or missing frames" * (
        seen.broken and seen.kind in ("mp3", "aac", "avi")
    )  # They carry no times.
    doubt = "is two files joined end to end, and only the first is read" if seen.joined else doubt
    return Source(path, stamp, *ffmpeg.form(path), None, by_ffmpeg=True, doubt=doubt)


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    import soundfile

    try:
        yield
    except (soundfile.SoundFileError, TypeError, EOFError) as error:  # soundfile raises TypeError for headerless files.
        kind = os.path.splitext(path)[1].lstrip(".").upper() or "audio"
        reason = getattr(error, "error_string", str(error)).rstrip(". ")
        raise ValueError(
            f"{path} can't be read as {kind} ({reason}); convert it, as with `ffmpeg -i FILE out.wav`"
        ) from None
