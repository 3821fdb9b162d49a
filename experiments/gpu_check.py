"""The parity suite on CUDA, then each engine's time and memory beside its peers: python -m experiments.gpu_check

With --cpu the same timing code runs at a toy size on the CPU, which shows only that it still works.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor

from filterbank import Analysis, Cochleagram, Events, Synthesis
from filterbank.backends.choice import HAS_TRITON

from . import measure

Layers = dict[str, Callable[[Tensor], Tensor]]


def parity() -> None:
    count = max(1, min(os.cpu_count() or 1, 12))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/test_parity.py"]
    shards = [
        subprocess.Popen(
            command,
            cwd=Path(__file__).parent.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"FILTERBANK_TEST_SHARD": f"{index}/{count}", "OMP_NUM_THREADS": "1"},
        )
        for index in range(count)
    ]
    for shard in shards:
        output = shard.communicate()[0].strip()
        print(output if shard.returncode else output.splitlines()[-1], flush=True)
    if any(shard.returncode for shard in shards):
        raise SystemExit("the parity suite failed")


def peak_megabytes(call: measure.Call, device: str) -> float | str:
    if device == "cpu":
        return "-"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def compare(
    title: str, layers: Layers, x: Tensor, parameters: Iterable[Tensor], bandwidth: float, seconds: float
) -> None:
    """The first layer is the peer. Bandwidth counts each input, output and gradient once, against a plain copy."""
    parameters, device, rows = list(parameters), x.device.type, []
    for name, layer in layers.items():
        calls = {"forward": measure.forward(layer, x)}
        if x.requires_grad or name != "MelSpectrogram":
            calls["both"] = measure.forward_backward(layer, x, parameters)
        times = measure.timed(calls, seconds, 3)
        moved = 4 * (x.numel() + calls["forward"]().numel())
        memory = [peak_megabytes(calls[kind], device) if kind in calls else "-" for kind in ("forward", "both")]
        rows.append(
            [name, times["forward"], times.get("both", "-"), *memory, f"{moved / times['forward'] / bandwidth:.1%}"]
        )
    header = ["", "forward, ms", "with backward, ms", "forward, MB", "with backward, MB", "bandwidth, forward"]
    measure.table(title, header, rows)


def benchmark(device: str) -> None:
    toy = device == "cpu"
    seconds = 0.01 if toy else 0.25
    engines = ["fft", "auto"] if toy or not HAS_TRITON else ["fft", "triton", "auto"]
    block = torch.randn(2**18 if toy else 2**28, device=device)
    bandwidth = 8 * len(block) / measure.timed({"copy": block.clone}, seconds)["copy"]  # bytes per millisecond
    del block
    name = "CPU, toy sizes" if toy else torch.cuda.get_device_name()
    print(f"\n{name}, torch {torch.__version__}; a copy moves {bandwidth / 1e6:,.0f} GB/s")

    for batch, samples in [(2, 400)] if toy else [(8, 16000), (64, 64000)]:
        bank = measure.spread_bank(kernel_size=32 if toy else 1024).to(device)
        size = f"batch {batch}, 64 filters, {samples:,} samples, {bank.kernel_size:,} taps"
        for kind, middle in ((Analysis, ()), (Synthesis, (64,))):
            layers = {
                "conv1d": measure.conv1d(bank, bool(middle)),
                "fftconvolve": measure.fftconvolve(bank, bool(middle)),
            }
            layers |= {
                engine: kind(bank, engine=engine) for engine in ["masked"] * (batch <= 8) + ["grouped", *engines]
            }
            x = torch.randn(batch, *middle, samples, device=device, requires_grad=True)
            compare(f"{kind.__name__}: {size}", layers, x, bank.parameters(), bandwidth, seconds)

    time, channel = (torch.randint(top, (batch, samples // 8), device=device) for top in (samples, 64))
    layers = {"auto": lambda a: Synthesis(bank)(Events(time, channel, a), length=samples)}
    amplitude = torch.randn(time.shape, device=device, requires_grad=True)
    compare(
        f"Synthesis from {samples // 8:,} events a clip: {size}",
        layers,
        amplitude,
        bank.parameters(),
        bandwidth,
        seconds,
    )

    bank = measure.spread_bank(**{"kernel_size": 32} if toy else {}).to(device)
    layers = {"MelSpectrogram": measure.mel().to(device)}
    layers |= {engine: Cochleagram(bank, compression=None, engine=engine) for engine in engines}
    layers["auto, with PCEN"] = with_pcen = Cochleagram(bank)
    for gradient in (False, True):
        x = torch.randn(batch, samples, device=device, requires_grad=gradient)
        title = (
            f"Cochleagram: batch {batch}, 64 filters, {samples:,} samples" + ", with the input's gradient" * gradient
        )
        compare(title, layers, x, with_pcen.parameters(), bandwidth, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="time toy sizes on the CPU, and leave out the parity suite")
    options = parser.parse_args()
    if not options.cpu:
        if not torch.cuda.is_available():
            raise SystemExit("no CUDA device was found; pass --cpu for the toy run")
        parity()
    benchmark("cpu" if options.cpu else "cuda")
