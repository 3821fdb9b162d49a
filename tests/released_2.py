"""What the second release added. `python tests/released_2.py FOLDER`, run on commit 569970f, made the stored files."""

import sys
from pathlib import Path

import released
import torch
from released import bank, sweep, with_gradients
from torch import nn

import filterbank as fb
from filterbank import training

CUT = 130  # samples that each stored stream has taken


def chirps(**settings):
    spread = torch.linspace(0, 1, 6, device="cpu")
    uneven = {"f_min": 500, "order": 2.5 + 3 * spread, "chirp": 2.5 * spread - 1.5, "trainable": True}
    return fb.Gammachirp(8000, 6, **uneven | settings)


def gains(frames):
    return 0.2 + sweep(6 * frames).view(6, frames).abs()


def model():
    shared = chirps()
    aligned = fb.Cochleagram(bank(), hop_length=40, win_length=100, center=True, align=True)
    return nn.ModuleDict(
        {
            "aligned": aligned,
            "view": fb.detached(aligned),
            "chirps": fb.Cochleagram(shared, hop_length=40, compression="db"),
            "analysis": fb.Analysis(shared),
            "synthesis": fb.Synthesis(bank(kernel_size=200)),
            "equalizer": fb.Equalizer(shared, hop_length=40, delay=30),
            "mel": fb.GammatoneSpectrogram(8000, 100, n_mels=6, f_min=300, norm="slaney", trainable=True),
            "cell": fb.HairCell(8000, 600, order=3, stride=3),
            "cepstrum": fb.Cepstrum(6, 4),
            "pcen": fb.PCEN(6, smoothing=0.1),
            "loss": fb.CochleagramLoss(shared, compression="log"),
        }
    )


def inputs():
    """The arguments of each of the model's layers."""
    x, bands = sweep(), sweep(2400).view(6, 400)
    given = dict.fromkeys(("aligned", "view", "chirps", "analysis", "mel"), (x,))
    given |= dict.fromkeys(("synthesis", "cell", "cepstrum"), (bands,))
    return given | {"equalizer": (x, gains(10)), "pcen": (bands**2,), "loss": (x, x.flip(0), torch.tensor(300))}


def run(model):
    return {name: model[name](*given) for name, given in inputs().items()}


def halves(name):
    """A streaming layer's arguments before the cut, and after it."""
    x, *more = inputs()[name]
    return [x[..., :CUT], *(g[:, :3] for g in more)], [x[..., CUT:], *(g[:, 3:] for g in more)]


def streams(model):
    """The state of each kind of stream at the cut. Without gradients, the compiled steps leave states of their own."""
    found = {}
    for name in ("aligned", "chirps", "analysis", "synthesis", "equalizer", "cell"):
        x, *more = halves(name)[0]
        for grad in (False, True):
            with torch.set_grad_enabled(grad):
                state = model[name].step(x[..., :90], *(g[:, :2] for g in more))[1]
                found[name, grad] = model[name].step(x[..., 90:], *(g[:, 2:] for g in more), state)[1].detach()
    return found


def outputs():
    found, layers = {}, model()
    for name, (x, *more) in inputs().items():
        found |= with_gradients(name, layers[name], x.clone(), *more) if name not in ("view", "loss") else {}
    found["taps, gammachirp"] = chirps(norm="analytic", kernel_size=100).kernels(analytic=True)
    found["peak_freq"], found["group_delay"] = chirps().peak_freq, bank().group_delay
    for scale in ("erb", "mel", "bark", "log", "linear"):
        found[f"tiled, {scale}"] = fb.Gammatone.tiled(8000, 4, scale, f_min=200, kernel_size=100).kernels()
    found["mel, defaults"] = fb.GammatoneSpectrogram(n_mels=40)(sweep(1600))
    found["mel, magnitudes"] = fb.GammatoneSpectrogram(8000, 128, 100, 30, n_mels=8, power=1.0, center=False)(sweep())
    return {name: value.detach().clone() for name, value in found.items()}


if __name__ == "__main__":
    folder, trained = Path(sys.argv[1]), model()
    torch.save(outputs(), folder / "outputs-2.pt")
    with torch.no_grad():  # The advances were set before this, so they can come only from what is stored.
        for leaf in trained.parameters():
            leaf += torch.linspace(-0.1, 0.2, 6)
        trained["aligned"].bank.raw_bandwidth += 0.5
        results = run(trained)
    torch.save({"state": trained.state_dict(), "results": results}, folder / "state-2.pt")
    made = fb.Synthesis(bank())(released.events(), length=400).detach() + 0.01 * sweep()
    report = fb.identify(bank(trainable=["gain"]), released.events(), made, baseline=True, max_latency=2)[1]
    tasks = (
        training.FitBank(8000, n_filters=3, chirp=-1.0, method="newton"),
        training.Classify(8000, ["a", "b"], channels=2, n_filters=3, scale="mel"),
    )
    logits = tasks[1](sweep()[None], torch.tensor([400])).detach()
    whole = {"model": trained, "streams": streams(trained), "report": report, "tasks": tasks, "logits": logits}
    torch.save(whole, folder / "module-2.pt")
