"""The commands that do not train, each with its options. One that is left out takes its workflow's default."""

import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..bank import Gammatone
from ..bank.file import fitted_for
from ..core import documents
from ..core.files import PathLike, existing_file
from ..layers.analysis import Analysis
from ..layers.loading import FRONT_ENDS, load
from ..layers.synthesis import Synthesis
from ..workflows import coding
from ..workflows.envelopes import extract as extract_envelopes
from ..workflows.features import Framer, FrontEnd, extract
from ..workflows.identify import identify as identify_files

Option = tuple[str, dict[str, Any]]
Command = Callable[..., str]
COMMANDS: list[tuple[Command, list[Option]]] = []


def option(name: str, about: str | None = None, kind: Any = str, **settings: Any) -> Option:
    """A flag, or a positional argument. One of the kind ``bool`` takes no value."""
    return name, {"help": about, **settings} | (
        {"action": "store_true", "default": False} if kind is bool else {"type": kind}
    )


def command(out: str, *options: Option, needs_out: bool = True) -> Callable[[Command], Command]:
    """Make a function a command, which gets its options as keywords. Its docstring is its line in the help."""

    def listed(function: Command) -> Command:
        shared = option("--out", out, Path, required=needs_out), option("--overwrite", "replace earlier results", bool)
        COMMANDS.append((function, [*shared, *options]))
        return function

    return listed


_BANK = option("--bank", "a bank file; without one, 64 default filters")
_RATE = option("--sample_rate", "in Hz, without --bank (default: the file's own)", int)
_SAVED = option("--front_end", "a saved layer or a classifier's checkpoint, in place of --bank", metavar="FILE")
_FOLDERS = (
    option("sources", nargs="+", metavar="AUDIO_OR_DIR"),
    option("--strict", "stop at a file that can't be read", bool),
)
_LAYOUT = (
    option("--n_filters", "without --bank (default 64)", int),
    option("--f_min", "lowest centre in Hz, without --bank (default 60)", float),
    option("--f_max", "highest centre in Hz, without --bank (default 0.95 of Nyquist)", float),
)
_FRAMING = (
    option("--compression", "default pcen", choices=["pcen", "log", "db", "power", "none"]),
    option("--hop_length", "in samples (default 10 ms)", int),
    option("--frame_rate", "frames a second, exactly, in place of --hop_length", float),
    option("--win_length", "in samples (default 25 ms)", int),
)
_INDICES = ["haspi", "hasqi", "haaqi"]


def _taken(flags: dict[str, Any], options: Iterable[Option]) -> dict[str, Any]:
    """Move these options, as far as they were given, out of ``flags``."""
    return {name[2:]: flags.pop(name[2:]) for name, _ in options if name[2:] in flags}


def _refuse(flag: str, others: Iterable[str]) -> None:
    for name in others:
        raise ValueError(f"{flag} already sets --{name}; pass one of them")


def _bank(flags: dict[str, Any]) -> Gammatone | None:
    """The one that --bank names, which is taken out of ``flags``."""
    if "bank" not in flags:
        return None
    _refuse("--bank", _taken(flags, (_RATE, *_LAYOUT)))
    return Gammatone.load(flags.pop("bank"))


def _opened(path: PathLike) -> Any:
    """A bank, a saved layer, or the classifier in a checkpoint."""
    if not zipfile.is_zipfile(existing_file(path)) and not str(path).lower().endswith(".ckpt"):
        return load(path)
    from ..training.classify import load_classifier

    return load_classifier(path)


def _saved(flags: dict[str, Any]) -> Framer | None:
    """The layer that --front_end names, which is taken out of ``flags``. It leaves no other setting open."""
    if (path := flags.pop("front_end", None)) is None:
        return None
    _refuse("--front_end", flags)
    found = _opened(path)
    if isinstance(layer := getattr(found, "front_end", found), Framer):
        return layer
    cure = "pass it as --bank" if isinstance(found, Gammatone) else "it must be a layer that makes frames of audio"
    raise ValueError(f"{path} holds a {type(found).__name__}; {cure}")


