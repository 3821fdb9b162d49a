"""Fit banks with default settings, and score files that took no part, beside the untrained control.

python -m experiments.studies.coding [insects | speech | sounds]...
"""

import argparse
import collections

import numpy as np

import filterbank

from ..shared import speech
from ..shared.fits import SPECIES, Score, fit_and_score, six_clips, species
from ..shared.measure import table


def _insects() -> None:
    species(SPECIES[0], 99)  # Imports and compiles.
    rows, means = [], []
    for name in SPECIES:
        runs = [species(name, seed) for seed in range(3)]
        means += (gains := [run.trained.mean() for run in runs])
        controls = np.mean([run.control for run in runs])
        row = [name.replace("_", " "), f"{runs[0].default.mean():.1f}", ", ".join(f"{gain:+.2f}" for gain in gains)]
        rows.append([*row, f"{controls:+.2f}", f"{max(run.cpu_seconds for run in runs):.1f}"])
    header = ["", "Default bank, dB", "Kept, three seeds", "Control", "CPU seconds, at most"]
    table("Insects", header, [*rows, ["mean", "", f"{np.mean(means):+.2f}", "", ""]])


def _speech() -> None:
    runs = [six_clips(seed) for seed in range(3)]
    columns = np.mean([[run.default, run.trained, run.control] for run in runs], 0)
    names = [*(path.stem for path in speech.speech_files()[:6]), "mean"]
    rows = zip(names, [*columns.T, columns.mean(1)], strict=True)
    header = ["Clip", "Default bank, dB", "Kept", "Control"]
    table("Speech, mean of three seeds", header, ([n, f"{a:.2f}", f"{b:+.2f}", f"{c:+.2f}"] for n, (a, b, c) in rows))
    print("\nEach seed's mean gain:", ", ".join(f"{run.trained.mean():+.2f}" for run in runs))


def fold(index: int, seed: int = 0) -> Score:
    """One of ESC-10's 40 folds: fitted to three clips of a class, and scored on the fourth, less its mean."""
    files = sorted((speech.data_folder() / "sounds").glob("*.ogg"))
    clip, own = filterbank.io.load_audio(files[index])[0], files[index // 4 * 4 :][:4]
    return fit_and_score([path for path in own if path != files[index]], [clip - clip.mean()], 16, 500, seed)


def _sounds() -> None:
    names = [path.stem.rpartition("_")[0] for path in sorted((speech.data_folder() / "sounds").glob("*.ogg"))[::4]]
    folds = [fold(index) for index in range(40)]
    scores = np.array([np.concatenate(score[:3]) for score in folds])
    rows = zip([*names, "mean"], [*scores.reshape(10, 4, 3).mean(1), scores.mean(0)], strict=True)
    header, leads = ["Class", "Default bank, dB", "Kept", "Control"], scores[:, 1] - scores[:, 2]
    table("ESC-10", header, ([n.replace("_", " "), f"{a:.1f}", f"{b:+.2f}", f"{c:+.2f}"] for n, (a, b, c) in rows))
    print(f"\nThe kept bank leads the control in {(leads > 0).sum()} folds, and its worst is {leads.min():+.2f} dB.")
    print("Kept:", dict(collections.Counter(score.kept for score in folds)))


if __name__ == "__main__":
    parts = {"insects": _insects, "speech": _speech, "sounds": _sounds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    for part in parser.parse_args().parts or parts:
        parts[part]()
