"""How far a cochleagram is from exact filtering."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from filterbank import Cochleagram, Gammachirp, Gammatone

from . import measure

RANGES = {"auto": 80, "fast": 60}  # dB under the loudest frame


def compare(
    bank: Gammatone, x: Tensor, engine: str, compression: str | None = "log", together: bool = False
) -> tuple[Tensor, float]:
    """The errors in dB of the frames within the engine's range, and the worst relative error of any gradient.

    The gradients are of a random weighting of those frames, in the audio and in each quantity that energy depends on.
    Those are taken ``together`` for sounds such as a click, whose frames have next to no slope in the centre.
    """
    layers = [
        Cochleagram(b, compression=None, engine=e) for b, e in ((bank, engine), (copy.deepcopy(bank).double(), "fft"))
    ]
    inputs = [x.clone().requires_grad_(), x.double().requires_grad_()]
    got, want = (layer(audio) for layer, audio in zip(layers, inputs, strict=True))
    heard = want > 10 ** (-RANGES[engine] / 10) * want.max()
    weights, grads = heard * torch.randn(want.shape, generator=torch.Generator().manual_seed(0)), []
    for layer, audio, out in zip(layers, inputs, (got, want), strict=True):
        leaves = [leaf for name, leaf in layer.named_parameters() if "phase" not in name]
        grads.append(
            torch.autograd.grad((weights * ((out + 1e-10).log() if compression else out)).sum(), [audio, *leaves])
        )
    if together:
        grads = [(audio, torch.cat(own)) for audio, *own in grads]
    worst = max(float((a - b).norm() / b.norm()) for a, b in zip(*grads, strict=True))
    return 10 * (got / want).log10()[heard].abs().detach(), worst


def hard_sounds(random: np.random.Generator, rate: int) -> Iterator[Tensor]:
    """A tone, a pair of tones, clicks and a burst of noise. Each stops dead, and a quarter of a second follows."""
    time = np.arange(int(rate * random.uniform(0.02, 0.2)))
    first, second = (np.sin(math.pi * 10 ** random.uniform(-2, -0.02) * time + random.uniform(0, 7)) for _ in range(2))
    for sound in (first, first + second, time % random.integers(40, 2000) == 0, random.normal(size=len(time))):
        yield torch.tensor(np.pad(0.3 * sound, (37, rate // 4)), dtype=torch.float32)


def random_bank(random: np.random.Generator, chirped: bool) -> Gammatone:
    rate = int(random.choice([8000, 16000, 44100]))
    widths = Gammatone(rate, 16).bandwidth.detach() * 2 ** random.uniform(-1.5, 1.5)
    settings = {"order": random.uniform(1.2, 8), "bandwidth": widths, "trainable": True}
    return Gammachirp(rate, 16, chirp=random.uniform(-4, 4), **settings) if chirped else Gammatone(rate, 16, **settings)


def worst(banks: int = 50) -> None:
    rows = []
    for chirped in (False, True):
        for engine, depth in RANGES.items():
            random, found = np.random.default_rng(0), []
            for _ in range(banks):
                bank = random_bank(random, chirped)
                for x in hard_sounds(random, bank.sample_rate):
                    (errors, logs), (_, plain) = (compare(bank, x, engine, c, True) for c in ("log", None))
                    found.append([float(errors.max()), 100 * plain, 100 * logs])
            spread = np.percentile(found, [50, 99, 100], axis=0).T
            cells = [
                " / ".join(f"{value:.2g}" if value < 100 else f"{value:.0f}" for value in column) for column in spread
            ]
            rows.append(["Gammachirp" if chirped else "Gammatone", f'`"{engine}"`', depth, *cells])
    header = ["", "engine", "range, dB", "worst frame, dB", "gradients, %", "gradients under log, %"]
    measure.table(f"{4 * banks} hard cases: median / 99th percentile / worst", header, rows)
