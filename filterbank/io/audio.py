"""Finding, reading and writing audio files."""

import functools
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core import checks, limits
from ..core.files import PathLike, atomic
from . import decoders, stretches
from .resample import Resampler

_NAMES = "wav wave w64 rf64 bwf flac ogg oga opus mp3 mp2 aif aiff aifc au snd caf sph nist voc sf paf svx avr wve"
SUFFIXES = frozenset("." + suffix for suffix in f"{_NAMES} m4a m4b aac wma amr ape wv ac3 webm mka".split())
_LOUDEST = 1e12  # Above this, a square overflows float32 once it is summed.
_STRETCHES, _STRETCH = 64, 4096  # how many, and how long, to judge a long file's channels by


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
    return sorted(found, key=lambda name: name.replace(os.sep, "/"))  # The order, and so the split, is every system's.


def is_audio(name: PathLike) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def _checked(blocks: Iterable[np.ndarray], source: decoders.Source, mono: bool) -> Iterator[np.ndarray]:
    """``(n, channels)`` blocks as ``(channels, n)``, or mixed, as ``(n,)``."""
    signs = _signs(source) if mono and source.channels > 1 else None
    for block in blocks:
        if not np.abs(block).max(initial=0) < _LOUDEST:
            raise ValueError(f"{source.path} holds NaN, infinity or samples beyond {_LOUDEST:g}; repair or remove it")
        yield block.T if not mono else block[:, 0] if signs is None else (block * signs).mean(1)


@functools.lru_cache(maxsize=2**16)
def _signs(source: decoders.Source) -> np.ndarray:
    """-1 for each channel that would cancel the loudest one, as a miswired microphone does, and 1 for the rest.

    They are all 1 unless that keeps twice the energy. A long file that can seek is judged by stretches all along it.
    """
    blocks: Iterable[np.ndarray] = source.blocks()
    if source.frames is not None and source.frames > 2 * _STRETCHES * _STRETCH:
        starts = np.linspace(0, source.frames - _STRETCH, _STRETCHES).astype(int).tolist()
        blocks = (stretches.stretch(source, start, start + _STRETCH) for start in starts)
    products = np.zeros((source.channels, source.channels))
    with np.errstate(all="ignore"):
        for block in blocks:
            products += block.T.astype(np.float64) @ block
        signs = np.where(products[products.diagonal().argmax()] < 0, np.float32(-1), np.float32(1))
        return signs if signs @ products @ signs > 2 * products.sum() else np.abs(signs)


def _joined(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A decoder's frames can be very short, and each block has a fixed cost further on."""
    held, size = [], 0
    for block in blocks:
        held.append(block)
        if (size := size + block.size) >= decoders.BLOCK // 2:
            yield np.concatenate(held)
            held, size = [], 0
    if held:
        yield np.concatenate(held)


def audio_rate(path: PathLike) -> int:
    return decoders.source(path).rate


def audio_info(path: PathLike) -> tuple[int, int]:
    """The true length in samples, and the rate. A compressed file has to be decoded for that."""
    source = decoders.source(path)
    if not (length := stretches.length(source)):
        raise decoders.empty(path)
    return length, source.rate


def stream_audio(path: PathLike, sample_rate: int, mono: bool = True) -> Iterator[Tensor]:
    """The file as float32 blocks at ``sample_rate``: ``(n,)`` if ``mono``, and otherwise ``(channels, n)``."""
    source, what, cure = decoders.source(path), f"the length of {path} once resampled", "split it, or use a lower rate"
    resampler, total = Resampler(source.rate, sample_rate), 0
    limits.enforce(what, resampler.length(source.frames or 0), limits.AUDIO_SAMPLES, cure)
    for block in resampler.stream(_checked(_joined(source.blocks()), source, mono), decoders.BLOCK // 2):
        limits.enforce(what, total := total + block.shape[-1], limits.AUDIO_SAMPLES, cure)
        yield torch.from_numpy(block)
    if total == 0:
        raise decoders.empty(path)


def read_segment(path: PathLike, sample_rate: int, start: int, count: int) -> Tensor:
    """``load_audio(path, sample_rate)[0][start : start + count]``, without holding the rest."""
    source = decoders.source(path)
    resampler = Resampler(source.rate, sample_rate)
    first, last = resampler.source_span(start, count)
    (samples,) = _checked([stretches.stretch(source, first, last)], source, mono=True)
    samples = resampler.cut(samples, first, start, count)
    if not len(samples):
        raise ValueError(f"{path} ends before the length in its header; the missing part can't be used")
    return torch.from_numpy(samples)


def load_audio(path: PathLike, sample_rate: int | None = None, *, mono: bool = True) -> tuple[Tensor, int]:
    """Read an audio file as a float32 tensor, and its rate: the ``(T,)`` mean of the channels, or ``(channels, T)``.

    A channel that would cancel the others is inverted for the mean. With ``sample_rate`` the audio is resampled
    to it. A file that can't be decoded, is empty or holds NaN raises a ``ValueError`` that names it.
    """
    rate = audio_rate(path) if sample_rate is None else checks.rate(sample_rate)
    return torch.cat(list(stream_audio(path, rate, checks.flag("mono", mono))), -1).contiguous(), rate


def resample_audio(audio: Tensor, own_rate: int, sample_rate: int) -> Tensor:
    """Float32 audio on the CPU, resampled as a file would be."""
    checks.rate(sample_rate)
    resampler = Resampler(own_rate, sample_rate)
    limits.enforce(
        "the length once resampled", size := resampler.length(audio.size(-1)), limits.RENDER_SAMPLES, "use a lower rate"
    )
    return torch.from_numpy(resampler.cut(audio.numpy(), 0, 0, size))


def save_audio(path: PathLike, audio: Tensor, sample_rate: int) -> None:
    """Write mono audio: as float where the format has it, and otherwise only if nothing would be clipped."""
    import soundfile

    kind = Path(path).suffix.lstrip(".").upper()
    kind = {"AIF": "AIFF"}.get(kind, kind)
    if kind not in soundfile.available_formats() or kind in ("RAW", "SD2"):
        raise ValueError(f"{path} does not end in an audio format that can be written; use .wav or .flac")
    samples = audio.detach().cpu().float().numpy()
    subtype = next((name for name in ("FLOAT", "PCM_24") if soundfile.check_format(kind, name)), None)
    peak = float(np.abs(samples).max(initial=0))
    if subtype != "FLOAT" and peak > 1:
        raise ValueError(f"the audio peaks at {peak:.3g}, which {kind} would clip to 1; write a .wav, which keeps it")
    encoded = io.BytesIO()  # In memory, since encoders that finish a file on closing it do not say if that failed.
    try:
        with soundfile.SoundFile(encoded, "w", sample_rate, 1, subtype, format=kind) as file:
            for start in range(0, len(samples), 2**16):  # The Vorbis encoder overflows its stack on long writes.
                file.write(samples[start : start + 2**16])
    except (soundfile.SoundFileError, AssertionError) as error:
        reason = getattr(error, "error_string", "it stopped short").rstrip(". ")
        raise ValueError(f"{kind} can't hold this audio ({reason}), so {path} was not written; use .wav") from None
    with atomic(path) as draft:
        draft.write_bytes(encoded.getbuffer())
