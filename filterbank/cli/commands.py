"""From the parsed arguments of the commands that do not train to their workflows."""

import zipfile
from argparse import Namespace
from typing import Any

from ..bank import Gammatone
from ..bank.file import fitted_for
from ..core.files import PathLike, existing_file
from ..layers.analysis import Analysis
from ..layers.loading import FRONT_ENDS, load
from ..layers.synthesis import Synthesis
from ..workflows import coding
from ..workflows.features import Framer, FrontEnd, extract
from ..workflows.identify import identify as identify_files

_FRAMING = ("hop_length", "win_length", "compression")


def _given_bank(options: Namespace) -> Gammatone | None:
    if options.bank is None:
        return None
    for name in ("sample_rate", "n_filters", "f_min", "f_max"):
        if vars(options).get(name) is not None:
            raise ValueError(f"--bank already sets --{name}; pass one of them")
    return Gammatone.load(options.bank)


def _pick(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that were given."""
    return {name: value for name in names if (value := vars(options)[name]) is not None}


def _opened(path: PathLike) -> Any:
    """A bank, a saved layer, or the classifier in a checkpoint."""
    if not zipfile.is_zipfile(existing_file(path)) and not str(path).lower().endswith(".ckpt"):
        return load(path)
    from ..training.stored import load_classifier

    return load_classifier(path)


def _given_front_end(options: Namespace) -> Framer | None:
    if options.front_end is None:
        return None
    for name in ("bank", "sample_rate", "n_filters", "f_min", "f_max", "layer", *_FRAMING):
        if vars(options).get(name) is not None:
            raise ValueError(f"--front_end already sets --{name}; pass one of them")
    found = _opened(options.front_end)
    if isinstance(layer := getattr(found, "front_end", found), Framer):
        return layer
    cure = "pass it as --bank" if isinstance(found, Gammatone) else "it must be a layer that makes frames of audio"
    raise ValueError(f"{options.front_end} holds a {type(found).__name__}; {cure}")


def features(options: Namespace) -> str:
    saved, flags = _given_front_end(options), _pick(options, "sample_rate", "keep_channels", *_FRAMING)
    front_end = FrontEnd(
        _given_bank(options),
        _pick(options, "n_filters", "f_min", "f_max"),
        saved=saved,
        kind=options.layer or "cochleagram",
        **flags,
    )
    return extract(options.audio, options.out, front_end, **_pick(options, "overwrite", "strict"))


def encode(options: Namespace) -> str:
    flags = _pick(options, "sample_rate", "events_per_second", "snr_db", "refit", "overwrite")
    if (bank := _given_bank(options)) and options.snr_db is None:
        flags.setdefault("events_per_second", fitted_for(options.bank))
    return coding.encode(options.audio, options.out, bank=bank, **flags)


def render(options: Namespace) -> str:
    flags = _pick(options, "sample_rate", "overwrite")
    return coding.render(options.events, options.out, bank=_given_bank(options), **flags)


def identify(options: Namespace) -> str:
    flags = _pick(options, "baseline", "max_latency", "overwrite")
    return identify_files(options.signal, options.events, options.out, bank=Gammatone.load(options.bank), **flags)


def score(options: Namespace) -> str:
    from ..io.audiograms import load_audiogram
    from ..workflows.score import Settings
    from ..workflows.score import score as score_files

    if options.listener is not None and options.audiogram is None:
        raise ValueError("--listener needs --audiogram, with the listeners.json that it is in")
    ears = {} if options.audiogram is None else load_audiogram(options.audiogram, options.listener)
    settings = Settings(list(dict.fromkeys(options.metrics)), ears, options.level, not options.no_equalize)
    return score_files(options.estimate, options.target, settings, options.out, options.overwrite)


def plot(options: Namespace) -> str:
    from ..workflows.picture import draw

    through, stored = _given_front_end(options) or _given_bank(options), None
    if options.source.suffix.lower() in (".json", ".ckpt"):
        found = _opened(options.source)
        if not isinstance(stored := getattr(found, "bank", found), Gammatone):
            raise ValueError(f"{options.source} holds a {type(found).__name__}, which has no bank to draw")
    return draw(options.source, options.out, stored=stored, through=through, overwrite=options.overwrite)


def export(options: Namespace) -> str:
    from ..export import export_layer, export_model, export_stream

    found, framing, write = _opened(options.file), _pick(options, *_FRAMING), export_layer
    if isinstance(found, Gammatone):
        if options.layer in (None, *FRONT_ENDS):
            found = FrontEnd(found, {}, kind=options.layer or "cochleagram", **framing).layer(found.sample_rate)
        elif framing:
            raise ValueError("--compression, --hop_length and --win_length are for a cochleagram or a gammatonegram")
        else:
            found = Analysis(found) if options.layer == "analysis" else Synthesis(found)
    elif hasattr(found, "front_end") and options.layer in FRONT_ENDS and not framing:
        found = found.front_end
    elif framing or options.layer:
        raise ValueError(f"{options.file} already sets --{next(iter(framing), 'layer')}; leave it out")
    elif hasattr(found, "front_end"):
        write = export_model  # type: ignore[assignment]
    rate = f" It takes {found.bank.sample_rate} Hz." if hasattr(found, "bank") else ""
    if options.chunk_length is not None:
        if not hasattr(found, "step"):
            raise ValueError(
                f"{options.file} holds a {type(found).__name__}, which can't stream; leave out --chunk_length"
            )
        error = export_stream(found, options.out, chunk_length=options.chunk_length, overwrite=options.overwrite)
        return (
            f"Wrote {options.out}, whose stream is within {error:.1e} of the original.{rate} Start each state as zeros."
        )
    error = write(found, options.out, overwrite=options.overwrite)
    names = f" Its {len(found.classes)} class names are stored in it." if write is not export_layer else ""
    return f"Wrote {options.out}, which is within {error:.1e} of the original at other sizes.{rate}{names}"
