"""Pictures of banks, cochleagrams and events. Each draws on ``ax``, or on a new figure, and returns the axes."""

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from .bank import Gammatone, check_bank
from .bank.views import arrays, as_numpy
from .core import checks
from .core.events import Events, check_events
from .drawing import pictures
from .drawing.axes import new_axes
from .layers.cochleagram import Cochleagram
from .layers.compressed import CompressedFrames
from .layers.spectrogram import GammatoneSpectrogram

__all__ = ["cochleagram", "events", "frequency_responses", "impulse_responses", "parameters"]

_COLUMNS = 4000  # More frames than this are averaged down, since no screen shows them.


def _one_recording(audio: Tensor) -> Tensor:
    checks.audio("audio", audio)
    if not 0 < audio.size(-1) == audio.numel():
        raise ValueError(f"audio must be one recording, of shape (T,) or (1, T) and not empty, got {list(audio.shape)}")
    return audio.flatten()


def impulse_responses(bank: Gammatone, ax: Axes | None = None, *, most: int = 16) -> Axes:
    """Up to ``most`` filters' taps against time, each at its centre frequency and scaled to its own peak."""
    shown, most = arrays(check_bank(bank)), checks.whole("most", most)
    pictures.impulse_responses(ax := new_axes(ax), shown, most)
    return ax


def frequency_responses(bank: Gammatone, ax: Axes | None = None, *, range_db: float = 60.0) -> Axes:
    """Each filter's magnitude response, with its taps played at the bank's sample rate."""
    shown, range_db = arrays(check_bank(bank)), checks.number("range_db", range_db, 0)
    pictures.frequency_responses(ax := new_axes(ax), shown, range_db)
    return ax


def cochleagram(
    source: Gammatone | CompressedFrames | GammatoneSpectrogram,
    audio: Tensor,
    ax: Axes | None = None,
    *,
    range_db: float = 70.0,
) -> Axes:
    """The frame energies of ``(T,)`` audio in dB, before any compression, through a bank or with a layer's framing."""
    audio = _one_recording(audio)
    given = (
        source if isinstance(source, CompressedFrames | GammatoneSpectrogram) else Cochleagram(source, compression=None)
    )
    bank, hop, range_db = given.bank, given.hop_length, checks.number("range_db", range_db, 0)
    with torch.no_grad():
        energy = given.uncompressed()(audio.to(bank.device))
        group = -(-energy.size(1) // _COLUMNS)
        energy = torch.nn.functional.avg_pool1d(energy.float(), group, ceil_mode=True)
    ax, seconds = new_axes(ax), group * hop / bank.sample_rate
    pictures.cochleagram(ax, as_numpy(energy), as_numpy(bank.center_freq), hop_seconds=seconds, range_db=range_db)
    return ax


def events(bank: Gammatone, events: Events, audio: Tensor | None = None, ax: Axes | None = None) -> Axes:
    """``(N,)`` events as dots at their onsets and centre frequencies, sized by energy, above the waveform if given."""
    check_events(events, check_bank(bank).n_filters)
    if events.time.dim() != 1:
        raise ValueError(f"events must be one recording's, of shape (N,), got {list(events.time.shape)}")
    ax = new_axes(ax)
    pictures.events(ax, arrays(bank), as_numpy(events.time), events.channel.cpu().numpy(), as_numpy(events.amplitude))
    if audio is not None:
        pictures.waveform_below(ax, as_numpy(_one_recording(audio)), bank.sample_rate)
    return ax


def parameters(before: Gammatone, after: Gammatone, quantity: str = "order", ax: Axes | None = None) -> Axes:
    """One quantity of each filter before and after training, against its centre frequency."""
    checks.choice("quantity", quantity, list(check_bank(after).quantities))
    checks.choice("quantity", quantity, list(check_bank(before).quantities))
    if before.n_filters != after.n_filters:
        raise ValueError(f"the banks must have as many filters, got {before.n_filters} and {after.n_filters}")
    x, y = (np.stack([as_numpy(getattr(bank, name)) for bank in (before, after)]) for name in ("center_freq", quantity))
    label = after.quantities[quantity].heading
    if quantity == "center_freq":
        y, label = y - y[0], "Centre shift (Hz)"
    elif quantity == "gain":
        y, label = 20 * np.log10(np.abs(y).clip(min=1e-30)), "Gain (dB)"
    pictures.moves(ax := new_axes(ax), x, y, label, after.sample_rate)
    return ax
