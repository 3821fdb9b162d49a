"""Two decoders behind one face, and the choice between them.

libsndfile reads what it can read to the end. FFmpeg, through PyAV, reads the rest: formats that libsndfile lacks, and
compressed files whose header understates their length.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import limits
from ..core.files import PathLike, existing_file

BLOCK = 2**20  # values per read
# Containers that hold their own audio. Left to itself, FFmpeg would follow a playlist to other files or hosts.
_CONTAINERS = "mp3,aac,mov,flac,ogg,matroska,asf,amr,ape,wv,ac3"
_PLAIN = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # No sample of these depends on the one before.
_WIDTHS = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")


class Source(NamedTuple):
    """A file as it now is. Only where its length and its seeks can be trusted does it have ``frames``."""

    path: str
    stamp: tuple[int, int]  # size and time of change, so that nothing cached outlives the file
    rate: int
    channels: int
    frames: int | None
    by_ffmpeg: bool = False
    doubt: str = ""

    def blocks(self, start: int = 0, size: int = 0) -> Iterator[np.ndarray]:
        """``(n, channels)`` float32 blocks. Without ``frames``, they begin only somewhere near ``start``."""
        with _explained(self.path):
            yield from _ffmpeg_blocks(self, start) if self.by_ffmpeg else _sndfile_blocks(self, start, size)


def source(path: PathLike) -> Source:
    status = existing_file(path).stat()
    found = _examine(os.fspath(path), (status.st_size, status.st_mtime_ns))
    if found.doubt:
        warnings.warn(found.doubt, stacklevel=3)
    return found


def empty(path: PathLike) -> ValueError:
    return ValueError(f"{path} holds no samples, by its header; if it should, rewrite it with `ffmpeg -i FILE out.wav`")


@functools.lru_cache(maxsize=4096)
def _examine(path: str, stamp: tuple[int, int]) -> Source:
    try:
        found, claimed, compressed = _ask_sndfile(path, stamp)
    except ValueError:
        if (other := _ask_ffmpeg(path, stamp, 0.0)) is None:
            raise
        return other
    if compressed or found.doubt:
        return _ask_ffmpeg(path, stamp, claimed / found.rate + 0.3) or found
    return found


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


@functools.cache
def _sound_file() -> Any:
    import soundfile

    class Onward(soundfile.SoundFile):
        def seekable(self) -> bool:
            """Or soundfile would seek after every read, which makes an MP3 decoder lose its place."""
            return False

    return Onward


def _native(path: str) -> str | bytes:
    return path if os.name == "nt" else os.fsencode(path)


def _ask_sndfile(path: str, stamp: tuple[int, int]) -> tuple[Source, int, bool]:
    """Also the length that the header claims, and whether the file is MPEG or Ogg."""
    import soundfile

    with _explained(path), soundfile.SoundFile(_native(path)) as file:
        limits.enforce(f"the sample rate of {path}", file.samplerate, limits.SAMPLE_RATE, "its header is damaged")
        cure = "its header is damaged or gives no length; rewrite it, as with `ffmpeg -i FILE out.wav`, or split it"
        limits.enforce(f"the length that {path} claims", file.frames, limits.AUDIO_SAMPLES, cure)
        if file.frames == 0:
            raise empty(path)
        found, compressed = Source(path, stamp, file.samplerate, file.channels, None), file.format in ("MP3", "OGG")
        claimed, plain = file.frames, file.seekable() and file.subtype.startswith(_PLAIN)
        width = _WIDTHS.get(file.subtype, 0) * file.channels * (file.format in ("WAV", "WAVEX", "AIFF"))
    if width and 0 <= stamp[0] - width * claimed <= 1024:  # The claim fills the file, as it nearly always does.
        return found._replace(frames=claimed), claimed, False
    if compressed or (rest := _after_the_audio(path)) is None:
        return found, claimed, compressed
    if rest > max(0.05 * stamp[0], 1024):
        found = found._replace(
            doubt=f"{path} goes on for {rest:,} bytes after the {claimed / found.rate:.3g} s that its header claims, "
            "which alone is read; if its recorder died, mend it with `ffmpeg -ignore_length 1 -i FILE out.wav`"
        )
    return found._replace(frames=claimed if plain else None), claimed, False


def _after_the_audio(path: str) -> int | None:
    """The bytes past the last sample that the header claims, unless they are tags. ``None`` if it can't be reached."""
    import soundfile

    with open(path, "rb") as raw:
        try:
            with _sound_file()(raw) as file:
                if soundfile.SoundFile.seekable(file):
                    file.seek(file.frames - 1)
                if not sum(iter(lambda: len(file.read(4096, "int16")), 0)):
                    return None
                end = raw.tell()
        except soundfile.SoundFileError:
            return None
        rest = os.fstat(raw.fileno()).st_size - end
        raw.seek(end)
        head = raw.read(64)
    return 0 if any(_starts_a_tag(head[skip:], rest) for skip in range(8)) else rest


