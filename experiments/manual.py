"""Run a page of the manual as a reader would; or draw the manual's pictures: python -m experiments.manual"""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import filterbank
from filterbank.cli import main

ROOT = Path(__file__).parent.parent


def follow(page: Path, folder: Path, commands: bool = True) -> int:
    """Run the page's Python and its ``filterbank`` commands in order, in ``folder``. Returns how many blocks that was.

    A table on the page is saved as ``audiogram.csv``. Code that is fenced as "py" downloads a model, and is left out.
    """
    (folder / "data").symlink_to(ROOT / "data")
    blocks, names = (
        re.findall(r"^```(python|sh|csv)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL),
        {"__name__": __name__},
    )
    with contextlib.chdir(folder):
        for kind, code in blocks:
            if kind == "python":
                exec(code, names)
            elif kind == "csv":
                Path("audiogram.csv").write_text(code)
            elif commands and any(main(shlex.split(line)[1:]) for line in code.splitlines()):
                raise RuntimeError(f"a command failed on {page}:\n{code}")
    return len(blocks)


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
