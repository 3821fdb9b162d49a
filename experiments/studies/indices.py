"""Our hearing-aid indices beside pyclarity's.

python -m experiments.studies.indices [agreement | speed | memory | store]...

It needs pyclarity 0.9.0, for which `pip install --no-deps pyclarity==0.9.0` is enough. "store" writes the scores that
the tests hold, for synthetic sounds alone.
"""

import argparse
import itertools
import json
import logging
import resource
import warnings
from unittest import mock

import numpy as np
import torch

from filterbank import metrics

from ..shared import measure
from ..shared.harms import AUDIOGRAMS, NAMES, ROOT, Case, case, ours


def theirs(given: Case, noise: bool, names: tuple[str, ...] = NAMES, seed: int = 0) -> list[float]:
    """The two quality indices hear alike, so the second is given the ear's output for the first."""
    from clarity.evaluator import haaqi, haspi, hasqi
    from clarity.utils.audiogram import Audiogram

    audiogram = Audiogram(np.array(given.audiogram, float), np.array([250, 500, 1000, 2000, 4000, 6000]))
    both, ear, heard = (given.target, given.rate, given.estimate, given.rate, audiogram), haspi.eb.ear_model, []
    calls = {
        "haspi": lambda: haspi.haspi_v2(*both, given.level),
        "hasqi": lambda: hasqi.hasqi_v2(*both, 2 - given.equalize, given.level),
        "haaqi": lambda: haaqi.haaqi_v1(*both, 2 - given.equalize, given.level),
    }

    def once(*arguments: object) -> object:
        heard[:] = heard or [ear(*arguments)]
        return heard[0]

    draw = np.random.RandomState(seed).standard_normal if noise else np.zeros
    with mock.patch("numpy.random.standard_normal", draw), mock.patch.object(haspi.eb, "ear_model", once):
        return [float(calls[name]()[0]) for name in names]


def agreement() -> None:
    """Each row is the worst difference over its cases, which last 2 s with the noise and 1 s without."""
    plans = [(24000, range(70), True, torch.float32), (24000, range(200, 228), False, torch.float64)]
    plans += [
        (rate, range(70 + 12 * k, 82 + 12 * k), True, torch.float32) for k, rate in enumerate((16000, 44100, 48000))
    ]

    def differences(given: Case, noise: bool, dtype: torch.dtype) -> np.ndarray:
        own, first = np.array([ours(name, given, noise, dtype) for name in NAMES]), np.array(theirs(given, noise))
        if (
            noise and abs(own[0] - first[0]) > 0.002
        ):  # One draw of pyclarity's dither can be further than that from another.
            draws = [first[0], *(theirs(given, True, ("haspi",), seed)[0] for seed in range(1, 8))]
            first[0] = np.mean(draws)
            scattered.append(f"{own[0]:.4f} here, and from {min(draws):.4f} to {max(draws):.4f} there")
        return np.abs(own - first)

    def row(rate: int, numbers: range, noise: bool, dtype: torch.dtype) -> list[object]:
        apart = [differences(case(number, rate, True, 1.0 + noise), noise, dtype) for number in numbers]
        return [rate, len(numbers), dtype, noise, *(f"{worst:.1e}" for worst in np.max(apart, 0))]

    scattered: list[str] = []
    header = ["rate", "cases", "type", "noise", *NAMES]
    measure.table("The worst difference from pyclarity", header, itertools.starmap(row, plans))
    print("\nThese values of HASPI were compared with the mean of eight runs:", *scattered, sep="\n")


def speed() -> None:
    torch.set_num_threads(1)
    given, rows = case(16, 24000, recorded=True, seconds=3), []
    estimate, target = (torch.tensor(x, dtype=torch.float32) for x in given[:2])
    for name in NAMES:
        index = lambda x, n=name: getattr(metrics, n)(x, target, 24000, given.audiogram, level=given.level)  # noqa: E731
        calls = {"pyclarity": lambda n=name: theirs(given, True, (n,)), "forward": measure.forward(index, estimate)}
        calls["backward"] = measure.forward_backward(index, estimate.clone().requires_grad_(), [])
        slow, quick, both = measure.timed(calls, 1.5, 3).values()
        rows.append([name.upper(), slow, quick, both, slow / quick, slow / both])
    header = ["", "pyclarity, ms", "ms", "with backward, ms", "speed", "with backward"]
    measure.table("Three seconds at 24 kHz, one thread", header, rows)


def memory() -> None:
    """Run it first, or alone: the peak is the whole process's."""
    clips = [case(number, 24000, recorded=True, seconds=5) for number in range(8)]
    estimate, target = (torch.tensor(np.stack([c[k] for c in clips]), dtype=torch.float32) for k in (0, 1))
    for name in NAMES:
        getattr(metrics, name)(estimate.requires_grad_(), target, 24000, AUDIOGRAMS["mild"], level=70).sum().backward()
    print(
        f"\nEight clips of 5 s with backward peak at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB."
    )
    rows = []
    for name in NAMES:
        calls = {}
        for length in (96000, 960000):
            index = lambda x, n=name: getattr(metrics, n)(x, target.flatten()[: len(x)], 24000, level=70)  # noqa: E731
            calls[length] = measure.forward_backward(index, estimate.detach().flatten()[:length].requires_grad_(), [])
        short, long = measure.timed(calls, 1, 3).values()
        rows.append([name.upper(), short, long, long / short])
    measure.table("With backward, by length", ["", "4 s, ms", "40 s, ms", "ratio"], rows)


def store() -> None:
    rates, found = itertools.cycle([24000, 24000, 16000, 24000, 44100, 24000, 48000, 24000, 24000]), []
    for number, rate in zip(range(16), rates, strict=False):
        given = case(number, rate, recorded=False, seconds=1.0)
        scores = {"noise": theirs(given, True), "none": theirs(given, False)}
        # In so short a clip, pyclarity's own dither scatters HASPI by 0.002, so the mean of four runs is kept.
        others = [theirs(given, True, ("haspi",), seed)[0] for seed in (1, 2, 3)]
        scores["noise"][0] = float(np.mean([scores["noise"][0], *others]))
        found.append(json.dumps({"number": number, "rate": rate, **scores}))
    (ROOT / "tests/stored/pyclarity.json").write_text("[\n" + ",\n".join(found) + "\n]\n")


if __name__ == "__main__":
    parts = {"memory": memory, "speed": speed, "agreement": agreement, "store": store}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "speed", "agreement"])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for part in parser.parse_args().parts:
        parts[part]()
