"""Opening a saved layer, or a bank."""

from typing import Any

from ..bank import Gammatone
from ..core import checks, documents
from ..core.files import PathLike
from . import file
from .analysis import Analysis
from .cepstrum import Cepstrum
from .cochleagram import Cochleagram
from .compression import PCEN
from .equalizer import Equalizer
from .haircell import HairCell
from .inverse import InverseAnalysis
from .spectrogram import GammatoneSpectrogram
from .synthesis import Synthesis

_ON_A_BANK = (Analysis, Synthesis, Cochleagram, InverseAnalysis, Equalizer)
LAYERS: dict[str, Any] = {kind.__name__: kind for kind in (*_ON_A_BANK, GammatoneSpectrogram, PCEN, HairCell, Cepstrum)}


def load(path: PathLike) -> Any:
    """The layer or the bank that its ``save`` wrote to ``path``, on the default device. Nothing is unpickled."""
    fields = documents.read(path)
    if not isinstance(fields, dict) or fields.get("format") != file.FORMAT:
        return Gammatone.from_document(fields, path)
    fields = documents.contents(fields, path, file.VERSION, ("layer", "arguments", "bank", "state"), ["bank"])
    bank = None if fields["bank"] is None else Gammatone.from_document(fields["bank"], path)
    try:
        checks.choice("layer", fields["layer"], list(LAYERS))
        kind = LAYERS[fields["layer"]]
        layer = kind(*[bank] * (kind in _ON_A_BANK), **fields["arguments"])
        if kind is GammatoneSpectrogram:
            layer.replace_bank(bank)
        documents.exactly(fields["arguments"], path, layer.arguments(), layer.arguments())
        layer.relearn(documents.exactly(fields["state"], path, layer.learned()))
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path} ')}") from None
    return layer
