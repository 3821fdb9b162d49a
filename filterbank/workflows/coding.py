"""Audio files to event files, and back."""

import warnings
from pathlib import Path

import torch
from tqdm import tqdm

from .. import losses
from ..algorithms.pursuit import NOTABLE_OFFSET, constant_offset, pursue_long
from ..bank import Gammatone
from ..core import checks, limits
from ..core.events import Events
from ..core.files import refuse_overwrite, together
from ..io import events as event_files
from ..io.audio import audio_rate, load_audio, resample_audio, save_audio
from ..layers.synthesis import Synthesis


@torch.no_grad()
def encode(
    source: str,
    out: Path,
    *,
    bank: Gammatone | None,
    sample_rate: int | None = None,
    events_per_second: float | None = None,
    snr_db: float | None = None,
    refit: bool,
    overwrite: bool,
) -> str:
    """Code a recording by matching pursuit. A bank that was given is copied beside the events."""
    event_files.check_suffix(out)
    copy = out.with_name(out.name + ".bank.json")
    for path in (out, copy) if bank else (out,):
        refuse_overwrite(path, overwrite)
    per_second = events_per_second
    if per_second is not None or snr_db is None:
        per_second = checks.number("--events_per_second", 1000 if per_second is None else per_second, 0)
    audio, rate = load_audio(source, bank.sample_rate if bank else sample_rate)
    limits.enforce("the number of events", round((per_second or 0) * len(audio) / rate), limits.EVENTS, "ask for fewer")
    if bank and (own := audio_rate(source)) > rate:
        warnings.warn(f"{source} is at {own} Hz, and the bank codes only what is under {rate / 2:g} Hz", stacklevel=2)
    used = bank or Gammatone(rate)
    offset = float(constant_offset(used, audio))
    whole, audio = float(audio.double().square().mean()), audio - offset
    with tqdm(total=len(audio), desc="Encoding", unit=" samples", unit_scale=True, delay=1, leave=False) as bar:
        events = pursue_long(used, audio, per_second, refit=refit, snr_db=snr_db, progress=bar.update)
    events = Events(*(part[events.time.argsort(stable=True)] for part in events))
    with together():
        if bank:
            bank.save(copy)
        event_files.write_events(out, events, rate, len(audio), copy.name if bank else None)
    left_out = ""
    if offset**2 > NOTABLE_OFFSET * whole:
        left_out = f" A constant offset of {offset:.3g}, {offset**2 / whole:.1%} of the energy, was left out of both."
    snr = losses.snr(Synthesis(used)(events, length=len(audio)), audio)
    return f"Wrote {len(events.time):,} events to {out}, at an SNR of {snr:.2f} dB.{left_out}"


@torch.no_grad()
def render(source: str, out: Path, *, bank: Gammatone | None, sample_rate: int | None = None, overwrite: bool) -> str:
    """Synthesise an event file: with the bank given, or the one that it names, or the default one."""
    refuse_overwrite(out, overwrite)
    file = event_files.read_events(source)
    if bank is not None and file.sample_rate not in (None, bank.sample_rate):
        warnings.warn(
            f"{source} was made at {file.sample_rate} Hz and --bank runs at {bank.sample_rate} Hz, "
            "so it is not the events' own bank; leave out --bank to use that",
            stacklevel=2,
        )
    if file.lost_notes and bank is None and sample_rate is None:
        raise ValueError(
            f"{source} no longer says which rate and bank its events are for, as when its first row has been deleted "
            "or two tables have been joined; pass --bank, or --sample_rate for the default bank at that rate"
        )
    if bank is None and file.bank:
        beside = Path(source).with_name(Path(file.bank).name)
        if not beside.is_file():
            raise FileNotFoundError(f"{source} was made with the bank {beside}, which is missing; pass --bank")
        bank = Gammatone.load(beside)
    bank = bank or Gammatone(file.sample_rate or (16000 if sample_rate is None else sample_rate))
    rate = bank.sample_rate
    events = file.at(rate)
    length = None if file.length is None else round(file.length * rate / (file.sample_rate or rate))
    event_files.check_fit(source, events, bank.n_filters, length, rate)
    if length is None:
        length = max([0, *events.time[-1:].tolist()]) + bank.kernel_size
    limits.enforce(f"the length of {source} in samples", length, limits.RENDER_SAMPLES, "its times must be in seconds")
    audio = Synthesis(bank)(events, length=length)
    if sample_rate is not None and sample_rate != rate:  # The channels mean what they do at the events' own rate.
        audio, rate = resample_audio(audio, rate, sample_rate), sample_rate
        length = len(audio)
    save_audio(out, audio, rate)
    peak = float(audio.abs().max()) if length else 0.0
    over = f" It peaks at {peak:.3g}, which the file keeps and a player may clip." if peak > 1 else ""
    return f"Wrote {length / rate:.2f} s at {rate} Hz to {out}.{over}"
