"""Every CPU figure in the docs, each ratio from one run beside its peer: python -m experiments.benchmarks [PART...]

Run it on an otherwise idle machine. The peers come from the `bench` extra.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

import filterbank
from filterbank import Analysis, Cochleagram, Events, Gammatone, InverseAnalysis, Synthesis, losses

from ..shared import inverse, measure, speech
from ..shared.measure import forward, forward_backward, table, timed
from . import costs, front_ends, hearing, memory, stft


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(2)


def convolution() -> None:
    bank, rows = measure.spread_bank(kernel_size=1024), []
    time, channel = torch.randint(16000, (8, 2000)), torch.randint(64, (8, 2000))
    for name, kind, shape in (("Analysis", Analysis, (8, 16000)), ("Synthesis", Synthesis, (8, 64, 16000))):
        x, summed = torch.randn(shape, requires_grad=True), kind is Synthesis
        layers = {
            name: kind(bank),
            "conv1d": measure.conv1d(bank, summed),
            "fftconvolve": measure.fftconvolve(bank, summed),
        }
        calls = {label: forward_backward(layer, x, bank.parameters()) for label, layer in layers.items()}
        if summed:
            amplitude, synthesis = torch.randn(8, 2000, requires_grad=True), Synthesis(bank)
            calls["events"] = forward_backward(
                lambda a, f=synthesis: f(Events(time, channel, a), 16000), amplitude, bank.parameters()
            )
        times = timed(calls, 1, 3)
        for label in (name, "events")[: 1 + summed]:
            title = "Synthesis from 2,000 events a clip" if label == "events" else label
            rows.append(
                [
                    title,
                    times[label],
                    *(v for peer in ("conv1d", "fftconvolve") for v in (times[peer], times[peer] / times[label])),
                ]
            )
    table("Convolution, forward and backward", ["", "ms", "conv1d, ms", "ratio", "fftconvolve, ms", "ratio"], rows)


def engines() -> None:
    """The measurements behind ``auto``."""
    rows = []
    for taps, batch, length in (
        (16, 1, 160),
        (16, 8, 16000),
        (128, 1, 160),
        (128, 8, 16000),
        (1024, 1, 160),
        (1024, 1, 16000),
    ):
        bank, x = measure.spread_bank(kernel_size=taps), torch.randn(batch, length, requires_grad=True)
        calls = {e: forward_backward(Analysis(bank, engine=e), x, bank.parameters()) for e in ("grouped", "fft")}
        rows.append([taps, batch, length, *timed(calls, 0.3, 3).values()])
    table("Analysis by engine, forward and backward, ms", ["taps", "batch", "samples", "grouped", "fft"], rows)
    bank, x = measure.spread_bank(), torch.randn(8, 16000)
    layers = {
        "Analysis by FFT": Analysis(bank),
        "the recursion, writing only frames": Cochleagram(bank, compression=None),
    }
    table(
        "Sub-bands by FFT or by recursion, forward",
        ["", "ms"],
        timed({k: forward(f, x) for k, f in layers.items()}).items(),
    )


def pursuit(clips: Tensor) -> None:
    bank, seconds = Gammatone(16000, 32), clips.numel() / 16000
    with one_thread():
        times = timed(
            {str(r): lambda r=r: filterbank.matching_pursuit(bank, clips, 2000, r) for r in (False, True)}, 1.5, 7
        )
    rows = [
        [name, float(speech.coding_snr(bank, clips, r).mean()), 1e3 * seconds / times[str(r)]]
        for name, r in (("greedy", False), ("with the refit", True))
    ]
    table(
        "Pursuit: 32 filters, 1,000 events a second, one thread",
        ["", "SNR, dB", "times real time"],
        ([n, f"{s:.2f}", t] for n, s, t in rows),
    )


def inversion(clips: Tensor) -> None:
    import pyfar
    import torchaudio
    from pystoi import stoi

    bank = Gammatone(16000, trainable=False)
    analysis, undo = Analysis(bank, mode="full"), InverseAnalysis(bank)
    theirs = pyfar.dsp.filter.GammatoneBands([60, 7600], resolution=0.48, delay=0.016, sampling_rate=16000)

    def hohmann() -> Tensor:
        padded = pyfar.Signal(torch.nn.functional.pad(clips, (0, 256)).numpy(), 16000)
        return torch.from_numpy(theirs.reconstruct(*theirs.process(padded)).time[:, 256:])

    calls = {
        "Analysis and InverseAnalysis": lambda: undo(analysis(clips)),
        f"pyfar, {theirs.n_bands} bands, 16 ms delay": hohmann,
    }
    times = timed(calls, 1, 3)
    rows = (
        [name, float(losses.snr(call(), clips).mean()), times[name], max(times.values()) / times[name]]
        for name, call in calls.items()
    )
    table("Round trip", ["", "SNR, dB", "ms", "speed"], rows)

    layer, transforms = Cochleagram(bank), torchaudio.transforms
    unmel, phase = (
        transforms.InverseMelScale(201, 64, driver="gelsd"),
        transforms.GriffinLim(400, hop_length=160, length=32000),
    )
    ways = {
        "invert_cochleagram": lambda: filterbank.invert_cochleagram(layer, layer(clips), 32000, progress=False),
        "InverseMelScale and GriffinLim": lambda: phase(unmel(measure.mel()(clips))),
    }
    rows = []
    for name, way in ways.items():
        way()
        start, audio = time.perf_counter(), way()
        seconds, pairs = (time.perf_counter() - start) / len(clips), list(zip(audio, clips, strict=True))
        worst = max(inverse.frame_error_db(bank, *pair) for pair in pairs)
        rows.append([name, worst, statistics.mean(float(stoi(b.numpy(), a.numpy(), 16000)) for a, b in pairs), seconds])
    table("From magnitudes alone", ["", "worst clip's frame error, dB", "STOI", "seconds a clip"], rows)

    trials = [inverse.identification_trial(seed) for seed in range(30)]
    scores = torch.cat([trial.scores for trial in trials]).abs()
    row = [f"{sum(t.over_floor_db < 0.1 for t in trials)} of 30", statistics.median(t.seconds for t in trials)]
    row += [f"{(scores < z).double().mean():.1%}" for z in (1, 1.96)]
    table("identify", ["at the noise floor", "median seconds", "within 1 standard error", "within 1.96"], [row])


def intervals() -> None:
    rows = []
    for name, pole in (("white", 0.0), ("AR(1) at 0.98", 0.98)):
        trials = [inverse.spike_trial(seed, pole) for seed in range(20)]
        covered = (torch.cat([trial.scores for trial in trials]).abs() < 1.96).double().mean()
        worst, right = max(trial.worst for trial in trials), sum(trial.latencies_right for trial in trials)
        rows.append(
            [name, f"{worst:.2%}", f"{right} of 20", f"{covered:.1%}", statistics.median(t.seconds for t in trials)]
        )
    table("identify on spikes", ["noise", "worst error", "latencies right", "within 1.96", "median seconds"], rows)


def scaling(clips: Tensor) -> None:
    bank, audio = Gammatone(16000, 32), clips.flatten()
    with tempfile.TemporaryDirectory() as folder:
        calls = {}
        for factor in (1, 10):
            count, path, longer = 20000 * factor, f"{folder}/{factor}.csv", audio.repeat(factor)
            events = Events(torch.randint(len(audio), (count,)), torch.randint(32, (count,)), torch.randn(count))
            filterbank.io.save_events(path, events, 16000)
            for name, x in (("pursuit, from 12 s", longer), ("pursuit, from 60 s", longer.repeat(5))):
                calls[name, factor] = lambda x=x: filterbank.matching_pursuit(bank, x, len(x) // 16)
            calls["synthesis, by events", factor] = lambda e=events: Synthesis(bank)(e, len(audio))
            calls["reading a table, by events", factor] = lambda p=path: filterbank.io.load_events(p, 16000)
        times = timed(calls, 0.5, 3)
    (small, quick), (large, slow) = (memory.measured("corpus", str(count)) for count in (2000, 20000))
    rows = [[name, times[name, 10] / times[name, 1]] for name, factor in times if factor == 1]
    table("Ten times the work", ["", "time"], [*rows, ["an epoch of fit, by files", slow / quick]])
    extra, output = memory.measured("analysis")
    rows = [
        [f"Analysis with backward, beyond its output ({output:.0f} MB) and that output's gradient", extra],
        ["Cochleagram with PCEN on an hour, beyond its input and output", *memory.measured("hour")],
        ["fit over 2,000 files, whole process", small],
        ["fit over 20,000 files, whole process", large],
    ]
    table("Peak memory", ["", "MB"], rows)


def long_recordings() -> None:
    commands, lengths = ("envelopes", "predict"), ("10", "60")
    rows = ([name, *(memory.measured("recording", name, minutes)[0] for minutes in lengths)] for name in commands)
    table("Peak memory of the whole process", ["", "10 minutes, MB", "an hour, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help="which to run; a wrong name lists them",
    )
    parser.add_argument("--chart", type=Path, help="draw the front ends' times into this file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(2)
    if "FILTERBANK_TEST_DATA" in os.environ:
        clips = speech.six_clips()
    else:
        print("FILTERBANK_TEST_DATA is not set, so the synthetic samples stand in for the six clips.")
        files = sorted((Path(__file__).parents[2] / "data/speech").glob("*.flac"))[:6]
        clips = torch.stack([filterbank.io.load_audio(path)[0][:32000] for path in files])
    parts = {
        "convolution": convolution,
        "engines": engines,
        "pursuit": lambda: pursuit(clips),
        "cochleagram": lambda: front_ends.cochleagram(clips, options.chart),
        "spectrogram": front_ends.spectrogram,
        "gammatonegram": lambda: stft.gammatonegram(clips),
        "gammatonegram_exported": stft.exported,
        "eelbrain": lambda: front_ends.eelbrain(clips),
        "losses": lambda: stft.losses(clips),
        "fast": lambda: costs.fast(clips),
        "peak": one_thread()(lambda: costs.peak(clips)),
        "first_call": costs.first_call,
        "strides": lambda: costs.strides(clips),
        "streaming": one_thread()(front_ends.streaming),
        "exported": front_ends.exported,
        "exported_stream": front_ends.exported_stream,
        "stages": hearing.stages,
        "oracle": hearing.oracle,
        "inversion": lambda: inversion(clips),
        "intervals": intervals,
        "long_recordings": long_recordings,
        "scaling": lambda: scaling(clips),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}; choose from {', '.join(parts)}")
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
