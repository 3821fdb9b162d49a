"""What the commands that do not train do with their arguments."""

import functools
import warnings
from argparse import Namespace
from pathlib import Path

import torch
from tqdm import tqdm

from .. import Analysis, Cochleagram, Events, Gammatone, Synthesis, checks, limits, losses
from ..features import extract
from ..io import events as event_files
from ..io.audio import load_audio, save_audio
from ..io.files import atomic, refuse_overwrite
from ..pursuit import pursue_long


def _given_bank(options: Namespace) -> Gammatone | None:
    if options.bank is None:
        return None
    for name in ("sample_rate", "n_filters", "f_min", "f_max"):
        if getattr(options, name, None) is not None:
            raise ValueError(f"--bank already sets --{name}; pass one of them")
    return Gammatone.load(options.bank)


def _cochleagram(bank: Gammatone, options: Namespace) -> Cochleagram:
    compression = None if options.compression == "none" else options.compression or "pcen"
    return Cochleagram(bank, hop_length=options.hop_length, win_length=options.win_length, compression=compression)


def features(options: Namespace) -> None:
    given = _given_bank(options)
    layout = {name: value for name in ("n_filters", "f_min", "f_max") if (value := getattr(options, name)) is not None}

    @functools.cache
    def layer_for(rate: int) -> Cochleagram:
        return _cochleagram(
            given or Gammatone(rate if options.sample_rate is None else options.sample_rate, **layout), options
        )

    layer_for(limits.SAMPLE_RATE // 10)  # A bad flag is then one error, not one for each file.
    framing = options.sample_rate, options.hop_length, options.win_length, options.compression or "pcen"
    settings = given and given._settings(), layout, framing
    print(extract(options.audio, options.out, layer_for, settings, options.overwrite, options.strict))


@torch.no_grad()
def encode(options: Namespace) -> None:
    event_files.check_suffix(options.out)
    bank, copy = _given_bank(options), options.out.with_name(options.out.name + ".bank.json")
    for path in (options.out, copy) if bank else (options.out,):
        refuse_overwrite(path, options.overwrite)
    per_second = options.events_per_second
    if per_second is not None or options.snr_db is None:
        per_second = checks.number("--events_per_second", 1000 if per_second is None else per_second, 0)
    audio, rate = load_audio(options.audio, bank.sample_rate if bank else options.sample_rate)
    limits.enforce("the number of events", round((per_second or 0) * len(audio) / rate), limits.EVENTS, "ask for fewer")
    used = bank or Gammatone(rate)
    with tqdm(total=len(audio), desc="Encoding", unit=" samples", unit_scale=True, delay=1, leave=False) as bar:
        events = pursue_long(used, audio, per_second, options.refit, options.snr_db, bar.update)
    events = Events(*(part[events.time.argsort(stable=True)] for part in events))
    if bank:
        bank.save(copy)
    event_files.write_events(options.out, events, rate, len(audio), copy.name if bank else None)
    snr = losses.snr(Synthesis(used)(events, length=len(audio)), audio)
    print(f"Wrote {len(events.time):,} events to {options.out}, at an SNR of {snr:.2f} dB.")


@torch.no_grad()
def render(options: Namespace) -> None:
    refuse_overwrite(options.out, options.overwrite)
    file, bank = event_files.read_events(options.events), _given_bank(options)
    if bank is not None and file.sample_rate not in (None, bank.sample_rate):
        warnings.warn(
            f"{options.events} was made at {file.sample_rate} Hz and {options.bank} runs at {bank.sample_rate} Hz, "
            "so it is not the events' own bank; leave out --bank to use that",
            stacklevel=2,
        )
    if bank is None and file.bank:
        beside = Path(options.events).with_name(Path(file.bank).name)
        if not beside.is_file():
            raise FileNotFoundError(f"{options.events} was made with the bank {beside}, which is missing; pass --bank")
        if options.sample_rate is not None:
            raise ValueError(f"{beside}, the events' bank, already sets --sample_rate; leave it out")
        bank = Gammatone.load(beside)
    bank = bank or Gammatone((file.sample_rate or 16000) if options.sample_rate is None else options.sample_rate)
    rate = bank.sample_rate
    events = file.at(rate)
    length = None if file.length is None else round(file.length * rate / (file.sample_rate or rate))
    event_files.check_fit(options.events, events, bank.n_filters, length, rate)
    if length is None:
        length = max([0, *events.time[-1:].tolist()]) + bank.kernel_size
    limits.enforce(
        f"the length of {options.events} in samples", length, limits.RENDER_SAMPLES, "its times must be in seconds"
    )
    audio = Synthesis(bank)(events, length=length)
    save_audio(options.out, audio, rate)
    peak = float(audio.abs().max()) if length else 0.0
    over = f" It peaks at {peak:.3g}, which the file keeps and a player may clip." if peak > 1 else ""
    print(f"Wrote {length / rate:.2f} s at {rate} Hz to {options.out}.{over}")


def plot(options: Namespace) -> None:
    from ..report import audio_figure, bank_figure

    if options.out.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise ValueError(f"{options.out} must end in .png, .svg, .pdf or .jpg")
    refuse_overwrite(options.out, options.overwrite)
    bank = _given_bank(options)
    if options.source.suffix.lower() == ".json":
        if bank:
            raise ValueError(f"{options.source} is a bank already; --bank is for plotting audio")
        figure = bank_figure(Gammatone.load(options.source))
    elif options.source.suffix.lower() in (".csv", ".tsv", ".npz", ".npy", ".ckpt"):
        raise ValueError(f"{options.source} is neither audio nor a .json bank file, which are what `plot` draws")
    else:
        audio, rate = load_audio(options.source, bank.sample_rate if bank else None)
        figure = audio_figure(bank or Gammatone(rate), audio)
    figure.suptitle(options.source.name.encode(errors="replace").decode(), parse_math=False)
    with atomic(options.out) as draft:
        figure.savefig(draft, dpi=120)
    print(f"Wrote {options.out}.")


def export(options: Namespace) -> None:
    from ..export import export_layer

    bank = Gammatone.load(options.bank)
    layer: Analysis | Synthesis | Cochleagram
    if options.layer == "cochleagram":
        layer = _cochleagram(bank, options)
    elif (options.compression, options.hop_length, options.win_length) != (None, None, None):
        raise ValueError("--compression, --hop_length and --win_length are for --layer cochleagram only")
    else:
        layer = Analysis(bank) if options.layer == "analysis" else Synthesis(bank)
    error = export_layer(layer, options.out, overwrite=options.overwrite)
    print(f"Wrote {options.out}, which is within {error:.1e} of the layer at other lengths and batch sizes.")
