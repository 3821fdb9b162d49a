"""Cochleagrams of whole folders, streamed into ``.npy`` files."""

import collections
import contextlib
import functools
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..bank import Gammatone
from ..bank.file import ADDED
from ..bank.trained import Trained
from ..core import limits
from ..core.files import atomic
from ..io.audio import audio_rate, find_audio, stream_audio
from ..layers.compressed import CompressedFrames
from ..layers.framed import hop_and_window
from ..layers.loading import FRONT_ENDS
from ..layers.mel import MelLayer
from ..ops.bounded import value_at
from .ledger import Entry, Ledger, shape_of

Framer = CompressedFrames | MelLayer


class FrontEnd(NamedTuple):
    """A saved layer, or one as flags describe it.

    Without a bank, each file gets default filters, changed by ``layout``.
    """

    bank: Gammatone | None
    layout: dict[str, Any]
    sample_rate: int | None = None
    hop_length: int | None = None
    win_length: int | None = None
    compression: str = "pcen"
    saved: Framer | None = None
    keep_channels: bool = False
    kind: str = "cochleagram"
    as_before: bool = False  # whether to go on with a folder that was begun before version 0.2, by the defaults of then

    def layer(self, file_rate: int) -> Framer:
        rate = file_rate if self.sample_rate is None else self.sample_rate
        if self.saved:
            return self.saved
        bank, hop, win = self.bank or Gammatone(rate, **self.layout), self.hop_length, self.win_length
        if self.as_before:
            usual_hop, usual_win = hop_and_window(bank.sample_rate, None, None)
            hop, win, bank.even_frames[0] = hop or usual_hop, win or usual_win, False
        compression = None if self.compression == "none" else self.compression
        return FRONT_ENDS[self.kind](bank, hop_length=hop, win_length=win, compression=compression)

    def fingerprint(self) -> str:
        """What a folder of features keeps, to know its settings again. Its form is part of that stored format."""
        framing = self.sample_rate, self.hop_length, self.win_length, self.compression
        settings: list[Any] = [self.bank and _described(self.bank), self.layout, framing]
        if self.saved:  # By its weights, which are the same on every machine where their logarithms may not be.
            eps = getattr(getattr(self.saved, "pcen", None), "eps", None)
            settings.append([self.saved.arguments(), _weights(self.saved), eps])
        settings += ["channels"] * self.keep_channels + [self.kind] * (self.kind != "cochleagram")
        bank = self.saved.bank if self.saved else self.bank
        settings += [] if self.as_before else [["even_frames", not bank or bank.even_frames[0]]]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _described(bank: Gammatone) -> dict[str, Any]:
    """A bank's arguments as ledgers have always hashed them: rounded as by float32 parameters without a start."""
    settings = {name: value for name, value in bank.arguments().items() if name not in ADDED}
    for quantity, raw in zip(bank.quantities.values(), bank.absolute().values(), strict=True):
        leaf = quantity.leaf(bank.sample_rate)
        settings[leaf.name] = value_at(raw.float().double() * bank.absolute_unit(leaf), leaf).tolist()
    return settings


def _weights(layer: Framer) -> dict[str, Any]:
    """Likewise for a layer's state dict."""
    weights = {name: value.tolist() for name, value in layer.state_dict().items() if not name.endswith("stored_start")}
    weights["bank.stored_form"][1] = int(layer.bank.carrier)
    for prefix, part in layer.named_modules():
        if isinstance(part, Trained):
            weights |= {f"{prefix}.{name}": values.float().tolist() for name, values in part.absolute().items()}
    return weights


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


def _frames(layer: Framer, blocks: Iterator[Tensor]) -> Iterator[Tensor]:
    if not isinstance(layer, CompressedFrames):  # It pads by reflection, so it needs both ends.
        yield layer(torch.cat(list(blocks), -1))
        return
    state, samples, done = None, 0, 0
    for block in blocks:
        frames, state = layer.step(block, state)
        samples, done = samples + block.size(-1), done + frames.size(-1)
        yield frames
    framing = layer.framing(samples)
    silence = block.new_zeros(*block.shape[:-1], max(framing.start + framing.span - samples, 0))
    yield layer.step(silence, state)[0][..., : framing.count - done]


@torch.inference_mode()
def write_features(layer: Framer, blocks: Iterator[Tensor], path: Path) -> None:
    """A float32 ``(..., C, frames)`` array, in Fortran order so that it can be written as the frames come."""
    with path.open("wb") as file:

        def header(*shape: int) -> None:  # NumPy pads a header so that the last axis can grow without moving the data.
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": shape})

        count = 0
        for frames in _frames(layer, blocks):
            if not file.tell():
                header(*frames.shape)
            file.write(frames.float().numpy().tobytes("F"))
            count += frames.size(-1)
        file.seek(0)
        header(*frames.shape[:-1], count)


