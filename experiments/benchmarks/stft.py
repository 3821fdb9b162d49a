"""The benchmark's rows for ``Gammatonegram`` and ``AuditoryLoss``."""

import functools
import tempfile

import torch
from torch import Tensor

from filterbank import Cochleagram, Gammatone, Gammatonegram
from filterbank.export import export_layer

from ..shared import measure
from ..shared.distances import LOSSES
from ..shared.measure import afresh, forward, forward_backward, table, timed


def gammatonegram(clips: Tensor) -> None:
    x, mel = measure.batch(clips), measure.mel()
    layer, with_pcen = (Gammatonegram(Gammatone(16000, trainable=True), compression=c) for c in (None, "pcen"))
    calls = {
        "MelSpectrogram": forward(mel, x),
        "Gammatonegram": forward(layer, x),
        "Gammatonegram, training every quantity": forward_backward(afresh(layer), x, layer.parameters()),
        "Gammatonegram with PCEN": forward(with_pcen, x),
        "Gammatonegram with PCEN, training every quantity": forward_backward(
            afresh(with_pcen), x, with_pcen.parameters()
        ),
    }
    times = timed(calls, 2, 11)
    table(
        "Gammatonegram", ["", "ms", "times mel"], ([name, t, t / times["MelSpectrogram"]] for name, t in times.items())
    )

    with torch.no_grad():
        got, want = layer(clips), Cochleagram(layer.bank, compression=None, center=True, align=True)(clips)
    errors = 10 * (got / want).log10().abs().masked_fill(want < 1e-6 * want.amax((1, 2), True), torch.nan)
    centres, ranges = layer.bank.center_freq, ((1000, 8000), (300, 1000), (0, 300))
    rows = ([f"{a:,} to {b:,}", float(errors[:, (centres >= a) & (centres < b)].nanmean())] for a, b in ranges)
    table("Its mean distance from the aligned cochleagram, within 60 dB of the loudest", ["Hz", "dB"], rows)


def exported() -> None:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        export_layer(Gammatonegram(Gammatone(16000), compression=None), f"{folder}/ours.onnx")
        options = {"input_names": ["input"], "dynamic_shapes": ({0: "batch", 1: "samples"},), "verbose": False}
        torch.onnx.export(measure.mel().eval(), (torch.randn(2, 16000),), f"{folder}/mel.onnx", **options)
        runs = {name: onnxruntime.InferenceSession(f"{folder}/{name}.onnx").run for name in ("mel", "ours")}
    rows = []
    for batch, seconds in ((1, 0.1), (1, 1), (16, 1), (1, 60)):
        feed = {"input": torch.randn(batch, round(16000 * seconds)).numpy()}
        mel, ours = timed({name: functools.partial(run, None, feed) for name, run in runs.items()}).values()
        rows.append([f"{batch} of {seconds} s", mel, ours, ours / mel])
    table("In onnxruntime", ["", "mel, ms", "Gammatonegram, ms", "times mel"], rows)


def losses(clips: Tensor) -> None:
    target = clips.flatten().repeat(3)[: 8 * 64000].view(8, -1)
    estimate = (target + 0.01 * torch.randn_like(target)).requires_grad_()
    made = {name: lambda x, loss=make(16000): loss(x, target) for name, make in LOSSES.items()}  # noqa: B008
    times = timed({name: forward_backward(loss, estimate, []) for name, loss in made.items()}, 2, 7)
    rows = ([name, t, t / times["Seven-scale log-mel"]] for name, t in times.items())
    table("Losses with their gradients, on 8 clips of 4 s", ["", "ms", "times seven-scale log-mel"], rows)
