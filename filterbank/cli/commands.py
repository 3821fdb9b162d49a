"""From the parsed arguments of the commands that do not train to their workflows."""

from argparse import Namespace
from typing import Any

from ..bank import Gammatone
from ..layers.analysis import Analysis
from ..layers.cochleagram import Cochleagram
from ..layers.synthesis import Synthesis
from ..workflows import coding
from ..workflows.features import FrontEnd, extract
from ..workflows.identify import identify as identify_files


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


def features(options: Namespace) -> str:
    framing = _pick(options, "sample_rate", "hop_length", "win_length", "compression")
    front_end = FrontEnd(_given_bank(options), _pick(options, "n_filters", "f_min", "f_max"), **framing)
    return extract(options.audio, options.out, front_end, **_pick(options, "overwrite", "strict"))


def encode(options: Namespace) -> str:
    flags = _pick(options, "sample_rate", "events_per_second", "snr_db", "refit", "overwrite")
    return coding.encode(options.audio, options.out, bank=_given_bank(options), **flags)


def render(options: Namespace) -> str:
    flags = _pick(options, "sample_rate", "overwrite")
    return coding.render(options.events, options.out, bank=_given_bank(options), **flags)


def identify(options: Namespace) -> str:
    flags = _pick(options, "baseline", "max_latency", "overwrite")
    return identify_files(options.signal, options.events, options.out, bank=Gammatone.load(options.bank), **flags)


def plot(options: Namespace) -> str:
    from ..workflows.picture import draw

    return draw(options.source, options.out, bank=_given_bank(options), overwrite=options.overwrite)


def export(options: Namespace) -> str:
    from ..export import export_layer

    bank, framing = Gammatone.load(options.bank), _pick(options, "hop_length", "win_length", "compression")
    layer: Analysis | Synthesis | Cochleagram
    if options.layer == "cochleagram":
        layer = FrontEnd(bank, {}, **framing).layer(bank.sample_rate)
    elif framing:
        raise ValueError("--compression, --hop_length and --win_length are for --layer cochleagram only")
    else:
        layer = Analysis(bank) if options.layer == "analysis" else Synthesis(bank)
    error = export_layer(layer, options.out, overwrite=options.overwrite)
    return f"Wrote {options.out}, which is within {error:.1e} of the layer at other lengths and batch sizes."
