"""Finding, reading and writing audio files, through soundfile."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import checks, limits
from ..core.files import PathLike, atomic, existing_file
from .resample import Resampler

_READABLE = "wav wave w64 rf64 bwf flac ogg oga opus mp3 mp2 aif aiff aifc au snd caf sph nist voc sf paf svx avr wve"
_FOREIGN = "m4a m4b aac wma amr ape wv ac3 webm mka"  # Audio all the same, so a search names these, not hides them.
SUFFIXES = frozenset("." + suffix for suffix in f"{_READABLE} {_FOREIGN}".split())
_BLOCK = 2**20  # values per read
_LOUDEST = 1e12  # Above this, a square overflows float32 once it is summed.


def find_audio(path: PathLike) -> list[str]:
    """The audio files under a folder, at any depth, sorted and without hidden ones; or the one file given."""
    root = Path(path)
    if root.is_file():
        return [str(root)]
    if not root.is_dir():
        raise FileNotFoundError(f"{root} does not exist; give a folder of audio files, or one file")
    found, visited = [], set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        found += [os.path.join(folder, name) for name in names if not name.startswith(".") and is_audio(name)]
    if not found:
        raise ValueError(f"{root} holds no audio files; it must have at least one, such as .wav, .flac, .ogg or .mp3")
    return sorted(found)


def is_audio(name: PathLike) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def _native(path: PathLike) -> str | bytes:
    return os.fspath(path) if os.name == "nt" else os.fsencode(path)


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    import soundfile

    kind = existing_file(path).suffix.lstrip(".").upper() or "audio"
    try:
        with soundfile.SoundFile(_native(path)) as file:
            limits.enforce(f"the sample rate of {path}", file.samplerate, limits.SAMPLE_RATE, "its header is damaged")
            cure = "its header is damaged or gives no length; rewrite it, as with `ffmpeg -i FILE out.wav`, or split it"
            limits.enforce(f"the length that {path} claims", file.frames, limits.AUDIO_SAMPLES, cure)
            if file.frames == 0:
                raise _empty(path)
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # soundfile raises TypeError for headerless files.
        reason = getattr(error, "error_string", str(error)).rstrip(". ")
        raise ValueError(
            f"{path} can't be read as {kind} ({reason}); convert it, as with `ffmpeg -i FILE out.wav`"
        ) from None


def _empty(path: PathLike) -> ValueError:
    return ValueError(f"{path} holds no samples, by its header; if it should, rewrite it with `ffmpeg -i FILE out.wav`")


def _blocks(file: Any, path: PathLike, count: int) -> Iterator[np.ndarray]:
    """Up to ``count`` mono samples, read in blocks so that no allocation rests on what a header claims."""
    while count > 0:
        block = file.read(min(count, _BLOCK // file.channels), dtype="float32", always_2d=True)
        if not len(block):
            return
        if not np.abs(block).max() < _LOUDEST:
            raise ValueError(f"{path} holds NaN, infinity or samples beyond {_LOUDEST:g}; repair or remove it")
        count -= len(block)
        yield block.mean(1) if file.channels > 1 else block[:, 0]


def audio_info(path: PathLike) -> tuple[int, int]:
    """The length in samples and the rate, from the header."""
    with _opened(path) as file:
        return file.frames, file.samplerate


def stream_audio(path: PathLike, sample_rate: int) -> Iterator[Tensor]:
    """The file as mono float32 blocks at ``sample_rate``."""
    with _opened(path) as file:
        resampler = Resampler(file.samplerate, sample_rate)
        cure = "split the file, or use a lower sample rate"
        limits.enforce(
            f"the length of {path} once resampled", resampler.length(file.frames), limits.AUDIO_SAMPLES, cure
        )
        total = 0
        for block in resampler.stream(_blocks(file, path, file.frames)):
            total += len(block)
            yield torch.from_numpy(block)
        if total == 0:
            raise _empty(path)


def read_segment(path: PathLike, sample_rate: int, start: int, count: int) -> Tensor:
    """``load_audio(path, sample_rate)[0][start : start + count]``, without reading the rest."""
    with _opened(path) as file:
        resampler = Resampler(file.samplerate, sample_rate)
        first, last = resampler.source_span(start, count)
        if file.seekable():
            file.seek(min(first, file.frames))
        else:
            sum(map(len, _blocks(file, path, first)))
        samples = np.concatenate([np.zeros(0, np.float32), *_blocks(file, path, last - first)])
    samples = resampler.cut(samples, first, start, count)
    if not len(samples):
        raise ValueError(f"{path} ends before the length in its header; the missing part can't be used")
    return torch.from_numpy(samples)


def load_audio(path: PathLike, sample_rate: int | None = None) -> tuple[Tensor, int]:
    """Read anything that libsndfile can, as a mono float32 ``(T,)`` tensor (the mean of the channels) and its rate.

    With ``sample_rate`` the audio is resampled to it. A file that can't be decoded, is empty or holds NaN raises a
    ``ValueError`` that names it.
    """
    rate = audio_info(path)[1] if sample_rate is None else checks.whole("sample_rate", sample_rate)
    limits.enforce("sample_rate", rate, limits.SAMPLE_RATE, "give it in Hz")
    return torch.cat(list(stream_audio(path, rate))), rate


def save_audio(path: PathLike, audio: Tensor, sample_rate: int) -> None:
    """Write mono audio: as float where the format has it, and otherwise only if nothing would be clipped."""
    import soundfile

    kind = Path(path).suffix.lstrip(".").upper()
    kind = {"AIF": "AIFF"}.get(kind, kind)
    if kind not in soundfile.available_formats() or kind == "RAW":
        raise ValueError(f"{path} does not end in an audio format that can be written; use .wav or .flac")
    samples = audio.detach().cpu().float().numpy()
    subtype = next((name for name in ("FLOAT", "PCM_24") if soundfile.check_format(kind, name)), None)
    peak = float(np.abs(samples).max(initial=0))
    if subtype != "FLOAT" and peak > 1:
        raise ValueError(f"the audio peaks at {peak:.3g}, which {kind} would clip to 1; write a .wav, which keeps it")
    with atomic(path) as draft:
        try:
            with soundfile.SoundFile(_native(draft), "w", sample_rate, 1, subtype, format=kind) as file:
                for start in range(0, len(samples), 2**16):  # The Vorbis encoder overflows its stack on long writes.
                    file.write(samples[start : start + 2**16])
        except (soundfile.SoundFileError, AssertionError) as error:
            raise OSError(getattr(error, "error_string", "the disk may be full")) from None
