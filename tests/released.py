"""What version 1 computed. `python tests/released.py FOLDER`, run on commit 507e42e, made the stored files."""

import sys
from pathlib import Path

import torch
from torch import nn

import filterbank as fb
from filterbank import training
from filterbank.cli import main


def bank(**settings):
    spread = torch.linspace(0, 1, 6, device="cpu")
    uneven = {"f_min": 400, "order": 2.3 + 3 * spread, "gain": 1.5 - 2.3 * spread, "phase": 0.3 + spread}
    return as_released(fb.Gammatone(8000, 6, **uneven | {"trainable": True} | settings))


def as_released(bank):
    """With the top band's level in frames as it then was, and as it stays in a bank that was stored then."""
    if hasattr(bank, "even_frames"):
        bank.even_frames[0] = False
        bank.add_buffers()
    return bank


def sweep(length=400):
    """A formula rather than noise, which another torch might draw differently."""
    n = torch.arange(length, dtype=torch.float64)
    return (0.3 * torch.sin(n**2 / 290) + 0.1 * torch.sin(n**3 % 17)).float()


def events():
    return fb.Events(torch.arange(-20, 380, 10), torch.arange(40) % 6, sweep()[100:140])


def model():
    shared = bank()
    front = fb.Cochleagram(shared, hop_length=40, win_length=100)
    return nn.ModuleDict(
        {
            "front": front,
            "view": fb.detached(front),
            "foreign view": fb.detached(nn.Sequential(front, nn.Tanh())),
            "masked": fb.Analysis(shared, mode="full", engine="masked"),
            "inverse": fb.InverseAnalysis(shared),
            "synthesis": fb.Synthesis(shared, engine="fft"),
            "loss": fb.CochleagramLoss(shared),
        }
    )


def run(model):
    x = sweep()
    bands = model["masked"](x)
    return {
        **{name: model[name](x) for name in ("front", "view", "foreign view")},
        "masked": bands,
        "inverse": model["inverse"](bands),
        "synthesis": model["synthesis"](events(), length=400),
        "loss": model["loss"](x, x.flip(0)),
    }


def with_gradients(name, layer, x, *args):
    for part in layer.modules():  # The stored gradients are those of parameters without a start.
        if hasattr(part, "drop_start"):
            part.drop_start()
    out = layer(x.requires_grad_(), *args)
    real = torch.view_as_real(out) if out.is_complex() else out
    leaves = {"input": x} | {key: leaf for key, leaf in layer.named_parameters() if leaf.requires_grad}
    weights = torch.linspace(-1, 2, real.numel()).view_as(real)
    grads = torch.autograd.grad((real * weights).square().sum(), list(leaves.values()))
    return {name: out.detach()} | {f"{name}, gradient of {key}": g for key, g in zip(leaves, grads, strict=True)}


def outputs():
    found = {}
    for norm in ("peak", "energy", "none"):
        found[f"taps, {norm}"] = bank(norm=norm, kernel_size=100).kernels(analytic=True)
    found["taps, envelopes"] = bank(carrier=False, samples_per_period=8.0, kernel_size=100).kernels()
    found["truncation"] = bank(kernel_size=100).truncation()
    found |= with_gradients("Analysis", fb.Analysis(bank(), analytic=True), sweep(200))
    found |= with_gradients("Synthesis", fb.Synthesis(bank()), sweep(1200).view(6, 200))
    found["Synthesis of events"] = fb.Synthesis(bank())(events(), length=400)
    for compression in ("pcen", "log", "power", None):
        layer = fb.Cochleagram(bank(), compression=compression)
        found |= with_gradients(f"Cochleagram, {compression}", layer, sweep(800).view(2, 400), torch.tensor([400, 222]))
    found["Cochleagram, default bank"] = fb.Cochleagram(as_released(fb.Gammatone(16000)), compression=None)(sweep(1600))
    found |= with_gradients("PCEN", fb.PCEN(4, smoothing=0.1), sweep().view(4, 100) ** 2)
    found |= with_gradients("CochleagramLoss", fb.CochleagramLoss(bank(trainable=False)), sweep(), sweep().flip(0))
    found["matching_pursuit"] = fb.Synthesis(bank())(fb.matching_pursuit(bank(), sweep(), 20), length=400)
    start = bank(order=4.0, bandwidth=bank().bandwidth, trainable=["order"])
    found["identify"] = fb.identify(start, events(), found["Synthesis of events"].detach())[0].order
    for loss in ("multi_resolution_stft", "p_norm", "si_sdr", "snr"):
        found[loss] = getattr(fb.losses, loss)(sweep(), sweep().roll(1))
    return {name: value.detach().clone() for name, value in found.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.save(outputs(), folder / "outputs-1.pt")
    trained = model()
    with torch.no_grad():
        for leaf in trained.parameters():
            leaf += torch.linspace(-0.1, 0.2, 6)
        results, state = run(trained), trained["front"].step(sweep()[:130])[1]
    torch.save({"state": trained.state_dict(), "results": results}, folder / "state-1.pt")
    report = fb.identify(bank(), events(), sweep(), max_steps=1)[1]
    tasks = training.FitBank(8000, n_filters=3), training.Classify(8000, ["a", "b"], channels=2, n_filters=3)
    logits = tasks[1](sweep()[None], torch.tensor([400])).detach()
    whole = {"model": trained, "events": events(), "stream": state, "report": report, "tasks": tasks, "logits": logits}
    torch.save(whole, folder / "module-1.pt")
    main(["features", "data/speech/synthetic-0.flac", "--n_filters", "4", "--out", str(folder / "features-1")])