def _refuse_mixing(places: dict[str, Path], present: dict[Path, Entry], fingerprint: str, bands: int) -> None:
    """Each file that is there must be what this command would have written."""
    cure = "choose another --out, or pass --overwrite"
    for place, entry in present.items():
        # Version 1 could leave a mixed folder under one fingerprint, which only the shapes may show.
        if entry.settings != fingerprint or (entry.stamp is None and shape_of(place)[:1] != (bands,)):
            raise FileExistsError(f"{place} holds features made with other settings; {cure}")
    for file, place in places.items():
        if place not in present and place.exists():
            raise FileExistsError(f"{place} is there already, and nothing says what it was made from; {cure}")
        if place in present and not present[place].is_from(file):
            raise FileExistsError(
                f"{place} was made from other audio than {file}, then at {present[place].source}; {cure}"
            )


def extract(sources: Sequence[str], out: Path, front_end: FrontEnd, *, overwrite: bool, strict: bool) -> str:
    """Write what is not there yet, and say how it went."""
    places, ledger = destinations(sources, out), Ledger(out)
    present, earlier = ledger.present(), front_end._replace(as_before=True)
    if not overwrite and earlier.fingerprint() in {entry.settings for entry in present.values()}:
        front_end = earlier
    layer_for, fingerprint = functools.cache(front_end.layer), front_end.fingerprint()
    bands = layer_for(limits.SAMPLE_RATE // 10).bank.n_filters  # A bad flag is then one error, not one for each file.
    if not overwrite:
        _refuse_mixing(places, present, fingerprint, bands)
    todo = {file: place for file, place in places.items() if overwrite or not place.exists()}
    if todo and not (front_end.saved or front_end.bank or front_end.sample_rate):
        kept = {place: entry for place, entry in present.items() if entry.settings == fingerprint}
        _refuse_other_bands(places, kept, todo, layer_for)
    _remove_drafts(places.values())
    skipped, seconds = 0, 0.0
    with tqdm(todo.items(), "Features", unit=" files", leave=False) as bar:

        def counted(file: str, rate: int) -> Iterator[Tensor]:
            nonlocal seconds
            for block in stream_audio(file, rate, not front_end.keep_channels):
                yield block
                seconds += block.size(-1) / rate
                bar.set_postfix_str(f"{seconds / 60:.1f} min of audio", refresh=block.size(-1) > 5 * rate)

        for file, place in bar:
            try:
                layer = layer_for(audio_rate(file))
                with atomic(place, _draft_suffix(place)) as draft:
                    write_features(layer, counted(file, layer.bank.sample_rate), draft)
                    ledger.add(place, draft, fingerprint, layer.bank.sample_rate, file)
            except (ValueError, FileNotFoundError) as error:
                message = str(error) if file in str(error) else f"{file}: {error}"
                if strict or len(places) == 1:
                    raise ValueError(message) from None
                warnings.warn(f"skipped: {message}", stacklevel=2)
                skipped += 1
    if skipped == len(places):
        raise ValueError(f"none of the {skipped} files could be read")
    if stale := [place for place, entry in ledger.present().items() if entry.settings != fingerprint]:
        others = f" and {len(stale) - 1} more" * (len(stale) > 1)
        warnings.warn(
            f"the folder is now mixed: {stale[0]}{others} had other settings; redo or delete those", stacklevel=2
        )
    written = f"{len(todo) - skipped} file{'s' * (len(todo) - skipped != 1)}"
    return f"Wrote {written} to {out}; {len(places) - len(todo)} already there, {skipped} skipped."


def _refuse_other_bands(
    places: dict[str, Path], present: dict[Path, Entry], todo: dict[str, Path], layer_for: Callable[[int], Framer]
) -> None:
    """A row must be the same band in every file, and the default centres depend on the sample rate."""
    redone = set(todo.values())
    examples = {entry.rate: entry.source for place, entry in present.items() if entry.rate and place not in redone}
    for file, place in places.items():
        if file in todo or (place in present and not present[place].rate):
            with contextlib.suppress(ValueError, FileNotFoundError):  # It is named when its turn comes.
                examples.setdefault(audio_rate(file), file)
    layouts = set()
    for rate in examples:
        with contextlib.suppress(ValueError):
            layouts.add(tuple(layer_for(rate).bank.center_freq.detach().round(decimals=1).tolist()))
    if len(layouts) > 1:
        named = ", ".join(f"{file} is at {rate} Hz" for rate, file in sorted(examples.items())[:4])
        raise ValueError(
            f"the files differ in sample rate, so a row would not be the same band in each ({named}); "
            f"pass --sample_rate, such as {max(examples)}"
        )


def _draft_suffix(place: Path) -> str:
    """Not ``.npy``, which would pass for features. It tells whose draft this is."""
    return "-" + hashlib.sha256(os.fsencode(place.name)).hexdigest()[:12]


def _remove_drafts(places: Iterable[Path]) -> None:
    """Those that a killed run left of these files. Another run may be at work on other files in the same folders."""
    suffixes: dict[Path, set[str]] = collections.defaultdict(lambda: {".npy"})  # as before version 0.2
    for place in places:
        suffixes[place.parent].add(_draft_suffix(place))
    for folder, own in suffixes.items():
        for draft in folder.glob(f".{'[0-9a-f]' * 12}.part*"):
            if draft.name.partition(".part")[2] in own:
                draft.unlink(missing_ok=True)
