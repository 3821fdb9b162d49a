"""Frame energies from one STFT, weighted by the filters' power responses. It is plain torch on every device."""

from .stream import FixedStream, Stream
from .whole import energy, weights

__all__ = ["FixedStream", "Stream", "energy", "weights"]
