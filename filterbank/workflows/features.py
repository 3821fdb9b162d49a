"""Cochleagrams of whole folders, streamed into ``.npy`` files."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..bank import Gammatone
from ..bank.file import ADDED
from ..bank.trained import Trained
from ..layers.compressed import CompressedFrames
from ..layers.eelbrain import EelbrainBank
from ..layers.framed import hop_and_window
from ..layers.loading import FRONT_ENDS
from ..layers.mel import MelLayer
from ..ops.bounded import value_at
from .arrays import write_npy
from .axes import Axes
from .folders import Job, Writer, mirror
from .ledger import Ledger

Framer = CompressedFrames | MelLayer | EelbrainBank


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
    frame_rate: float | None = None
    file_values: dict[str, Any] | None = None  # the bank's quantities, as its file has them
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
        framing = {"hop_length": hop, "win_length": win, "frame_rate": self.frame_rate}
        return FRONT_ENDS[self.kind](bank, **framing, compression=compression)

    def fingerprint(self) -> str:
        """What a folder of features keeps, to know its settings again. Its form is part of that stored format."""
        framing = self.sample_rate, self.hop_length, self.win_length, self.compression
        settings: list[Any] = [self.bank and self._described(self.bank), self.layout, framing]
        if self.saved:  # By its weights, which are the same on every machine where their logarithms may not be.
            eps = getattr(getattr(self.saved, "pcen", None), "eps", None)
            settings.append([self.saved.arguments(), _weights(self.saved), eps])
        settings += ["channels"] * self.keep_channels + [self.kind] * (self.kind != "cochleagram")
        settings += [] if self.frame_rate is None else [["frame_rate", self.frame_rate]]
        bank = self.saved.bank if self.saved else self.bank
        settings += [] if self.as_before else [["even_frames", not bank or bank.even_frames[0]]]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def _described(self, bank: Gammatone) -> dict[str, Any]:
        """The bank's arguments, in float32, since the last bits of float64 vary with the machine and with torch."""
        settings = {name: value for name, value in bank.arguments().items() if name not in ADDED}
        if not self.as_before:
            return settings | {name: values.float().tolist() for name, values in bank.physical().items()}
        # Before version 0.2 those bits counted. They are the file's if it was saved where the features were made.
        return settings | (self.file_values or _without_start(bank))


def _without_start(bank: Gammatone) -> dict[str, Any]:
    """A bank's quantities as this machine would have found them before version 0.2, from float32 parameters."""
    leaves = (quantity.leaf(bank.sample_rate) for quantity in bank.quantities.values())
    return {
        leaf.name: value_at(raw.float().double() * bank.absolute_unit(leaf), leaf).tolist()
        for leaf, raw in zip(leaves, bank.absolute().values(), strict=True)
    }


def _weights(layer: Framer) -> dict[str, Any]:
    """A layer's state dict as ledgers have always hashed it: with float32 parameters that have no start."""
    weights = {name: value.tolist() for name, value in layer.state_dict().items() if not name.endswith("stored_start")}
    weights["bank.stored_form"][1] = int(layer.bank.carrier)
    for prefix, part in layer.named_modules():
        if isinstance(part, Trained):
            weights |= {f"{prefix}.{name}": values.float().tolist() for name, values in part.absolute().items()}
    return weights


def _frames(layer: Framer, blocks: Iterator[Tensor]) -> Iterator[Tensor]:
    if not isinstance(layer, CompressedFrames):  # It has no stream.
        yield layer(torch.cat(list(blocks), -1))
        return
    state, samples, done = None, 0, 0
    for block in blocks:
        frames, state = layer.step(block, state)
        samples, done = samples + block.size(-1), done + frames.size(-1)
        yield frames
    enough = math.ceil(layer.hop_length) + 2 * layer.win_length + max(layer.advances, default=0) + 8
    yield layer.step(block.new_zeros(*block.shape[:-1], enough), state)[0][..., : layer.n_frames(samples) - done]


def extract(sources: Sequence[str], out: Path, front_end: FrontEnd, *, overwrite: bool, strict: bool) -> str:
    """Write what is not there yet, and say how it went."""
    ledger, earlier = Ledger(out), front_end._replace(as_before=True)
    if not overwrite:
        found = {entry.settings for entry in ledger.present().values()}
        forms = earlier, earlier._replace(file_values=None)
        front_end = next((form for form in forms if form.fingerprint() in found), front_end)

    def writer(file_rate: int) -> Writer:
        layer = front_end.layer(file_rate)
        centres = tuple(layer.bank.center_freq.tolist())
        axes = Axes(layer.bank.sample_rate, layer.frame_rate, float(layer.frame_times(1)), centres)
        return Writer(axes, lambda blocks, path: write_npy(path, _frames(layer, blocks)))

    follows_rate = not (front_end.saved or front_end.bank or front_end.sample_rate)
    job = Job("features", front_end.fingerprint(), writer, follows_rate, mono=not front_end.keep_channels)
    return mirror(sources, ledger, job, overwrite=overwrite, strict=strict)
