"""Fit banks with default settings, and score files that took no part, beside the untrained control.

python -m experiments.coding [insects | speech | sounds]...
"""

import argparse
import collections
import contextlib
import io
import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

import filterbank
from filterbank import Gammatone
from filterbank.cli import main

from . import speech
from .measure import table

SPECIES = ("cicada", "field_cricket", "tree_cricket")


class Score(NamedTuple):
    """Per clip, in dB: the default bank's SNR, and the gains over it."""

    default: np.ndarray
    trained: np.ndarray
    control: np.ndarray
    bank: Gammatone
    cpu_seconds: float
    kept: str


def snr(bank: Gammatone, clips: Sequence[Tensor], events_per_second: int) -> np.ndarray:
    found = []
    for clip in clips:
        events = filterbank.matching_pursuit(bank, clip, len(clip) * events_per_second // bank.sample_rate)
        found.append(float(filterbank.losses.snr(filterbank.Synthesis(bank)(events, length=len(clip)).detach(), clip)))
    return np.array(found)


def fit_and_score(train: Sequence[Path], clips: Sequence[Tensor], filters: int, rate: int, seed: int = 0) -> Score:
    """``rate`` is in events per second. The control is the one that the run itself chose on its training files."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train").mkdir()
        for path in train:
            shutil.copy(path, Path(scratch, "train"))
        flags = f"--model.n_filters {filters} --model.events_per_second {rate} --seed_everything {seed}".split()
        flags += ["--data.path", f"{scratch}/train", "--trainer.default_root_dir", scratch]
        began = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            if main(["fit", *flags, "--trainer.enable_progress_bar", "false"]):
                raise SystemExit(1)
        seconds, bank = time.process_time() - began, Gammatone.load(Path(scratch, "run-001/bank.json"))
        rival, kept = (
            Gammatone.load(Path(scratch, "run-001/control.json")),
            json.loads(Path(scratch, "run-001/summary.json").read_text())["kept"],
        )
    default, *others = (snr(b, clips, rate) for b in (Gammatone(bank.sample_rate, filters), bank, rival))
    return Score(default, others[0] - default, others[1] - default, bank, seconds, kept)


def species(name: str, seed: int) -> Score:
    """Scored on the first second of each test file, less its mean."""
    folder = speech.data_folder() / "insects" / name
    clips = [filterbank.io.load_audio(path)[0][:44100] for path in sorted(folder.glob("test/*.flac"))]
    return fit_and_score(sorted(folder.glob("train/*.flac")), [clip - clip.mean() for clip in clips], 16, 500, seed)


def six_clips(seed: int) -> Score:
    return fit_and_score(speech.speech_files()[6:], speech.six_clips(), 32, 1000, seed)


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
