"""Matching pursuit: the few events that best explain a recording."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from . import checks, limits
from .bank import Gammatone, check_bank
from .events import Events
from .layers.synthesis import Synthesis

_GRAM_FLOOR = 3e-4  # Correlations between atoms under this are left out of the running updates.
_PIECE = 2**25  # Filters x samples in one piece of a long recording: 33 s at 64 filters and 16 kHz.
_DROP = 3e-3  # Their error builds up, so the correlations are measured afresh once the peak has fallen this far.


def matching_pursuit(
    bank: Gammatone, audio: Tensor, n_events: int | None = None, refit: bool = False, *, snr_db: float | None = None
) -> Events:
    """Greedily find events whose synthesis approximates ``audio`` (Mallat and Zhang, 1993).

    Items run in parallel on ``torch.get_num_threads()`` CPU threads. The events come back on the audio's device in
    the order found, so any prefix is a coarser code. They carry no gradient: synthesise them to train the bank.

    Args:
        bank: Its filters are the atoms.
        audio: ``(..., T)``.
        n_events: Events per item; 2000 if neither this nor ``snr_db`` is given.
        refit: Solve for all amplitudes together by least squares at the end.
        snr_db: Stop each item at this signal-to-error ratio, or at ``n_events`` if that comes first.

    >>> from filterbank import Synthesis
    >>> bank = Gammatone(16000, 8)
    >>> audio = Synthesis(bank)(Events(torch.tensor([40]), torch.tensor([5]), torch.tensor([2.0])), length=800)
    >>> [round(part.item(), 3) for part in matching_pursuit(bank, audio, n_events=1)]
    [40, 5, 2.0]
    """
    check_bank(bank)
    checks.signal("audio", audio)
    if snr_db is not None:
        snr_db = checks.number("snr_db", snr_db)
    if n_events is None:
        most = 2000 if snr_db is None else min(4 * audio.size(-1) + 1000, limits.EVENTS)
    else:
        most = checks.whole("n_events", n_events, 0)
    rows = audio.reshape(math.prod(audio.shape[:-1]), audio.size(-1))
    if snr_db is None:
        limits.enforce("the number of events", most * len(rows), limits.EVENTS, "ask for fewer, or split the batch")
    events = pursue(bank, rows, [most] * len(rows), refit, snr_db)
    if snr_db is not None and n_events is None and events.time.size(1) == most:
        warnings.warn(
            f"matching pursuit stopped at {most} events, short of snr_db={snr_db:g}; "
            "the bank may not cover all of the audio's frequencies",
            stacklevel=2,
        )
    return Events(*(part.reshape(*audio.shape[:-1], part.size(1)) for part in events))


@torch.no_grad()
def pursue(bank: Gammatone, audio: Tensor, counts: Sequence[int], refit: bool, snr_db: float | None = None) -> Events:
    """Pursuit on ``(B, T)`` audio with a count of its own for each item."""
    from .engines.compiled import runtime

    filters, width = bank.n_filters, bank.kernel_size
    limits.enforce(
        "pursuit's Gram table (filters x filters x 2 taps)", 2 * filters**2 * width, limits.PURSUIT_TABLE,
        "use fewer filters or a smaller kernel_size",
    )  # fmt: skip
    limits.enforce(
        "pursuit's correlation table (filters x samples)", filters * (audio.size(1) + width), limits.PURSUIT_TABLE,
        "cut the recording into pieces, as `filterbank encode` does",
    )  # fmt: skip
    samples = audio.detach().cpu()
    if not samples.isfinite().all():
        raise ValueError("audio holds NaN or infinity; matching pursuit needs finite samples")
    atoms = _Atoms(bank)
    searches = [_Search(atoms, row, count, snr_db) for row, count in zip(samples, counts, strict=True)]
    threads = torch.get_num_threads()
    waiting = [search for search in searches if not search.done]
    while waiting:
        # Only a few tables exist at once, and each is used while it is still in cache.
        group, waiting = waiting[: 2 * threads], waiting[2 * threads :]
        runtime.run(lambda pair: pair[0].advance(pair[1]), [(search, search.correlate()) for search in group])
        waiting += [search for search in group if not search.done]
    if refit:
        runtime.run(_Search.refit, searches)

    size = max(counts, default=0) if snr_db is None else max((search.taken for search in searches), default=0)
    time, channel = (np.zeros((len(searches), size), np.int64) for _ in range(2))
    amplitude = np.zeros((len(searches), size))
    for row, search in enumerate(searches):
        t, c, a = search.events()
        time[row, : len(t)], channel[row, : len(t)], amplitude[row, : len(t)] = t, c, a * search.peak / atoms.norms[c]
    dtype = torch.promote_types(audio.dtype, torch.float32)
    parts = torch.from_numpy(time), torch.from_numpy(channel), torch.from_numpy(amplitude).to(dtype)
    return Events(*(part.to(audio.device) for part in parts))


@torch.no_grad()
def pursue_long(
    bank: Gammatone, audio: Tensor, per_second: float | None, refit: bool = False, snr_db: float | None = None,
    progress: Callable[[int], object] = lambda samples: None,
) -> Events:  # fmt: skip
    """Events for ``(T,)`` audio of any length, a piece at a time. Each piece codes what earlier ones left of it."""
    synthesis, reach = Synthesis(bank), bank.kernel_size
    pieces = -(-len(audio) * bank.n_filters // _PIECE) or 1
    rest, found = audio.clone(), []
    for start, stop in itertools.pairwise(len(audio) * piece // pieces for piece in range(pieces + 1)):
        count = None if per_second is None else math.ceil(per_second * (stop - start) / bank.sample_rate)
        # A piece starts early, to mend what the last one's events did past its end and could not see.
        begin = max(start - reach, 0)
        events = matching_pursuit(bank, rest[begin:stop], count, refit, snr_db=snr_db)
        low, high = max(begin - reach, 0), min(stop + reach, len(audio))
        rest[low:high] -= synthesis(events._replace(time=events.time + begin - low), length=high - low)
        found.append([part[events.amplitude != 0] for part in events._replace(time=events.time + begin)])
        progress(stop - start)
    return Events(*map(torch.cat, zip(*found, strict=True)))


class _Atoms:
    """A bank's taps at unit norm, and their correlations with one another at every lag."""

    def __init__(self, bank: Gammatone) -> None:
        from .engines.compiled import overlap_save, pursuit, scatter

        taps = bank._filters(bank._wide(bank.raw_gain).dtype, False, "fft").cpu().double()
        if not taps.isfinite().all():
            raise ValueError("the bank's parameters hold NaN or infinity")
        norms = taps.norm(dim=1).clamp(min=1e-300)
        unit = (taps / norms[:, None]).float()
        self.norms = norms.numpy()
        self.ends = scatter.widths(unit.numpy(), 1e-7)
        width = max(1, int(self.ends.max()))
        self.taps = unit[:, :width].contiguous()
        self.gram = overlap_save.convolve(self.taps[:, None], self.taps.flip(1), 0, 2 * width - 1, False).numpy()
        self.support = pursuit.supports(self.gram, _GRAM_FLOOR)
        self.array = self.taps.numpy()


