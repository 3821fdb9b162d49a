"""Decoding through libsndfile, and checking a header against the file that it heads."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import limits

_PLAIN = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # No sample of these depends on the one before.
_WIDTHS = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_OPEN_ENDED = range(0x7FFF0000, 2**32)  # What programs that write to a pipe put for a size
# libsndfile mends a header that claims too much, and says so only in its log.
_MENDED = re.compile(r"(?:data|SSND|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)")
_CUT = re.compile(r"truncated|lacks an end-of-stream|ended unexpectedly", re.IGNORECASE)
# Where WAV's channels are in Vorbis's order, which has the centre second and the subwoofer last. FFmpeg gives WAV's.
_FROM_VORBIS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 5, 3, 4],
    7: [0, 2, 1, 6, 5, 3, 4],
    8: [0, 2, 1, 7, 5, 6, 3, 4],
}


class Header(NamedTuple):
    """What libsndfile makes of a file.

    Attributes:
        frames: The length that it claims.
        exact: Whether that length and its seeks can be trusted.
        compressed: Whether it is MPEG or Ogg.
        doubt: What is wrong with it, to follow its name; or nothing.
    """

    rate: int
    channels: int
    frames: int
    exact: bool
    compressed: bool
    doubt: str


def header(path: str, size: int) -> Header:
    import soundfile

    with soundfile.SoundFile(_native(path)) as file:
        limits.enforce(f"the sample rate of {path}", file.samplerate, limits.SAMPLE_RATE, "its header is damaged")
        cure = "its header is damaged or gives no length; rewrite it, as with `ffmpeg -i FILE out.wav`, or split it"
        limits.enforce(f"the length that {path} claims", file.frames, limits.AUDIO_SAMPLES, cure)
        if file.subtype.startswith("MPEG") and file.format != "MP3":  # libsndfile only guesses its length.
            raise ValueError(f"{path} holds MPEG audio in a {file.format} file, which can't be decoded; convert it")
        plain, compressed = file.seekable() and file.subtype.startswith(_PLAIN), file.format in ("MP3", "OGG")
        found, log = Header(file.samplerate, file.channels, file.frames, plain, compressed, ""), file.extra_info
        width = _WIDTHS.get(file.subtype, 0) * file.channels * (file.format in ("WAV", "WAVEX", "AIFF"))
        reads_on = file.format == "W64"  # to the end of the file, whatever its header says
    seconds, sizes = found.frames / found.rate, [(int(a), int(b)) for a, b in _MENDED.findall(log)]
    if reads_on and (extra := max((real - claim for claim, real in sizes), default=0)) > 1024:
        return found._replace(doubt=f"goes on for {extra:,} bytes after its header's end, and they are read as sound")
    if _CUT.search(log) or any(0.5 * size < real < claim - 16 and claim not in _OPEN_ENDED for claim, real in sizes):
        found = found._replace(doubt=f"is cut short, and only its first {seconds:.3f} s are there")
    if compressed or not found.frames or (width and 0 <= size - width * found.frames <= 1024):
        return found  # In the last case the claim fills the file, as it nearly always does.
    if (rest := _after_the_audio(path)) is None:
        return found._replace(exact=False)
    if rest > 1024:
        return found._replace(
            doubt=f"goes on for {rest:,} bytes after the {seconds:.3g} s that its header claims, which alone is read; "
            "if its recorder died, mend it with `ffmpeg -ignore_length 1 -i FILE out.wav`"
        )
    return found


def blocks(file: str, start: int, size: int) -> Iterator[np.ndarray]:
    """``(size, channels)`` float32 blocks, after a seek to ``start``."""
    with _sound_file()(_native(file)) as opened:
        if start:
            opened.seek(min(start, opened.frames))
        order = (
            _FROM_VORBIS.get(opened.channels)
            if opened.format == "OGG" and opened.channels > 2 and _names_speakers(file)
            else None
        )
        while len(block := opened.read(size, dtype="float32", always_2d=True)):
            yield block if order is None else np.ascontiguousarray(block[:, order])


def _names_speakers(file: str) -> bool:
    """The channels of an Ogg file do, but for Opus under a mapping such as that of ambisonics."""
    with open(file, "rb") as raw:
        return raw.read(256).partition(b"OpusHead")[2][10:11] in (b"", b"\1")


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


def _after_the_audio(path: str) -> int | None:
    """The bytes past the last sample that the header claims, unless they are tags. ``None`` if it can't be reached."""
    import soundfile

    with open(path, "rb") as raw:
        magic = raw.read(4)
        raw.seek(0)
        try:
            with _sound_file()(raw) as file:
                left = file.frames
                if soundfile.SoundFile.seekable(file):
                    left -= file.seek(left - 1)
                while left:  # Asked for more than is left, libsndfile would read on into the tags.
                    if not (count := len(file.read(min(left, 4096), "int16"))):
                        return None
                    left -= count
                end = raw.tell()
        except soundfile.SoundFileError:
            return None
        rest = os.fstat(raw.fileno()).st_size - end
        raw.seek(end)
        head = raw.read(64)
        if rest < 2**16 and not any(head + raw.read()):  # Some writers pad a file with zeros.
            return 0
    return 0 if magic not in head[:12] and any(_starts_a_tag(head[skip:], rest) for skip in range(8)) else rest


def _starts_a_tag(head: bytes, room: int) -> bool:
    """A chunk's name is four printable characters, and its size fits in the file."""
    size = min(int.from_bytes(head[4:8], "little"), int.from_bytes(head[4:8], "big"))
    return head.startswith(TAGS) or (bool(re.match(rb"[ -~\xa9]{4}", head)) and size <= room)
