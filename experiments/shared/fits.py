"""Fitting a bank with default settings, and scoring it on files that took no part."""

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
