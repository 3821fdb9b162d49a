"""Running a page of the manual as a reader would."""

import contextlib
import re
import shlex
from pathlib import Path

from filterbank.cli import main

ROOT = Path(__file__).parents[2]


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
