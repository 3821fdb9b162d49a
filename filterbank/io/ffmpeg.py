"""Decoding through FFmpeg, by PyAV, with each frame kept at the time that its container gives it."""

import contextlib
import mmap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .sndfile import TAGS

# Containers that hold their own audio. Left to itself, FFmpeg would follow a playlist to other files or hosts.
_CONTAINERS = "mp3,aac,mov,flac,ogg,matroska,asf,amr,ape,wv,ac3,eac3,caf,avi,mpegts,wav"
_BARE = ("mp3", "aac", "ac3", "eac3")  # frames without a container
# FFmpeg guesses the length of the others.
_STATE_THEIR_LENGTH = ("mov", "flac", "ogg", "matroska", "asf", "ape", "wv", "caf", "avi")
# The seconds by which a whole file's times wander, by codec or by container
_JITTER = {"vorbis": 0.1, "wmav1": 0.15, "wmav2": 0.15, "wmapro": 0.3, "mpegts": 0.015}
_USUAL_JITTER, _AFTER_A_FAULT, _LONGEST_HOLE, _SHORTEST_FRAME = 0.05, 0.002, 3600.0, 0.02
_MOST_PADDING = 4096  # samples
_MP3_DELAY = 1105  # samples of an encoder's delay, which a container counts and the decoder leaves out


class Survey(NamedTuple):
    """What a file's packets say, without decoding them.

    Attributes:
        kind: The container's name.
        seconds: How long the packets last together.
        stated: How long the container says that the audio is, if it does.
        broken: Whether packets are missing or damaged between good ones.
        joined: Whether the start of another such file comes after the last packet.
    """

    kind: str
    seconds: float
    stated: float | None
    broken: bool
    joined: bool


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """The container and its default audio stream, or else its first. Any failure of FFmpeg's is an ``EOFError``."""
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    # Before version 19, a tag that is not UTF-8 is an error unless PyAV is told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with open(path, "rb") as raw, av.open(raw, "r", container_options=options, **lenient) as container:
            streams, default = container.streams.audio, av.stream.Disposition.default
            stream = max(streams, key=lambda each: default in each.disposition, default=None)
            if stream is None or stream.codec_context is None:
                raise EOFError("it has no audio that can be decoded")
            if container.format.name == "wav" and stream.codec_context.name.startswith("pcm"):
                raise EOFError("plain samples in a WAV file are left to libsndfile")
            yield container, stream
    except (av.FFmpegError, OSError, IndexError) as error:  # PyAV raises the last for a stream that appears late.
        raise EOFError(getattr(error, "strerror", None) or "its streams change part of the way through") from None


