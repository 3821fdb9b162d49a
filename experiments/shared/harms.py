"""Harmed audio for the hearing-aid indices to score."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import signal

import filterbank
from filterbank import metrics

from . import speech

ROOT = Path(__file__).parents[2]
NAMES = ("haspi", "hasqi", "haaqi")
AUDIOGRAMS = {
    "normal": [0, 0, 0, 0, 0, 0],
    "mild": [10, 15, 20, 30, 35, 40],
    "sloping": [20, 25, 35, 50, 65, 70],
    "flat": [50, 50, 55, 55, 50, 55],
    "rising": [55, 45, 30, 20, 10, -5],
    "severe": [60, 65, 70, 75, 80, 85],
    "profound": [80, 85, 95, 100, 110, 110],
}
HARMS = ("noise", "reverberation", "clipping", "filtering", "delay", "gain", "none", "all")


class Case(NamedTuple):
    estimate: np.ndarray
    target: np.ndarray
    rate: int
    audiogram: list[int]
    level: float
    equalize: bool


def music(random: np.random.RandomState, rate: int, seconds: float) -> np.ndarray:
    """Overlapping plucked notes, and a drum."""
    time, out = np.arange(round(seconds * rate)) / rate, 0.0
    for onset in np.arange(0, seconds, 0.13):
        since, pitch = (time - onset).clip(min=0), 110 * 2 ** (random.randint(30) / 12)
        partials = sum(np.sin(2 * np.pi * k * pitch * since) / k for k in range(1, 12) if k * pitch < 7000)
        drum = random.standard_normal(len(time)) * np.exp(-60 * since) * (since > 0) * (random.rand() < 0.4)
        out = out + partials * np.exp(-random.uniform(3, 9) * since) + drum
    return out


def harmed(x: np.ndarray, harm: str, random: np.random.RandomState, rate: int) -> np.ndarray:
    if harm in ("reverberation", "all"):
        tail = random.standard_normal(rate // 3) * np.exp(-np.arange(rate // 3) / (rate * random.uniform(0.01, 0.08)))
        x = x + signal.fftconvolve(x, tail / np.linalg.norm(tail))[: len(x)] * random.uniform(0.3, 1.2)
    if harm in ("noise", "all"):
        noise = signal.lfilter([1], [1, -random.uniform(0, 0.95)], random.standard_normal(len(x)))
        x = x + noise / noise.std() * 10 ** (-random.uniform(-5, 20) / 20)
    if harm in ("clipping", "all"):
        x = x.clip(*random.uniform(0.2, 1.5) * np.array([-1, 1]))
    if harm in ("filtering", "all"):
        x = signal.sosfilt(
            signal.butter(4, random.uniform(700, 4000), random.choice(["low", "high"]), fs=rate, output="sos"), x
        )
    if harm in ("delay", "all"):
        x = np.pad(x, 2000)[random.randint(4000) :][: len(x)]
    return x * 10 ** (random.uniform(5, 25) / 20) if harm == "gain" else x


def case(number: int, rate: int, recorded: bool, seconds: float = 2.0) -> Case:
    """Every pair of a harm and an audiogram comes up in 56 cases. One sound in three is music."""
    random, audiogram = np.random.RandomState(number), list(AUDIOGRAMS.values())[number % len(AUDIOGRAMS)]
    if number % 3 == 2:
        x = music(random, rate, seconds)
    else:
        files = speech.speech_files() if recorded else sorted(ROOT.glob("data/speech/*.flac"))
        x, own = filterbank.io.load_audio(files[number % len(files)])
        x = signal.resample_poly(x[round(0.5 * own) * recorded :][: round(seconds * own)].double().numpy(), rate, own)
    x = x / np.sqrt(np.mean(x**2))
    level = random.uniform(min(max(50, np.mean(audiogram) + 5), 98), 100)
    return Case(harmed(x, HARMS[number % len(HARMS)], random, rate), x, rate, audiogram, level, number % 5 > 0)


def ours(name: str, given: Case, noise: bool, dtype: torch.dtype) -> float:
    pair = (torch.tensor(x, dtype=dtype) for x in given[:2])
    options = {"level": given.level, "noise": noise} | ({} if name == "haspi" else {"equalize": given.equalize})
    return float(getattr(metrics, name)(*pair, given.rate, given.audiogram, **options))
