"""A bank file or a recording as a picture file."""

from pathlib import Path

from .. import plot
from ..bank import Gammatone, views
from ..core.files import atomic, refuse_overwrite
from ..drawing import axes, pictures
from ..io.audio import load_audio


def draw(source: Path, out: Path, *, bank: Gammatone | None, overwrite: bool) -> str:
    """A bank's responses, or a recording's cochleagram through ``bank`` or the default one."""
    if out.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise ValueError(f"{out} must end in .png, .svg, .pdf or .jpg")
    refuse_overwrite(out, overwrite)
    if source.suffix.lower() == ".json":
        if bank:
            raise ValueError(f"{source} is a bank already; --bank is for plotting audio")
        figure = pictures.responses(views.arrays(Gammatone.load(source)))
    elif source.suffix.lower() in (".csv", ".tsv", ".npz", ".npy", ".ckpt"):
        raise ValueError(f"{source} is neither audio nor a .json bank file, which are what `plot` draws")
    else:
        audio, rate = load_audio(source, bank.sample_rate if bank else None)
        figure, (ax,) = axes.new_figure(1)
        plot.cochleagram(bank or Gammatone(rate), audio, ax)
    figure.suptitle(source.name.encode(errors="replace").decode(), parse_math=False)
    with atomic(out) as draft:
        figure.savefig(draft, dpi=120)
    return f"Wrote {out}."