class _Search:
    """The pursuit of one item, at a peak level of 1."""

    def __init__(self, atoms: _Atoms, audio: Tensor, count: int, snr_db: float | None) -> None:
        self.atoms, self.count, self.taken = atoms, count, 0
        self.peak = float(audio.abs().max()) if len(audio) else 0.0
        self.audio = (audio.double() / (self.peak or 1.0)).float().numpy()
        self.margin = atoms.array.shape[1] - 1
        self.residual = np.pad(self.audio, self.margin)
        self.target = 0.0 if snr_db is None else self._error() * 10 ** (-min(max(snr_db, 0.0), 300.0) / 10)
        self.found = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.float32)
        self.done = self.peak == 0 or count == 0

    def _error(self) -> float:
        return float(np.square(self.residual[self.margin : self.margin + len(self.audio)], dtype=np.float64).sum())

    def events(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        time, channel, amplitude = self.found
        return time[: self.taken], channel[: self.taken], amplitude[: self.taken]

    def correlate(self) -> np.ndarray:
        from .engines.compiled import overlap_save
        from .engines.compiled.pursuit import BLOCK

        onsets = len(self.residual) - self.margin
        residual = torch.from_numpy(self.residual)[None, None]
        table = overlap_save.convolve(
            residual, self.atoms.taps.flip(1), self.margin, BLOCK * -(-onsets // BLOCK), False
        )[0]
        table[:, onsets:] = 0
        return table.numpy()

    def advance(self, table: np.ndarray) -> None:
        from .engines.compiled.pursuit import pursue

        atoms, rest = self.atoms, (part[self.taken :] for part in self.found)
        taken = pursue(
            self.residual, table, atoms.array, atoms.ends, atoms.gram, atoms.support, self.target, _DROP, *rest
        )
        self.taken += taken
        self.done = taken == 0 or self.taken == self.count or self._error() <= self.target

    def refit(self) -> None:
        from .engines.compiled.pursuit import refit

        refit(self.audio, *self.events(), self.atoms.array, self.atoms.ends)
