"""Everything on a CUDA device, as one table to paste into a bug report: python -m experiments.benchmarks.gpu_check

With --cpu the same code runs at a toy size on the CPU, which shows only that it still works.
"""

import argparse
import copy
import functools
import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import filterbank as fb
from filterbank import metrics, presets

from ..shared import measure

HEADER = ["", "input", "result", "forward, ms", "with backward, ms", "with the input's gradient, ms", "forward, MB"]


class Case(NamedTuple):
    """A layer to time on ``(batch, *middle, samples)``, and how far it may be from itself on the CPU, if it is ours."""

    name: str
    make: Callable[[], nn.Module]
    tolerance: float | None = 2e-3
    middle: tuple[int, ...] = ()
    batch: int = 64


class Applied(nn.Module):
    """A function of audio, which uses the parameters of ``owner``."""

    def __init__(self, function: Callable[[Any, Tensor], Tensor], owner: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self.owner, x)


def against_itself(score: Callable[..., Tensor], x: Tensor) -> Tensor:
    return score(x + 0.3 * x.detach().flip(-1), x.detach())


def cases(taps: int, engines: list[str]) -> Iterator[Case]:
    bank, long = measure.spread_bank, functools.partial(measure.spread_bank, kernel_size=taps)
    yield Case("MelSpectrogram", measure.mel, None)
    for engine in [*engines, "fast"]:
        yield Case(f"Cochleagram, {engine}", lambda e=engine: fb.Cochleagram(bank(), compression=None, engine=e), 0.02)
    yield Case("Cochleagram, aligned", lambda: fb.Cochleagram(bank(), compression=None, center=True, align=True))
    yield Case("Cochleagram with PCEN", lambda: fb.Cochleagram(bank()))
    yield Case("The same in bfloat16", lambda: fb.Cochleagram(bank()).bfloat16())
    yield Case("Gammatonegram", lambda: fb.Gammatonegram(bank(), compression=None))
    yield Case("GammatoneSpectrogram", lambda: fb.GammatoneSpectrogram(n_mels=64, hop_length=160, trainable=True))
    for name in presets.__all__:
        yield Case(
            f"presets.{name}", functools.partial(getattr(presets, name), *[32000] * (name == "eelbrain")), batch=8
        )
    yield Case("CochleagramLoss", lambda: Applied(against_itself, fb.CochleagramLoss(bank())))
    yield Case("AuditoryLoss", lambda: Applied(against_itself, fb.AuditoryLoss(16000)))
    yield Case("HearingLoss", lambda: fb.HearingLoss(bank(), [40] * 6, level=85, hop_length=32, delay=96), batch=8)
    yield Case("HairCell", lambda: fb.HairCell(16000), batch=8, middle=(64,))
    yield Case("Ear", lambda: fb.Ear(16000, [40] * 6, level=85), batch=8)
    for index in (metrics.haspi, metrics.hasqi, metrics.haaqi):
        score = functools.partial(index, sample_rate=16000, audiogram=[40] * 6, level=85)
        yield Case(index.__name__, lambda s=score: Applied(lambda _, x: against_itself(s, x)), 4e-3, batch=8)
    for kind, middle in ((fb.Analysis, ()), (fb.Synthesis, (64,))):
        for peer in (measure.conv1d, measure.fftconvolve):
            call = functools.partial(lambda peer, summed, own, x: peer(own, summed)(x), peer, bool(middle))
            yield Case(f"{kind.__name__} by {peer.__name__}", lambda c=call: Applied(c, long()), None, middle)
        for engine in engines:
            yield Case(f"{kind.__name__}, {engine}", lambda k=kind, e=engine: k(long(), engine=e), middle=middle)


def audio(*shape: int) -> Tensor:
    """Noise in syllables, so that the indices have something to follow."""
    swells = torch.sin(torch.arange(shape[-1]) / 640) ** 2
    return 0.1 * swells * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def distance(layer: nn.Module, x: Tensor, device: str) -> float:
    """The worst relative error beside the CPU: of the output, or a tenth of that of any gradient."""
    found = []
    for place in (device, "cpu"):
        own, given = copy.deepcopy(layer).to(place), x.to(place, copy=True).requires_grad_()
        leaves = [given, *(leaf for leaf in own.parameters() if leaf.requires_grad)]
        grads = torch.autograd.grad((out := own(given)).square().sum(), leaves, materialize_grads=True)
        of_parameters = torch.cat([grad.flatten().float() for grad in grads[1:]] or [out.new_ones(1)])
        found.append([part.detach().cpu().double() for part in (out, grads[0], of_parameters)])
    errors = [float((got - want).norm() / want.norm().clamp(min=1e-30)) for got, want in zip(*found, strict=True)]
    return float(np.max(np.divide(errors, [1, 10, 10])))


