"""How well each distance ranks audio as listeners did: python -m experiments.listening

The figures are Spearman's correlations with the ratings: over all pairs of a set, and their mean within an item. The
intervals hold 95% of 1,000 resamplings of the items.
"""

import csv
import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import filterbank
from filterbank import AuditoryLoss, CochleagramLoss, Gammatone, losses
from filterbank.io.audio import resample_audio

from . import speech
from .measure import table

SETS = ("codecs", "singing", "sisec18")  # The last one's ratings mean something only within an item.
Loss = Callable[[Tensor, Tensor], Tensor]


def seven_scale_mel(rate: int) -> Loss:
    """The log-mel loss of neural codecs (Kumar and others, 2023): windows of 32 to 2,048 samples, 5 to 320 bands."""
    import torchaudio

    options = {"power": 1.0, "norm": "slaney", "mel_scale": "slaney"}
    mels = [
        torchaudio.transforms.MelSpectrogram(rate, 32 << k, hop_length=8 << k, n_mels=5 << k, **options)
        for k in range(7)
    ]

    def loss(estimate: Tensor, target: Tensor) -> Tensor:
        pairs = ([mel(x).clamp(min=1e-5).log10() for x in (estimate, target)] for mel in mels)
        return sum((a - b).abs().mean() for a, b in pairs)

    return loss


def zimtohrli(rate: int) -> Loss:
    from zimtohrli import mos_from_signals

    return lambda *pair: -torch.tensor(mos_from_signals(*(resample_audio(x, rate, 48000).numpy() for x in pair[::-1])))


# For a sample rate, each gives a function of an estimate and a target that is lower where they are closer.
LOSSES: dict[str, Callable[[int], Loss]] = {
    "`AuditoryLoss`": AuditoryLoss,
    "`losses.multi_resolution_stft`": lambda _: lambda *pair: losses.multi_resolution_stft(*pair).mean(),
    "Seven-scale log-mel": seven_scale_mel,
    "`CochleagramLoss`": lambda rate: CochleagramLoss(Gammatone(rate)),
}
DISTANCES = LOSSES | {"SI-SDR": lambda _: lambda *pair: -losses.si_sdr(*pair), "Zimtohrli": zimtohrli}


@torch.no_grad()
def items(name: str, make: Callable[[int], Loss]) -> list[np.ndarray]:
    """For each item, a row for each system: its rating, and minus its distance."""
    folder, found, make = speech.data_folder() / "listening" / name, {}, functools.cache(make)
    for row in csv.DictReader((folder / "pairs.csv").read_text().splitlines()):
        (estimate, _), (target, rate) = (filterbank.io.load_audio(folder / row[k]) for k in ("estimate", "reference"))
        found.setdefault(row["item"], []).append([float(row["rating"]), -float(make(rate)(estimate, target))])
    return list(map(np.array, found.values()))


def correlations(rows: list[np.ndarray]) -> np.ndarray:
    """Over all pairs, and within items: first for the set as it is, and then for each resampling."""
    draws = [np.arange(len(rows)), *np.random.default_rng(0).integers(len(rows), size=(1000, len(rows)))]
    within = np.array([stats.spearmanr(*item.T)[0] if np.ptp(item[:, 0]) else np.nan for item in rows])
    pooled = [stats.spearmanr(*np.concatenate([rows[k] for k in draw]).T)[0] for draw in draws]
    return np.array([pooled, np.nanmean(within[np.array(draws)], 1)])


def main() -> None:
    def cell(values: np.ndarray) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(values[0], *np.percentile(values[1:], [2.5, 97.5]))

    lines = []
    for label, make in DISTANCES.items():
        pooled, within = np.array([correlations(items(name, make)) for name in SETS]).swapaxes(0, 1)
        means = f"{pooled[:2, 0].mean():.3f}", f"{within[:, 0].mean():.3f}"
        lines.append([label, *map(cell, pooled[:2]), means[0], *map(cell, within), means[1]])
    header = ["", "Codecs", "Singing", "Mean", "Codecs, within", "Singing, within", "SiSEC, within", "Mean within"]
    table("Spearman's correlation with listeners", header, lines)


if __name__ == "__main__":
    main()
