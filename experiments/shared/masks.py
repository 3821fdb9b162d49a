"""Noisy speech, and the equalizer under an oracle mask."""

import functools

import torch
from torch import Tensor

import filterbank
from filterbank import Cochleagram, Equalizer, Gammatone, losses

from . import speech

NOISES = ("helicopter", "chainsaw", "sea_waves", "rain", "baby_cry", "fire_crackling")


def at_0_db(clean: Tensor, noise: Tensor) -> Tensor:
    return noise * clean.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True).clamp(min=1e-9)


@functools.cache
def _mixtures() -> tuple[Tensor, Tensor]:
    """The six clips, and the same stretch of the first clip of six noises."""
    paths = (next(speech.data_folder().glob(f"sounds/{name}_1*.ogg")) for name in NOISES)
    noise = torch.stack([filterbank.io.load_audio(path, 16000)[0][16000:48000] for path in paths])
    return speech.six_clips(), at_0_db(speech.six_clips(), noise)


def _ratio(wanted: Tensor, unwanted: Tensor) -> Tensor:
    return wanted / (wanted + unwanted + 1e-20)


@torch.no_grad()
def oracle_db(hop: int, win: int, delay: int, bank: Gammatone | None = None, hold_back: bool = False) -> float:
    """Mean SI-SDR under the mask ``S / (S + N)`` of causal frames. ``hold_back`` delays gains that are early."""
    (clean, noise), bank = _mixtures(), bank or Gammatone(16000)
    front = Cochleagram(bank, hop_length=hop, win_length=win, compression=None)
    gains = _ratio(front(clean), front(noise))
    if hold_back:
        early = ((delay - win / 2 - 16000 * bank.group_delay) / hop).round().clamp(min=0).long()
        gains = gains.gather(2, (torch.arange(gains.size(2)) - early[:, None]).clamp(min=0).expand_as(gains))
    out = Equalizer(bank, hop_length=hop, delay=delay)(clean + noise, gains)
    return float(losses.si_sdr(out[:, delay:], clean[:, :-delay]).mean())