def _starts_a_tag(head: bytes, room: int) -> bool:
    """A chunk's name is four letters, and its size fits in the file."""
    size = min(int.from_bytes(head[4:8], "little"), int.from_bytes(head[4:8], "big"))
    return head.startswith(_TAGS) or (head[:4].strip(b" _").isalnum() and size <= room)


def _sndfile_blocks(found: Source, start: int, size: int) -> Iterator[np.ndarray]:
    with _sound_file()(_native(found.path)) as file:
        if start:
            file.seek(min(start, file.frames))
        most = max(BLOCK // found.channels, 1)
        while len(block := file.read(min(size or most, most), dtype="float32", always_2d=True)):
            yield block


@contextlib.contextmanager
def _container(path: str) -> Iterator[tuple[Any, Any]]:
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    # Before version 19, a tag that is not UTF-8 is an error unless PyAV is told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with open(path, "rb") as raw, av.open(raw, "r", container_options=options, **lenient) as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise EOFError("it has no audio that can be decoded")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        raise EOFError(error.strerror) from None


def _ask_ffmpeg(path: str, stamp: tuple[int, int], seconds: float) -> Source | None:
    """If it can decode the file, and finds packets for more than this long."""
    with contextlib.suppress(EOFError):
        with _container(path) as (container, stream):
            if seconds and sum(p.duration or 0 for p in container.demux(stream)) * stream.time_base <= seconds:
                return None
        with _container(path) as (container, stream):
            for frame in _frames(container, stream, None):
                return Source(path, stamp, frame.sample_rate, frame.layout.nb_channels, None, by_ffmpeg=True)
    return None


def _frames(container: Any, stream: Any, name: str | None) -> Iterator[Any]:
    """Bad packets at either end are tags or a cut frame. Among good ones they are a hole, of which ``name`` warns."""
    import av

    good = holed = False
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            holed = good
            continue
        if frames and holed and name:
            warnings.warn(f"{name} has damaged frames, which are left out", stacklevel=2)
        good, holed = good or bool(frames), holed and not frames
        yield from frames


def _ffmpeg_blocks(found: Source, start: int) -> Iterator[np.ndarray]:
    with _container(found.path) as (container, stream):
        if start:
            container.seek((stream.start_time or 0) + int(start / found.rate / stream.time_base), stream=stream)
        for frame in _frames(container, stream, None if start else found.path):
            if (frame.sample_rate, frame.layout.nb_channels) != (found.rate, found.channels):
                raise EOFError("its sample rate or its channels change part of the way through")
            values = frame.to_ndarray()
            values = values.T if frame.format.is_planar else values.reshape(-1, found.channels)
            if values.dtype.kind != "f":
                full_scale = 2.0 ** (8 * values.itemsize - 1)
                values = values / full_scale - (values.dtype.kind == "u")
            yield np.ascontiguousarray(values, np.float32)
