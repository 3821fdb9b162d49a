"""A schedule of Gauss-Newton steps that fits a bank to segments of audio. docs/fitting.md has the method."""

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..bank import Gammatone
from ..core.events import Events
from . import learning, least_squares
from .learning import PIECE, Evidence, Usage
from .least_squares import Recording
from .pursuit import constant_offset

_FIRST_RATE = 6.0  # Pursuit has fitted the events to the old atoms, so a plain step is far too short.
_HELD = 0.2  # The rate holds for this share of the steps, and then falls geometrically.
_RESEEDING = 0.6  # of the steps
# A piece is pitch-shifted by a random amount, which grows with the width of its spectrum. That width is counted in
# bands of 3% in frequency. The largest shift is 0.6 of whatever exceeds 0.2, all in the logarithm of frequency.
_DETUNING, _BAND, _NARROW = 0.6, 0.03, 0.2
_TILT_KNOTS = 8
_KEPT = ("taken", "has_events", "names", "normal")  # in a checkpoint, besides the usage
_KNOWN_SAMPLES = 2**18  # filters x samples taken from each segment whose events are known


class Variety(NamedTuple):
    """How much each piece of audio is varied. A bank gives up the bands that its files do not need, and a new recording
    may need them, so the fewer the files, the more. ``python -m experiments.studies.coding`` checks these values.

    Attributes:
        least_detuning: Two pieces in five may move this far in log frequency, however narrow their sound, so that the
            bank also fits animals that sing at a slightly different pitch.
        most_detuning: No piece moves further.
        tilted: The share of pieces that pass through a random equalizer.
        tilt_db: That equalizer's standard deviation.
        dense: The share of pieces that are coded with more events, which reach the faint bands.
        density: How many times as many.
        last_rate: The last step's size.
    """

    least_detuning: float
    most_detuning: float
    tilted: float
    tilt_db: float
    dense: float
    density: float
    last_rate: float


_VARIETY_BY_FILES = {
    4: Variety(0.25, 0.6, 0.75, 12.0, 0.5, 6.0, 0.15),
    8: Variety(0.1, 0.4, 0.5, 16 / 3, 0.25, 4.0, 0.4),
    16: Variety(0.1, 0.4, 0.5, 0.0, 0.25, 4.0, 0.4),
}


