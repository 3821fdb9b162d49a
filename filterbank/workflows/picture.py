"""A bank file or a recording as a picture file."""

from pathlib import Path

from .. import plot
from ..bank import Gammatone, views
from ..core.files import atomic, refuse_overwrite
from ..drawing import axes, pictures
from ..io.audio import load_audio
from ..layers.eelbrain import EelbrainBank
from ..layers.mel import MelLayer
from ..layers.spectrogram import GammatoneSpectrogram
from .features import Framer


def draw(
    source: Path, out: Path, *, stored: Gammatone | None, through: Gammatone | Framer | None, overwrite: bool
) -> str:
    """The responses of the bank ``stored`` in the source, or the cochleagram of a recording."""
    if out.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise ValueError(f"{out} must end in .png, .svg, .pdf or .jpg")
    refuse_overwrite(out, overwrite)
    if stored:
        if through:
            raise ValueError(f"{source} is a bank already; --bank and --front_end are for plotting audio")
        figure = pictures.responses(views.arrays(stored))
    elif source.suffix.lower() in (".csv", ".tsv", ".npz", ".npy"):
        raise ValueError(f"{source} is not audio, a .json bank or layer, or a checkpoint, which are what `plot` draws")
    else:
        if isinstance(through, MelLayer | EelbrainBank) and not isinstance(through, GammatoneSpectrogram):
            through = through.bank  # A preset's own frames are scaled, and may lie the other way round.
        bank = through.bank if isinstance(through, Framer) else through
        audio, rate = load_audio(source, bank.sample_rate if bank else None)
        figure, (ax,) = axes.new_figure(1)
        plot.cochleagram(through or Gammatone(rate), audio, ax)
    figure.suptitle(source.name.encode(errors="replace").decode(), parse_math=False)
    with atomic(out) as draft:
        figure.savefig(draft, dpi=120)
    return f"Wrote {out}."
