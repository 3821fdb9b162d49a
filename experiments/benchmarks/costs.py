"""The benchmark's rows for the fast engine, the first call and strides."""

import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from filterbank import Analysis, Cochleagram, CochleagramLoss, Gammatone, InverseAnalysis, losses
from filterbank.backends.cpu.runtime import kernel
from filterbank.backends.cpu.simd import LANES, pointer
from filterbank.core.filters import pack
from filterbank.ops import taps
from filterbank.ops.energy import Slopes, cpu
from filterbank.ops.energy.cpu.cascade import park, per_section, retreat

from ..shared import measure
from ..shared.measure import afresh, forward, forward_backward, table, timed

_FIRST_CALL = """
from time import perf_counter as now
began = now()
import torch
importing = now() - began
import filterbank
layer, x = filterbank.Cochleagram(filterbank.Gammatone(16000)), torch.randn(16000)
began = now()
with torch.no_grad():
    layer(x)
print(importing, now() - began)
"""


def fast(clips: Tensor) -> None:
    x = measure.batch(clips)
    tracked, target, mel = x.clone().requires_grad_(), x + 0.01 * torch.randn_like(x), measure.mel()

    def mel_loss(audio: Tensor) -> Tensor:
        return ((mel(audio) + 1e-10) ** (1 / 3) - (mel(target) + 1e-10) ** (1 / 3)).abs().mean()

    jobs = ["Inference", "Training the bank", "Frozen, with the input's gradient", "`CochleagramLoss` with backward"]
    own = [
        forward(mel, x),
        forward(mel, x),
        forward_backward(mel, tracked, []),
        forward_backward(mel_loss, tracked, []),
    ]
    calls = {(job, "mel"): call for job, call in zip(jobs, own, strict=True)}
    for engine in ("auto", "fast"):
        layer, frozen = (Cochleagram(measure.spread_bank(), compression=None, engine=engine) for _ in range(2))
        loss = CochleagramLoss(frozen.bank.freeze(), engine=engine)
        own = [forward(layer, x), forward_backward(afresh(layer), x, layer.parameters())]
        own += [forward_backward(frozen, tracked, []), forward_backward(lambda a, f=loss: f(a, target), tracked, [])]
        calls |= {(job, engine): call for job, call in zip(jobs, own, strict=True)}
    times = timed(calls, 1.5, 25)
    rows = (
        [job, m, a, f, a / f, a / m, f / m]
        for job in jobs
        for m, a, f in [[times[job, k] for k in ("mel", "auto", "fast")]]
    )
    table("The two engines", ["", "mel, ms", "auto, ms", "fast, ms", "auto / fast", "auto / mel", "fast / mel"], rows)


@kernel
def _spin(memory: np.ndarray, steps: int, chains: Any) -> None:
    """Nothing but multiply-adds in registers, with no wait for a result."""
    states, factors = per_section(pointer(memory, 0), chains), per_section(pointer(memory, 12 * LANES), chains)
    for _ in range(steps):
        states = retreat(states, factors)
    park(pointer(memory, 0), states)


def peak(clips: Tensor) -> None:
    """On one thread. The count is of the cascades, their read-outs, and the squares and windows."""
    x, layer = measure.batch(clips), Cochleagram(measure.spread_bank(), compression=None)
    plan = cpu.designed(pack(taps.normalised(layer.bank.recipe(), "auto").filters), layer.framing(16000), Slopes())
    each = [
        2 * len(m) + 2 + (2 * len(m) + 4.5) / plan.strides[g, 0] for m, groups in plan.kinds.items() for g in groups
    ]
    memory, steps = np.zeros(24 * LANES, np.float32), 10**6
    times = timed({"layer": forward(layer, x), "peak": lambda: _spin(memory, steps, (0,) * 12)}, 1, 15)
    ours, most = LANES * sum(each) * x.numel() / times["layer"] / 1e6, 12 * LANES * steps / times["peak"] / 1e6
    table("Multiply-adds a nanosecond", ["Cochleagram", "peak", "share"], [[ours, most, f"{ours / most:.0%}"]])


def first_call() -> None:
    def timings(cache: str) -> list[float]:
        done = subprocess.check_output([sys.executable, "-c", _FIRST_CALL], env=os.environ | {"NUMBA_CACHE_DIR": cache})
        return [float(word) for word in done.split()]

    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([timings(cache)[1], *timings(cache)])
    cold, importing, cached = map(statistics.median, zip(*runs, strict=True))
    table("The first call, seconds", ["import torch", "cached", "cold"], [[importing, cached, cold]])


def strides(clips: Tensor) -> None:
    from asteroid_filterbanks import Encoder, FreeFB

    x, rows = measure.batch(clips)[:8], []
    for filters, size, stride in ((40, None, 8), (40, None, 16), (128, None, 32), (64, 512, 16), (64, 128, 8)):
        bank = Gammatone(16000, filters, kernel_size=size, trainable=True)
        ours = Analysis(bank, mode="full", analytic=True, stride=stride)
        theirs = Encoder(FreeFB(2 * filters, bank.kernel_size, stride), padding=bank.kernel_size - 1)
        pair = lambda audio, f=ours: torch.view_as_real(f(audio))  # noqa: E731
        calls = {"ours": forward_backward(pair, x, bank.parameters())}
        first, second = timed(calls | {"theirs": forward_backward(theirs, x, theirs.parameters())}, 0.7, 9).values()
        with torch.no_grad():
            snr = float(losses.snr(InverseAnalysis(bank, stride=stride)(ours(clips), 32000), clips).min())
        rows.append([filters, bank.kernel_size, stride, first, second, second / first, snr])
    header = ["filters", "taps", "stride", "ms", "asteroid-filterbanks, ms", "speed", "worst round trip, dB"]
    table("Analytic bands at a stride, forward and backward", header, rows)