class Learner:
    """Hand it segments by ``code`` and ``note``, and then call ``step``. It needs no gradient and no learning rate.

    Args:
        bank: What moves.
        steps: The length of the schedule.
        has_events: Whether any of the data bring their events, which ties each filter to its channel and its onset.
        files: How many recordings the segments come from. The fewer, the more each piece is varied.
        gather: From a value to every process's, where several learn together. They must all call ``step``.
    """

    def __init__(
        self, bank: Gammatone, steps: int, has_events: bool, files: int,
        gather: Callable[[Any], list[Any]] = lambda own: [own],
    ) -> None:  # fmt: skip
        self.bank, self.steps, self.gather = bank, steps, gather
        self.taken, self.has_events = 0, has_events
        self.usage = Usage(
            torch.ones(bank.n_filters, dtype=torch.float64), torch.zeros(bank.n_filters, dtype=torch.long)
        )
        self.names: list[str] = []  # the quantities that known events have fitted so far
        self.normal: Tensor | None = None  # and the curvature of the loss in those
        columns = zip(*_VARIETY_BY_FILES.values(), strict=True)
        self.variety = Variety(*(float(np.interp(files, list(_VARIETY_BY_FILES), column)) for column in columns))
        self._evidence: list[Evidence] = []
        self._known: list[Recording] = []

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _KEPT} | {"usage": list(self.usage)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _KEPT}, usage=Usage(*state["usage"]))

    @torch.no_grad()
    def code(self, segments: list[Tensor], events_per_second: float) -> list[tuple[Tensor, Tensor]]:
        """Pursue a piece of each of these segments, without its offset. Returns each piece's estimate and target."""
        pieces, counts, rate = [], [], events_per_second / self.bank.sample_rate
        for segment in segments:
            random = self._random(segment := (segment - constant_offset(self.bank, segment)).cpu().float())
            pieces.append(self._piece(segment, random))
            dense = not self.has_events and random.random() < self.variety.dense
            counts.append(math.ceil(len(pieces[-1]) * rate * (self.variety.density if dense else 1)))
        audio = pad_sequence(pieces, batch_first=True)
        evidence, residual = learning.code(learning.atoms(self.bank), audio, [len(p) for p in pieces], counts)
        self._evidence.append(evidence)
        return [(piece - left[: len(piece)], piece) for piece, left in zip(pieces, residual, strict=True)]

    def note(self, audio: Tensor, events: Events) -> None:
        """Take a segment whose events are known."""
        most = max(_KNOWN_SAMPLES // self.bank.n_filters, 2 * self.bank.kernel_size)
        part = _stretch(self._random(audio), len(audio), most)
        time, channel, amplitude = (row.cpu() for row in events)
        self._known.append(Recording(Events(time - part.start, channel, amplitude), audio[part].cpu()))

    @torch.no_grad()
    def step(self) -> None:
        shares = self.gather((self._evidence, bool(self._known)))
        evidence, known = [part for parts, _ in shares for part in parts], any(known for _, known in shares)
        self.has_events |= known
        if evidence:
            self._from_pursuit(Evidence(*(torch.stack(rows).sum(0) for rows in zip(*evidence, strict=True))))
        if known:  # Last, so that it decides the filters that it sees.
            self._from_events(least_squares.Problem(self._known, lambda own: torch.stack(self.gather(own)).sum(0)))
        self._evidence, self._known, self.taken = [], [], self.taken + 1

    def _random(self, audio: Tensor) -> np.random.Generator:
        """The same on whichever rank the segment falls, and wherever its file lies."""
        return np.random.default_rng([self.taken, len(audio), zlib.crc32(audio.sign().char().cpu().numpy().tobytes())])

    def _piece(self, audio: Tensor, random: np.random.Generator) -> Tensor:
        """Each is played faster or slower, or a few files would draw every filter to their own pitches.

        A sound that keeps to a few narrow bands is mostly left alone, since they are what there is to learn.
        """
        piece = audio[_stretch(random, len(audio), PIECE)]
        if "center_freq" not in self.bank.trainable or self.has_events:
            return piece
        spectrum = torch.fft.rfft(piece)
        bands = (torch.arange(1, len(spectrum) + 1).log() / _BAND).long()
        power = bands.bincount(spectrum.abs().square().double()).sort(descending=True).values.cumsum(0)
        filled = _BAND * int(torch.searchsorted(power, 0.8 * power[-1]))
        least = self.variety.least_detuning * (random.random() < 0.4)
        most = np.clip(_DETUNING * (filled - _NARROW), least, self.variety.most_detuning)
        length = 64 * round(len(piece) * math.exp(random.uniform(-most, most)) / 64)
        if random.random() < self.variety.tilted:
            knots = random.normal(0, self.variety.tilt_db, _TILT_KNOTS)
            places = np.log(np.arange(len(spectrum)).clip(min=1) / len(spectrum))  # The knots span nine octaves.
            decibels = np.interp(places, np.linspace(math.log(2**-9), 0, _TILT_KNOTS), knots)
            spectrum = spectrum * torch.from_numpy(10 ** (decibels / 20)).float()
        # Slowing leaves the top empty, and the highest filter would give it up. So it is filled with its mirror image.
        return torch.fft.irfft(torch.cat([spectrum, spectrum.flip(0)]), length) if length else piece

    def _from_pursuit(self, evidence: Evidence) -> None:
        taken, tied = self.taken, self.has_events
        rate = math.exp(np.interp(taken / self.steps, [_HELD, 1], np.log([_FIRST_RATE, self.variety.last_rate])))
        learning.improve(self.bank, evidence, min(rate, 1.0) if tied else rate)
        if not tied and self.bank.carrier and "center_freq" in self.bank.trainable:
            if taken < _RESEEDING * self.steps:
                self.usage = learning.reseed(self.bank, evidence, self.usage, taken)
            self.usage = learning.sort(self.bank, self.usage)

    def _from_events(self, problem: least_squares.Problem) -> None:
        """Each step weighs its batch against the curvature of those before, so the later ones average over them."""
        model = least_squares.Model(self.bank)
        if not model.names:
            return
        earlier = self.normal if model.names == self.names else None
        if earlier is None:
            least_squares.solve_linear_part(model, problem)
        sums = problem.sums(model, model.slopes())
        kept = 0.25 if self.taken < self.steps / 4 else 1.0
        normal = sums.normal if earlier is None else sums.normal + kept * earlier
        least_squares.descend(model, problem, sums, least_squares.Inverse(normal, model), 1e-6)
        self.names, self.normal = model.names, normal
        # The first step may change a gain by orders of magnitude, which only a new start can hold exactly.
        (self.bank.restart if earlier is None else self.bank.assign)(model.values())


def _stretch(random: np.random.Generator, length: int, most: int) -> slice:
    start = int(random.integers(max(length - most, 0) + 1))
    return slice(start, start + most)
