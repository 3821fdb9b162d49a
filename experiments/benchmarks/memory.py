"""Peak memory, each case in its own process, from Linux's high-water mark.

python -m experiments.benchmarks.memory CASE
"""

import contextlib
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from filterbank import Analysis, Cochleagram
from filterbank.io.audio import save_audio

from ..shared import measure


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _rise(call: Callable[[], object]) -> float:
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    call()
    return _megabytes("VmHWM") - before


def analysis() -> list[float]:
    """The rise beyond the output and its gradient, and the output's size."""
    layer, x = Analysis(measure.spread_bank(kernel_size=1024)), torch.randn(8, 16000, requires_grad=True)
    layer(x[:1, :2000]).backward(torch.ones(1, 64, 2000))  # The first backward with a gradient imports SymPy.
    grad = torch.randn(8, 64, 16000)
    return [_rise(lambda: layer(x).backward(grad)) - grad.nbytes / 1e6, grad.nbytes / 1e6]


@torch.no_grad()
def hour() -> list[float]:
    """The rise beyond the input and the output."""
    layer, x = Cochleagram(measure.spread_bank()), torch.randn(3600 * 16000)
    layer(x[:16000])
    return [_rise(lambda: layer(x)) - 64 * 360000 * 4 / 1e6]


def corpus(count: str) -> list[float]:
    """The whole process's peak, and its seconds, over one epoch of ``count`` short files."""
    import soundfile

    from filterbank.cli import main

    with tempfile.TemporaryDirectory() as folder:
        for index in range(int(count)):
            soundfile.write(f"{folder}/{index}.wav", 0.1 * torch.randn(4000).numpy(), 8000)
        flags = "--model.n_filters 4 --model.f_min 500 --model.events_per_second 50"
        flags += " --data.batch_size 64 --trainer.max_epochs 1 --trainer.accelerator cpu"
        start = time.perf_counter()
        main(["fit", "--data.path", folder, "--trainer.default_root_dir", folder, *flags.split()])
        return [_megabytes("VmHWM"), time.perf_counter() - start]


def recording(command: str, minutes: str) -> list[float]:
    """The whole process's peak over one 44.1 kHz file. ``predict`` takes a classifier of one-second clips."""
    import soundfile

    from filterbank.cli import main

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with soundfile.SoundFile("long.flac", "w", 44100, 1) as file:
            for _ in range(60 * int(minutes)):
                file.write(0.1 * torch.randn(44100).numpy())
        flags = "long.flac --frame_rate 64 --out out"
        if command == "predict":
            for index in range(8):
                save_audio(f"clips/{index % 2}/{index}.wav", 0.1 * torch.randn(16000), 16000)
            train = "fit --model Classify --data LabelledFolder --data.path clips --trainer.max_epochs 1"
            subprocess.run([sys.executable, "-m", "filterbank", *train.split()], capture_output=True, check=True)
            flags = "--ckpt_path runs/run-001/checkpoints/best.ckpt --data.path long.flac"
        if main([command, *flags.split()]):
            raise RuntimeError(f"{command} failed")
    return [_megabytes("VmHWM")]


def measured(*case: str) -> list[float]:
    # With a fixed threshold, freed blocks go back to the system, so none is reused unseen.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    done = subprocess.run([sys.executable, "-m", __name__, *case], capture_output=True, text=True, check=True, env=env)
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


if __name__ == "__main__":
    cases: dict[str, Callable[..., list[float]]] = {f.__name__: f for f in (analysis, hour, corpus, recording)}
    figures = cases[sys.argv[1]](*sys.argv[2:])
    print("\n", *figures)
