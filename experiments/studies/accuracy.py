"""How far the recursion is from exact filtering: python -m experiments.studies.accuracy [recordings | worst]...

"recordings" scores both engines on the speech files and ESC-10. "worst" searches over legal banks, with tones, clicks
and bursts that end in silence.
"""

import argparse
import warnings

import numpy as np
import torch

import filterbank

from ..shared import measure, speech
from ..shared.errors import RANGES, compare, worst


def recordings() -> None:
    rows = []
    for name, paths in (
        ("speech", speech.speech_files()),
        ("ESC-10", sorted(speech.data_folder().glob("sounds/*.ogg"))),
    ):
        clips = [filterbank.io.load_audio(path, 16000)[0][:80000] for path in paths]
        for engine, depth in RANGES.items():
            errors, slopes = zip(*(compare(measure.spread_bank(), x, engine) for x in clips), strict=True)
            cells = torch.cat(errors)
            figures = [f"{cells.mean():.4f}", f"{cells.max():.3f}", f"{np.median(slopes):.2%}", f"{max(slopes):.2%}"]
            rows.append([name, f'`"{engine}"`', depth, *figures])
    header = ["", "engine", "range, dB", "mean error, dB", "worst, dB", "gradients, median", "worst"]
    measure.table("The recursion on recordings", header, rows)


if __name__ == "__main__":
    parts = {"recordings": recordings, "worst": worst}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    warnings.simplefilter("ignore")
    for part in parser.parse_args().parts or parts:
        parts[part]()
