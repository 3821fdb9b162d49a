"""Timing, and the plain-torch peers that both benchmarks use."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from filterbank import Gammatone

Call = Callable[[], object]


def timed(calls: Mapping[str, Call], seconds: float = 1.0, rounds: int = 5) -> dict[str, float]:
    """Median milliseconds per call. The calls take turns in each round, so that drift in the machine hits all alike."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None

    def burst(call: Call, repeats: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, int(seconds / rounds / burst(call, 1)))
    samples = [{name: burst(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: 1e3 * statistics.median(sample[name] for sample in samples) for name in calls}


def forward(layer: Callable[[Tensor], Tensor], x: Tensor) -> Call:
    return torch.no_grad()(lambda: layer(x))


def forward_backward(layer: Callable[[Tensor], Tensor], x: Tensor, parameters: Iterable[Tensor]) -> Call:
    """Gradients for the trainable parameters, and for ``x`` if it asks, from a gradient made ahead of time."""
    leaves = [leaf for leaf in (x, *parameters) if leaf.requires_grad]
    with torch.no_grad():
        grad = torch.randn(layer(x).shape, device=x.device)
    return lambda: torch.autograd.grad(layer(x), leaves, grad, allow_unused=True)


def afresh(layer: torch.nn.Module) -> Callable[[Tensor], Tensor]:
    """The layer with a bank that has changed before each call, as in training, so that nothing kept can be used."""
    bank, steps = next(part for part in layer.modules() if isinstance(part, Gammatone)), itertools.count()
    start = bank.raw_bandwidth.detach().clone()

    def call(x: Tensor) -> Tensor:
        bank.raw_bandwidth.data.copy_(start + 1e-6 * (next(steps) % 1000))
        return layer(x)

    return call


def in_chunks(layer: torch.nn.Module, x: Tensor) -> Call:
    """Carry a stream on through ``x``, 160 samples at a time."""
    chunks, state = [chunk.contiguous() for chunk in x.split(160, -1)], None

    @torch.inference_mode()
    def call() -> None:
        nonlocal state
        for chunk in chunks:
            state = layer.step(chunk, state)[1]

    return call


def batch(clips: Tensor) -> Tensor:
    """The front ends' workload: 16 clips of a second."""
    return torch.cat([clips[:, start : start + 16000] for start in (0, 8000, 16000)])[:16]


def spread_bank(**settings: int) -> Gammatone:
    """64 filters at 16 kHz, with orders from 2.3 to 5.7 and all five quantities trainable."""
    return Gammatone(16000, 64, order=torch.linspace(2.3, 5.7, 64), trainable=True, **settings)


def conv1d(bank: Gammatone, synthesis: bool) -> Callable[[Tensor], Tensor]:
    def run(x: Tensor) -> Tensor:
        weight, padded = bank.kernels().flip(1)[:, None], functional.pad(x, (bank.kernel_size - 1, 0))
        if synthesis:
            return functional.conv1d(padded, weight, groups=bank.n_filters).sum(1)
        return functional.conv1d(padded[:, None], weight)

    return run


def fftconvolve(bank: Gammatone, synthesis: bool) -> Callable[[Tensor], Tensor]:
    import torchaudio

    def run(x: Tensor) -> Tensor:
        out = torchaudio.functional.fftconvolve(x if synthesis else x[:, None], bank.kernels()[None])[..., : x.size(-1)]
        return out.sum(1) if synthesis else out

    return run


def mel(n_fft: int = 400) -> torch.nn.Module:
    import torchaudio

    return torchaudio.transforms.MelSpectrogram(16000, n_fft, win_length=400, hop_length=160, n_mels=64)


def table(title: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print Markdown, with numbers to three figures."""

    def cell(value: object) -> str:
        return (
            f"{value:,.0f}"
            if isinstance(value, float) and value >= 100
            else f"{value:.3g}"
            if isinstance(value, float)
            else str(value)
        )

    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)
