"""Cochleagrams of whole folders, streamed into ``.npy`` files."""

import collections
import functools
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ..bank import Gammatone
from ..core import limits
from ..core.files import atomic, write_text
from ..io.audio import audio_info, find_audio, stream_audio
from ..layers.cochleagram import Cochleagram

_SETTINGS = ".filterbank-features"


class FrontEnd(NamedTuple):
    """A cochleagram as flags describe it. Without a bank, each file gets default filters, changed by ``layout``."""

    bank: Gammatone | None
    layout: dict[str, Any]
    sample_rate: int | None = None
    hop_length: int | None = None
    win_length: int | None = None
    compression: str = "pcen"

    def layer(self, file_rate: int) -> Cochleagram:
        rate = file_rate if self.sample_rate is None else self.sample_rate
        return Cochleagram(
            self.bank or Gammatone(rate, **self.layout),
            hop_length=self.hop_length,
            win_length=self.win_length,
            compression=None if self.compression == "none" else self.compression,
        )

    def fingerprint(self) -> str:
        """What a folder of features keeps, to know its settings again. Its form is part of that stored format."""
        framing = self.sample_rate, self.hop_length, self.win_length, self.compression
        settings = self.bank and self.bank.settings(), self.layout, framing
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def destinations(sources: Sequence[str], out: Path) -> dict[str, Path]:
    """Each audio file's place in the mirrored tree. Files that differ only in their suffix keep it."""
    places: dict[str, Path] = {}
    for source in sources:
        root = source if len(sources) == 1 and os.path.isdir(source) else os.path.dirname(os.path.abspath(source))
        places |= {file: out / os.path.relpath(file, root) for file in find_audio(source)}
    stems = collections.Counter(str(place.with_suffix("")).casefold() for place in places.values())
    owners: dict[Path, str] = {}
    for file, place in places.items():
        alone = stems[str(place.with_suffix("")).casefold()] == 1
        places[file] = place.with_suffix(".npy") if alone else place.with_name(place.name + ".npy")
        if owners.setdefault(places[file], file) != file:
            raise ValueError(
                f"{owners[places[file]]} and {file} would both become {places[file]}; give their common folder"
            )
    return places


@torch.inference_mode()
def write_features(layer: Cochleagram, source: str, path: Path, progress: Callable[[float], object]) -> None:
    """A float32 ``(C, frames)`` array, in Fortran order so that it can be written as the frames come."""
    rate, state, samples = layer.bank.sample_rate, None, 0
    with atomic(path) as draft, draft.open("wb") as file:

        def header() -> None:  # NumPy pads a header so that the last axis can grow without moving the data.
            shape = layer.bank.n_filters, -(-samples // layer.hop_length)
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": shape})

        header()
        for block in stream_audio(source, rate):
            frames, state = layer.step(block, state)
            file.write(frames.numpy().tobytes("F"))
            samples += len(block)
            progress(len(block) / rate)
        file.write(layer.step(torch.zeros(-samples % layer.hop_length), state)[0].numpy().tobytes("F"))
        file.seek(0)
        header()


def extract(sources: Sequence[str], out: Path, front_end: FrontEnd, *, overwrite: bool, strict: bool) -> str:
    """Write what is not there yet, and say how it went."""
    layer_for = functools.cache(front_end.layer)
    layer_for(limits.SAMPLE_RATE // 10)  # A bad flag is then one error, not one for each file.
    places, marker, fingerprint = destinations(sources, out), out / _SETTINGS, front_end.fingerprint()
    if not overwrite and marker.exists() and marker.read_text() != fingerprint:
        raise FileExistsError(
            f"{out} holds features made with other settings; choose another --out, or pass --overwrite"
        )
    todo = {file: place for file, place in places.items() if overwrite or not place.exists()}
    rates: set[int] = set()
    skipped = 0
    with tqdm(todo.items(), "Features", unit=" files", leave=False) as bar:
        seconds = 0.0

        def progress(more: float) -> None:
            nonlocal seconds
            seconds += more
            bar.set_postfix_str(f"{seconds / 60:.1f} min of audio", refresh=more > 5)

        for file, place in bar:
            try:
                layer = layer_for(audio_info(file)[1])
                write_features(layer, file, place, progress)
            except (ValueError, FileNotFoundError) as error:
                message = str(error) if file in str(error) else f"{file}: {error}"
                if strict or len(places) == 1:
                    raise ValueError(message) from None
                warnings.warn(f"skipped: {message}", stacklevel=2)
                skipped += 1
                continue
            if not rates:
                write_text(marker, fingerprint)
            rates.add(layer.bank.sample_rate)
    if skipped == len(places):
        raise ValueError(f"none of the {skipped} files could be read")
    if len(rates) > 1:
        warnings.warn(
            "the files differ in sample rate, and so their bands do; pass --sample_rate to align them", stacklevel=2
        )
    written = f"{len(todo) - skipped} file{'s' * (len(todo) - skipped != 1)}"
    return f"Wrote {written} to {out}; {len(places) - len(todo)} already there, {skipped} skipped."
