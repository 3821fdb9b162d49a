"""How well each distance ranks audio as listeners did: python -m experiments.studies.listening

The figures are Spearman's correlations with the ratings: over all pairs of a set, and their mean within an item. The
intervals hold 95% of 1,000 resamplings of the items.
"""

import csv
import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy import stats

import filterbank
from filterbank import losses
from filterbank.io.audio import resample_audio

from ..shared import speech
from ..shared.distances import LOSSES, Loss
from ..shared.measure import table

SETS = ("codecs", "singing", "sisec18")  # The last one's ratings mean something only within an item.


def zimtohrli(rate: int) -> Loss:
    from zimtohrli import mos_from_signals

    return lambda *pair: -torch.tensor(mos_from_signals(*(resample_audio(x, rate, 48000).numpy() for x in pair[::-1])))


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
