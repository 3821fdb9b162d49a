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
from .ear import Ear
from .eelbrain import EelbrainBank
from .equalizer import Equalizer
from .gammatonegram import Gammatonegram
from .haircell import HairCell
from .hearing_loss import HearingLoss
from .inverse import InverseAnalysis
from .kaldi import KaldiFbank
from .onsets import Onsets
from .peers import LibrosaMel, WhisperFeatures
from .spectrogram import GammatoneSpectrogram
from .synthesis import Synthesis

_ON_A_BANK = (Analysis, Synthesis, Cochleagram, Gammatonegram, InverseAnalysis, Equalizer, HearingLoss)
_STAND_INS = (GammatoneSpectrogram, WhisperFeatures, KaldiFbank, LibrosaMel, EelbrainBank)
LAYERS: dict[str, Any] = {
    kind.__name__: kind for kind in (*_ON_A_BANK, *_STAND_INS, PCEN, HairCell, Cepstrum, Ear, Onsets)
}
FRONT_ENDS: dict[str, Any] = {"cochleagram": Cochleagram, "gammatonegram": Gammatonegram}  # as flags name them


def load(path: PathLike) -> Any:
    """The layer or the bank that its ``save`` wrote to ``path``, on the default device. Nothing is unpickled."""
    fields = documents.read(path)
    if not isinstance(fields, dict) or fields.get("format") != file.FORMAT:
        return Gammatone.from_document(fields, path)
    version = fields.get("format_version")
    fields = documents.contents(fields, path, file.VERSION, ("layer", "arguments", "bank", "state"), ["bank"])
    bank = None if fields["bank"] is None else Gammatone.from_document(fields["bank"], path)
    try:
        checks.choice("layer", fields["layer"], list(LAYERS))
        kind = LAYERS[fields["layer"]]
        layer = kind(*[bank] * (kind in _ON_A_BANK), **fields["arguments"])
        if kind in _STAND_INS:
            layer.replace_bank(bank)
        documents.exactly(fields["arguments"], path, layer.arguments(), layer.arguments())
        fresh = file.state(layer)
        state = fresh | documents.exactly(fields["state"], path, [k for k in fresh if (k, version) != ("trainable", 1)])
        layer.restore({name: state[name.removeprefix("stored_")] for name in layer.stored()})
        layer.mirror()
        if (pcen := file.pcen_of(layer)) is not None:
            pcen.relearn(state)
            pcen.eps = checks.number("eps", state.get("eps", pcen.eps), 1e-30)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path} ')}") from None
    return layer
