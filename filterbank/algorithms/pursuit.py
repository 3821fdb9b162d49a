"""Matching pursuit: the few events that best explain a recording."""

import itertools
import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ..bank import Gammatone, check_bank
from ..core import checks, limits
from ..core.events import Events
from ..layers.synthesis import Synthesis
from ..ops import pursuit, taps
from ..ops.pursuit import Goal

NOTABLE_OFFSET = 1e-3  # An offset with less than this share of the energy goes unmentioned.
_PIECE = 2**25  # Filters x samples in one piece of a long recording: 33 s at 64 filters and 16 kHz.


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
    checks.audio("audio", audio)
    if snr_db is not None:
        snr_db = checks.number("snr_db", snr_db)
    if n_events is None:
        most = 2000 if snr_db is None else min(4 * audio.size(-1) + 1000, limits.EVENTS)
    else:
        most = checks.whole("n_events", n_events, 0)
    rows = audio.reshape(math.prod(audio.shape[:-1]), audio.size(-1))
    if snr_db is None:
        limits.enforce("the number of events", most * len(rows), limits.EVENTS, "ask for fewer, or split the batch")
    events = pursue(bank, rows, Goal([most] * len(rows), refit, snr_db))
    if snr_db is not None and n_events is None and events.time.size(1) == most:
        warnings.warn(
            f"matching pursuit stopped at {most} events, short of snr_db={snr_db:g}; "
            "the bank may not cover all of the audio's frequencies",
            stacklevel=2,
        )
    return Events(*(part.reshape(*audio.shape[:-1], part.size(1)) for part in events))


def constant_offset(bank: Gammatone, audio: Tensor) -> Tensor:
    """What to take off ``(T,)`` audio before coding it: its mean, which is not heard and would use up events.

    Envelopes without a carrier have a mean of their own, so for them it is part of the signal.
    """
    return audio.cpu().double().mean().to(audio) if bank.carrier and len(audio) else audio.new_zeros(())


@torch.no_grad()
def pursue(bank: Gammatone, audio: Tensor, goal: Goal) -> Events:
    """Pursuit on ``(B, T)`` audio with a count of its own for each item."""
    filters, width = bank.n_filters, bank.kernel_size
    limits.enforce(
        "pursuit's Gram table (filters x filters x 2 taps)",
        2 * filters**2 * width,
        limits.PURSUIT_TABLE,
        "use fewer filters or a smaller kernel_size",
    )
    limits.enforce(
        "pursuit's correlation table (filters x samples)",
        filters * (audio.size(1) + width),
        limits.PURSUIT_TABLE,
        "cut the recording into pieces, as `filterbank encode` does",
    )
    samples = audio.detach().cpu()
    if not samples.isfinite().all():
        raise ValueError("audio holds NaN or infinity; matching pursuit needs finite samples")
    recipe = bank.recipe()
    atoms = taps.taps(recipe, recipe.filters.order.dtype, False, "cpu").cpu().double()
    if not atoms.isfinite().all():
        raise ValueError("the bank's parameters hold NaN or infinity")
    found = pursuit.pursue(samples, atoms, goal)
    amplitude = found.amplitude.to(torch.promote_types(audio.dtype, torch.float32))
    return Events(*(part.to(audio.device) for part in found._replace(amplitude=amplitude)))


@torch.no_grad()
def pursue_long(
    bank: Gammatone,
    audio: Tensor,
    per_second: float | None,
    *,
    refit: bool = False,
    snr_db: float | None = None,
    progress: Callable[[int], object] = lambda samples: None,
) -> Events:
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