@command(
    "the folder to mirror the files in",
    *(*_FOLDERS, _BANK, _SAVED, _RATE, *_LAYOUT, *_FRAMING),
    option("--layer", "default cochleagram", choices=list(FRONT_ENDS)),
    option("--keep_channels", "write (channels, C, frames), not their mean's", bool),
)
def features(sources: list[str], out: Path, overwrite: bool, strict: bool, keep_channels: bool, **flags: Any) -> str:
    """write one .npy cochleagram per audio file"""
    path = flags.get("bank", "")
    saved, bank, layout, kind = _saved(flags), _bank(flags), _taken(flags, _LAYOUT), flags.pop("layer", "cochleagram")
    values = {name: row for name, row in documents.read(path).items() if name in bank.quantities} if bank else None
    front_end = FrontEnd(bank, layout, saved=saved, keep_channels=keep_channels, kind=kind, file_values=values, **flags)
    return extract(sources, out, front_end, overwrite=overwrite, strict=strict)


@command(
    "the folder to mirror the files in",
    *_FOLDERS,
    option("--frame_rate", "frames a second, such as the rate of your EEG", float, required=True),
    option("--bands", "sum the 28 filters into this many bands (default 1)", int, default=1),
    option("--onsets", "write where the level rises, in place of the level", bool),
    option("--format", "default npy; mat is for MATLAB and Octave", choices=["npy", "mat"], default="npy"),
)
def envelopes(**flags: Any) -> str:
    """write each audio file's envelope, to regress EEG or MEG on"""
    return extract_envelopes(**flags)


@command(
    "a .csv or .npz file",
    *(option("source", metavar="AUDIO"), _BANK, _RATE),
    option("--events_per_second", "default: what --bank was fitted for, or 1000; no limit with --snr_db", float),
    option("--snr_db", "stop at this SNR", float),
    option("--refit", "solve for the amplitudes together at the end", bool),
)
def encode(**flags: Any) -> str:
    """turn audio into events by matching pursuit"""
    path, bank = flags.get("bank"), _bank(flags)
    if path and "snr_db" not in flags:
        flags.setdefault("events_per_second", fitted_for(path))
    return coding.encode(bank=bank, **flags)


@command(
    "an audio file; .wav keeps peaks above 1",
    option("source", metavar="EVENTS"),
    option("--bank", "a bank file; without one, the events' own, or else 64 default filters"),
    option("--sample_rate", "in Hz, without --bank (default: the file's own, or else 16000)", int),
)
def render(**flags: Any) -> str:
    """turn events into audio"""
    return coding.render(bank=_bank(flags), **flags)


@command(
    "the fitted bank, as .json",
    option("signal", "audio, or a .npy array at the bank's rate", metavar="SIGNAL"),
    option("events", metavar="EVENTS"),
    option("--bank", "the bank to start from; its trainable quantities are fitted", required=True),
    option("--baseline", "also fit a constant", bool),
    option("--max_latency", "also fit latencies of up to this many samples", int, default=0),
)
def identify(bank: str, **flags: Any) -> str:
    """fit a bank to a signal whose events are known"""
    return identify_files(bank=Gammatone.load(bank), **flags)


