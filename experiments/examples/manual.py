"""Draw the manual's pictures: python -m experiments.examples.manual"""

import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import filterbank

from ..shared.pages import ROOT, follow


def _overview() -> None:
    audio, rate = filterbank.io.load_audio(ROOT / "data/speech/synthetic-0.flac")
    figure = Figure((10, 2.7), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    filterbank.plot.cochleagram(filterbank.Gammatone(rate), audio[: 3 * rate], left)
    filterbank.plot.impulse_responses(filterbank.Gammatone(rate), right, most=9)
    figure.savefig(ROOT / "docs/overview.png", dpi=90)


if __name__ == "__main__":
    _overview()
    with tempfile.TemporaryDirectory() as scratch:
        follow(ROOT / "docs/tutorial.md", Path(scratch))
        for picture in Path(scratch).glob("*.png"):
            shutil.copy(picture, ROOT / "docs")