def survey(path: str) -> Survey:
    with (
        open(path, "rb") as raw,
        _opened(path) as (container, stream),
        mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        kind, tick = container.format.name.partition(",")[0], float(stream.time_base)
        total, due, end, broken, suspect = 0, None, 0, False, 0
        for packet in container.demux(stream):
            if not packet.size:
                continue
            # FFmpeg hands bytes that are no MP3 frame on in front of the next one. At the end they are a tag.
            suspect += bool(suspect or (total and kind == "mp3" and bytes(memoryview(packet)[:1]) != b"\xff"))
            late = 0 if None in (due, packet.pts) else (packet.pts - due) * tick
            broken = broken or packet.is_corrupt or suspect > 3 or late > _jitter(stream)
            place = packet.pos or 0
            if kind == "aac":  # FFmpeg passes over what is no AAC frame without a word, and miscounts the bytes.
                place = data.find(bytes(packet), end)
                broken = broken or (place > end > 0 and not data[end : end + 8].startswith(TAGS))
            total, end = total + (packet.duration or 0), max(end, place + packet.size)
            due = None if packet.pts is None else packet.pts + (packet.duration or 0)
        if kind == "avi" and due is not None:  # It only counts its packets, so a lost one shows at the end.
            broken = broken or ((stream.duration or 0) - due) * tick > _SHORTEST_FRAME
        joined = kind not in _BARE and data.find(data[:12], end) > 0
        return Survey(kind, total * tick, _stated(container, stream), broken, joined)


def form(path: str) -> tuple[int, int]:
    """The sample rate and the number of channels of the first frame that decodes."""
    with _opened(path) as (container, stream):
        for frame in _frames(container, stream):
            if frame is not None:
                return frame.sample_rate, frame.layout.nb_channels
    raise EOFError("none of its audio can be decoded")


def blocks(path: str, rate: int, channels: int, tell: Callable[[str], None]) -> Iterator[np.ndarray]:
    """``(n, channels)`` float32 blocks, with silence for what is missing. ``tell`` hears of each fault."""
    with _opened(path) as (container, stream):
        tick, stated, first = float(stream.time_base), _stated(container, stream), stream.start_time or 0
        done, origin, faulty = 0, None, False  # The origin is the container's time of sample 0.
        # The last frames of an MP4 are filled up by its encoder, and only the length that it states says how far.
        end = round(stated * rate) if stated and container.format.name.startswith("mov") else None
        held = np.zeros((0, channels), np.float32)
        for frame in _frames(container, stream):
            if frame is None:
                faulty = True
                continue
            if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                raise EOFError("its sample rate or its channels change part of the way through")
            time = None if frame.pts is None else frame.pts * tick
            if origin is None and time is not None:
                origin = time if time - first * tick < _jitter(stream) * (not faulty) else first * tick
            late = 0.0 if time is None or origin is None else time - origin - done / rate
            if late > (_AFTER_A_FAULT if faulty else _jitter(stream)) and late < (stated or _LONGEST_HOLE):
                tell(f"lacks {late:.3g} s of sound at {done / rate:.3f} s, so silence stands there")
                yield from _silence(round(late * rate), channels)
                done += round(late * rate)
            elif abs(late) > _jitter(stream) and time is not None:  # The times start again, or can't be believed.
                origin = time - done / rate
                if container.format.name != "ogg":  # There, that is how one track follows another.
                    tell(f"has times that jump by {late:.3g} s at {done / rate:.3f} s, which was closed up")
            elif faulty and done:
                tell(f"has damaged frames at {done / rate:.3f} s, which are left out")
            done, faulty = done + frame.samples, False
            samples = _samples(frame, channels)
            if end is not None and done > end:
                kept = max(end - done + frame.samples, 0)
                samples, held = samples[:kept], np.concatenate([held, samples[kept:]])
                if len(held) > _MOST_PADDING:  # So it is sound after all.
                    samples, end = np.concatenate([samples, held]), None
            if len(samples):
                yield samples
        delay = _MP3_DELAY / rate * (stream.codec_context.name.startswith("mp3") and container.format.name != "mp3")
        if stated and (short := stated - done / rate) > 2 * _jitter(stream) + delay:
            filled = short < done / rate and container.format.name != "mp3"
            tell(f"{ends_early(done / rate, stated)}{', so silence stands for the rest' * filled}")
            yield from _silence(round(short * rate) * filled, channels)


def ends_early(seconds: float, stated: float) -> str:
    return f"gives only {seconds:.3f} s of the {stated:.3f} s that it claims"


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    """The frames, with ``None`` for each damaged packet."""
    import av

    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            yield None
        else:
            yield from [None] * packet.is_corrupt + frames


def _jitter(stream: Any) -> float:
    return _JITTER.get(stream.codec_context.name, _JITTER.get(stream.container.format.name, _USUAL_JITTER))


def _stated(container: Any, stream: Any) -> float | None:
    """An MP3 states its length in the frame that also gives its encoder's delay, which FFmpeg shows as its start."""
    kind = container.format.name.partition(",")[0]
    if kind not in _STATE_THEIR_LENGTH and not (kind == "mp3" and stream.start_time):
        return None
    if stream.duration:
        return float(stream.duration * stream.time_base)
    alone = len(container.streams) == 1 and container.duration  # Beside a picture, the sound may be the shorter.
    return container.duration / 1e6 - max(float((stream.start_time or 0) * stream.time_base), 0) if alone else None


def _silence(count: int, channels: int) -> Iterator[np.ndarray]:
    for done in range(0, count, 2**14):
        yield np.zeros((min(count - done, 2**14), channels), np.float32)


def _samples(frame: Any, channels: int) -> np.ndarray:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(-1, channels)
    if values.dtype.kind != "f":
        values = values / 2.0 ** (8 * values.itemsize - 1) - (values.dtype.kind == "u")
    return np.ascontiguousarray(values, np.float32)