def measured(case: Case, device: str) -> list[object]:
    layer, verdict, toy = case.make(), "peer", device == "cpu"
    if case.tolerance is not None:
        error = distance(layer, audio(1 if toy else 2, *case.middle, 400 if toy and case.middle else 14000), device)
        verdict = f"{'ok' if error <= case.tolerance else 'FAILED'}: {error:.0e} from the CPU"
    shape = (
        (1, *case.middle, 400 if case.middle or "by " in case.name else 14000)
        if toy
        else (case.batch, *case.middle, 64000)
    )
    x, layer = audio(*shape).to(device), layer.to(device)
    calls = {"forward": measure.forward(layer, x)}
    if layer(x).requires_grad:
        calls["both"] = measure.forward_backward(layer, x, layer.parameters())
    calls["input"] = measure.forward_backward(layer, x.clone().requires_grad_(), layer.parameters())
    times = measure.timed(calls, 0, 1) if toy else measure.timed(calls, 0.25, 3)
    cells = [times.get(kind, "-") for kind in ("forward", "both", "input")]
    return [" x ".join(map(str, shape)), verdict, *cells, "-" if toy else peak_megabytes(calls["forward"])]


def peak_megabytes(call: measure.Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def fitted(name: str, precision: str, device: str) -> list[object]:
    """A few steps of a task, on data that needs no files."""
    from lightning.pytorch import Trainer

    from filterbank import training
    from filterbank.training.data import BankData, Item, Items

    class Tones(Items):
        def __len__(self) -> int:
            return 32

        def name(self, index: int) -> str:
            return str(index)

        def read(self, index: int, random: np.random.Generator) -> Item:
            tone = torch.sin(torch.arange(2000 + index) * (0.3 + index % 2))
            return Item(str(index), tone + audio(len(tone)), label=index % 2)

    class Data(BankData):
        def items(self, part: str, bank: fb.Gammatone) -> Items:
            return Tones()

    torch.manual_seed(0)
    if name == "Classify":
        task, data = training.Classify(8000, ["low", "high"], 8, n_filters=8), Data()
    else:
        task = training.FitBank(8000, n_filters=2, method=name.split()[-1], steps=8)
        data = training.SyntheticEvents({"gain": [0.5, 2.0]}, n_train=32, n_val=8)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(accelerator=device, devices=1, precision=precision, max_epochs=2, **quiet)
    before = trainer.validate(task, data, verbose=False)[0]["val_loss"]
    trainer.fit(task, data)
    after = task.metrics["val_loss"]
    return [precision, f"{'ok' if after < before else 'FAILED'}: loss {before:.3g} to {after:.3g}", *"----"]


def parity() -> list[object]:
    """The suite that compares every engine with the float64 reference. It is split, as compiling is slow."""
    count = max(1, min(os.cpu_count() or 1, 12))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/ops/test_parity.py"]
    options = {
        "cwd": Path(__file__).parents[2],
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    settings = ({"FILTERBANK_TEST_SHARD": f"{index}/{count}", "OMP_NUM_THREADS": "1"} for index in range(count))
    shards = [subprocess.Popen(command, env=os.environ | own, **options) for own in settings]
    outputs = [shard.communicate()[0] for shard in shards]
    faults = [output for output, shard in zip(outputs, shards, strict=True) if shard.returncode]
    print(*faults, sep="\n", file=sys.stderr)
    passed, failed = (re.findall(pattern, "\n".join(outputs)) for pattern in (r"(\d+) passed", r"FAILED \S+::(\S+)"))
    return ["-", f"{'FAILED' if faults else 'ok'}: {sum(map(int, passed))} passed {' '.join(failed[:5])}", *"----"]


def rows(device: str) -> Iterator[list[object]]:
    toy = device == "cpu"
    checks: dict[str, Callable[[], list[object]]] = {} if toy else {"Parity with the reference": parity}
    for case in cases(32 if toy else 1024, ["fft", "auto"] if toy else ["fft", "triton", "auto"]):
        checks[case.name] = functools.partial(measured, case, device)
    for name in ("FitBank, newton", "FitBank, gradient", "Classify"):
        for precision in ("32-true", "bf16-mixed"):
            checks[f"fit {name} at {precision}"] = functools.partial(fitted, name, precision, device)
    for name, check in checks.items():
        print(f"checking {name}", file=sys.stderr, flush=True)
        try:
            yield [name, *check()]
        except Exception as error:  # One fault should not hide the rest of the report.
            yield [name, "-", f"FAILED: {type(error).__name__}: {' '.join(str(error).split()):.150}", *"----"]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="use toy sizes on the CPU, and leave out the parity suite")
    device = "cpu" if parser.parse_args(argv).cpu else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "no CUDA device was found; pass --cpu for the toy run\n")
    found, installed = list(rows(device)), {each.name: each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed.get(name, 'missing')}" for name in ("torch", "triton", "lightning"))
    name = "CPU, toy sizes" if device == "cpu" else torch.cuda.get_device_name()
    measure.table(f"{name}; filterbank {fb.__version__}, {versions}, Python {sys.version.split()[0]}", HEADER, found)
    return int(any(str(row[2]).startswith("FAILED") for row in found))


if __name__ == "__main__":
    sys.exit(main())