@command(
    "a .csv with a row per pair",
    option("estimates", "a file of processed audio, or a folder", metavar="ESTIMATE"),
    option("targets", "the clean file, or a folder with the same relative names", metavar="TARGET"),
    option("--level", "the dB SPL of a signal whose RMS is 1; the indices need it", float, default=None),
    option("--audiogram", "a table of dB HL, or a listeners.json (default: normal)", metavar="FILE", default=None),
    option("--listener", "which of those in a listeners.json", metavar="NAME", default=None),
    option("--no_equalize", "the targets already have the gains of NAL-R", bool),
    option(
        "--metrics", "default: the three hearing-aid indices", str.lower, nargs="+", default=_INDICES,
        choices=[*_INDICES, "auditory", "si_sdr"],
    ),
    needs_out=False,
)  # fmt: skip
def score(
    metrics: list[str],
    level: float | None,
    audiogram: str | None,
    listener: str | None,
    no_equalize: bool,
    **files: Any,
) -> str:
    """score processed audio against clean audio"""
    from ..io.audiograms import load_audiogram
    from ..workflows.score import Settings
    from ..workflows.score import score as score_files

    if listener is not None and audiogram is None:
        raise ValueError("--listener needs --audiogram, with the listeners.json that it is in")
    ears = {} if audiogram is None else load_audiogram(audiogram, listener)
    settings = Settings(list(dict.fromkeys(metrics)), ears, level, not no_equalize)
    return score_files(settings=settings, out=files.pop("out", None), **files)


@command(
    "a .png, .svg or .pdf file",
    option("source", "audio, a bank, a saved layer or a classifier's checkpoint", Path, metavar="FILE"),
    *(_BANK, _SAVED),
)
def plot(source: Path, out: Path, overwrite: bool, **flags: Any) -> str:
    """draw a bank's responses or a recording's cochleagram"""
    from ..workflows.picture import draw

    through, stored = _saved(flags) or _bank(flags), None
    if source.suffix.lower() in (".json", ".ckpt"):
        found = _opened(source)
        if not isinstance(stored := getattr(found, "bank", found), Gammatone):
            raise ValueError(f"{source} holds a {type(found).__name__}, which has no bank to draw")
    return draw(source, out, stored=stored, through=through, overwrite=overwrite)


@command(
    "an .onnx or .pt2 file",
    option("file", "a bank, a saved layer or a classifier's checkpoint", metavar="FILE"),
    option("--layer", "for a bank (default cochleagram)", choices=[*FRONT_ENDS, "analysis", "synthesis"], default=None),
    option("--chunk_length", "write one step of a stream, for chunks of this many samples", int, default=None),
    *_FRAMING,
)
def export(file: str, out: Path, overwrite: bool, layer: str | None, chunk_length: int | None, **framing: Any) -> str:
    """write a layer or a classifier that runs without this package"""
    from ..export import export_layer, export_model, export_stream

    found, write = _opened(file), export_layer
    if isinstance(found, Gammatone):
        if layer in (None, *FRONT_ENDS):
            found = FrontEnd(found, {}, kind=layer or "cochleagram", **framing).layer(found.sample_rate)
        elif framing:
            raise ValueError(f"--{next(iter(framing))} is for a cochleagram or a gammatonegram")
        else:
            found = Analysis(found) if layer == "analysis" else Synthesis(found)
    elif hasattr(found, "front_end") and layer in FRONT_ENDS and not framing:
        found = found.front_end
    elif framing or layer:
        raise ValueError(f"{file} already sets --{next(iter(framing), 'layer')}; leave it out")
    elif hasattr(found, "front_end"):
        write = export_model  # type: ignore[assignment]
    rate = f" It takes {found.bank.sample_rate} Hz." if hasattr(found, "bank") else ""
    if chunk_length is not None:
        if not hasattr(found, "step"):
            raise ValueError(f"{file} holds a {type(found).__name__}, which can't stream; leave out --chunk_length")
        error = export_stream(found, out, chunk_length=chunk_length, overwrite=overwrite)
        return f"Wrote {out}, whose stream is within {error:.1e} of the original.{rate} Start each state as zeros."
    error = write(found, out, overwrite=overwrite)
    names = f" Its {len(found.classes)} class names are stored in it." if write is not export_layer else ""
    return f"Wrote {out}, which is within {error:.1e} of the original at other sizes.{rate}{names}"
