"""Measures of inversion and identification, which the tests and the benchmark share."""

import math
import time
from typing import NamedTuple

import torch
from torch import Tensor

from filterbank import Cochleagram, Events, Gammatone, Synthesis, identify, losses
from filterbank.bank import QUANTITIES


def frame_error_db(bank: Gammatone, estimate: Tensor, target: Tensor) -> float:
    """The mean difference of two cochleagrams, over frames within 60 dB of the target's loudest."""
    got, want = Cochleagram(bank, compression=None)(torch.stack([estimate, target])).detach()
    return float((10 * (got / want).log10())[want > 1e-6 * want.max()].abs().mean())


class Trial(NamedTuple):
    converged: bool
    over_floor_db: float
    scores: Tensor  # each value's error over its standard error
    seconds: float


def identification_trial(seed: int) -> Trial:
    """Eight filters, one second, all five quantities unknown, centres 3% off, any phase, and 30 dB of noise."""
    random = torch.Generator().manual_seed(seed)

    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(8, generator=random)

    start = Gammatone(16000, 8, f_min=100, f_max=6000, norm="energy", trainable=True)
    truth = Gammatone(
        16000,
        center_freq=start.center_freq * (1 + 0.03 * uniform(-1, 1).sign()),
        order=uniform(2.5, 5.5),
        bandwidth=start.bandwidth * uniform(0.8, 1.25),
        gain=uniform(0.5, 2),
        phase=uniform(-math.pi, math.pi),
        norm="energy",
        kernel_size=start.kernel_size,
    )
    events = Events(*(torch.randint(top, (200,), generator=random) for top in (16000, 8)), torch.ones(200))
    clean = Synthesis(truth)(events, length=16000).detach()
    audio = clean + torch.randn(16000, generator=random) * clean.square().mean().sqrt() * 10 ** (-30 / 20)
    began = time.perf_counter()
    found, report = identify(start, events, audio)
    seconds = time.perf_counter() - began
    misses = {name: (getattr(found, name) - getattr(truth, name)).detach() for name in QUANTITIES}
    misses["phase"] = (misses["phase"] + math.pi) % (2 * math.pi) - math.pi
    scores = torch.cat([misses[name] / report.stderr[name] for name in QUANTITIES])
    return Trial(report.converged, float(losses.snr(clean, audio)) - report.snr_db, scores, seconds)


SPIKE_GAINS, SPIKE_ORDERS = [300, -160, 120], [2, 3.5, 5]


def spike_start(**settings: list[float]) -> Gammatone:
    """Three envelopes at 1 kHz, as for a slow physiological signal. Gain and order are to be found."""
    return Gammatone(1000, center_freq=[10, 20, 30], bandwidth=[8, 12, 16], carrier=False, norm="energy", **settings)


def spike_train(seed: int, seconds: int = 60, latency: Tensor | None = None) -> tuple[Events, Tensor]:
    """Fifteen spikes a second, and the float64 signal that the hidden bank makes of them."""
    random, count, length = torch.Generator().manual_seed(seed), 15 * seconds, 1000 * seconds
    events = Events(*(torch.randint(top, (count,), generator=random) for top in (length, 3)), torch.ones(count))
    late = events if latency is None else events._replace(time=events.time + latency[events.channel])
    return events, Synthesis(spike_start(gain=SPIKE_GAINS, order=SPIKE_ORDERS).double())(late, length=length).detach()


class SpikeTrial(NamedTuple):
    scores: Tensor  # each value's error over its standard error
    worst: float  # relative error
    latencies_right: bool
    seconds: float


def spike_trial(seed: int, pole: float) -> SpikeTrial:
    """900 spikes with a baseline, latencies of up to 30 ms, and AR(1) noise 30 dB down with this pole."""
    from scipy.signal import lfilter

    random = torch.Generator().manual_seed(1000 + seed)
    latency = torch.randint(31, (3,), generator=random)
    events, signal = spike_train(seed, latency=latency)
    noise = torch.from_numpy(lfilter([1], [1, -pole], torch.randn(len(signal), generator=random).numpy()))
    signal = signal - 65 + noise * signal.std() / noise.std() * 10 ** (-30 / 20)
    began = time.perf_counter()
    found, report = identify(spike_start(), events, signal, baseline=True, max_latency=30)
    truth = torch.tensor([*SPIKE_GAINS, *SPIKE_ORDERS])
    misses = torch.cat([found.gain, found.order]).detach() - truth
    scores = misses / torch.cat([report.stderr["gain"], report.stderr["order"]])
    worst = float((misses / truth).abs().max())
    return SpikeTrial(scores, worst, torch.equal(report.latency, latency), time.perf_counter() - began)
