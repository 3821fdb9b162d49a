"""The cochleagram's rows of the benchmark, and its chart."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from filterbank import Analysis, Cochleagram, Gammachirp, Gammatone, GammatoneSpectrogram, Synthesis, presets
from filterbank.export import export_layer
from filterbank.io.audio import resample_audio

from ..shared import eelbrain_peer, measure, speech
from ..shared.measure import afresh, forward, forward_backward, in_chunks, table, timed


def _peers(x: Tensor) -> dict[str, tuple[measure.Call, measure.Call | None]]:
    from gammatone.gtgram import gtgram
    from nnAudio.features import Gammatonegram
    from speechbrain.lobes.features import Leaf
    from speechbrain.nnet.CNN import SincConv

    layers = {
        "nnAudio Gammatonegram (by STFT)": Gammatonegram(
            16000, 512, 400, 64, 160, fmin=60, trainable_bins=True, verbose=False
        ),
        "SpeechBrain SincConv, 251 taps": SincConv(64, 251, in_channels=1),
        "SpeechBrain Leaf": Leaf(64, in_channels=1),
    }
    calls = {
        name: (forward(layer, x), forward_backward(layer, x, layer.parameters())) for name, layer in layers.items()
    }
    return calls | {"gammatone gtgram": (lambda: [gtgram(row, 16000, 0.025, 0.01, 64, 60) for row in x.numpy()], None)}


def _stft_error(clips: Tensor) -> float:
    """nnAudio's mean error in dB within 60 dB of the loudest frame, after the best shift in time and gain per band."""
    from gammatone.filters import erb_space
    from nnAudio.features import Gammatonegram

    got = Gammatonegram(16000, 512, 400, 64, 160, fmin=60, verbose=False)(clips)[..., 4:190]
    centres = np.sort(erb_space(60, 8000, 64))
    exact = Cochleagram(Gammatone(16000, center_freq=centres, trainable=False), compression=None, engine="fft")
    errors = []
    for shift in range(0, 400, 40):
        want = exact(clips[:, shift : shift + 31200])[..., 4:190]
        # In digital silence the filters still ring where an STFT reads zero, which has no level in dB.
        miss = 10 * (got / want).log10().masked_fill((want < 1e-6 * want.amax((1, 2), True)) | (got == 0), torch.nan)
        errors.append(float((miss - miss.transpose(0, 1).flatten(1).nanmedian(1).values[:, None]).abs().nanmean()))
    return min(errors)


def chart(rows: dict[str, tuple[float, float | None]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3.6), layout="constrained")
    ax = figure.subplots()
    for place, (name, times) in enumerate(rows.items()):
        colours = ("#1f77b4", "#9ecae1") if "Cochleagram" in name else ("0.45", "0.78")
        for offset, value, colour, label in zip((-0.2, 0.2), times, colours, ("forward", "with backward"), strict=True):
            if value is not None:
                bars = ax.barh(place + offset, value, 0.38, color=colour, label=label if place == 1 else None)
                ax.bar_label(bars, fmt="{:,.0f}" if value >= 10 else "{:.1f}", padding=3, fontsize=8)
    ax.set_yticks(range(len(rows)), rows)
    ax.set(xscale="log", xlim=(1, 8000), xlabel="Milliseconds for 16 one-second clips and 64 bands, on 2 CPU cores")
    ax.invert_yaxis()
    ax.legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def cochleagram(clips: Tensor, picture: Path | None) -> None:
    x, bank = measure.batch(clips), measure.spread_bank()
    layers = {
        "Cochleagram": Cochleagram(bank, compression=None),
        "Cochleagram with PCEN": Cochleagram(bank),
        "Cochleagram, default bank": Cochleagram(Gammatone(16000), compression=None),
        'Cochleagram, engine="fft"': Cochleagram(bank, compression=None, engine="fft"),
    }
    layers["Cochleagram with PCEN, compiled"] = torch.compile(Cochleagram(bank), fullgraph=True, dynamic=True)
    calls = {
        f"MelSpectrogram{name}": (forward(measure.mel(size), x), None)
        for name, size in (("", 400), (", n_fft=512", 512))
    }
    calls |= {name: (forward(f, x), forward_backward(afresh(f), x, f.parameters())) for name, f in layers.items()}
    plain, tracked = layers["Cochleagram"], x.clone().requires_grad_()
    calls["Cochleagram, input's gradient too"] = None, forward_backward(afresh(plain), tracked, plain.parameters())
    calls["Cochleagram, just changed"] = forward(afresh(plain), x), None
    frozen = Cochleagram(measure.spread_bank().freeze(), compression=None)
    for name, layer in (("MelSpectrogram", measure.mel()), ("Cochleagram, frozen", frozen)):
        calls[f"{name}, with the input's gradient"] = None, forward_backward(layer, tracked, [])
        calls[f"{name}, one clip"] = forward(layer, x[:1]), None
    times = {}
    for group, rounds in ((calls, 25), (_peers(x), 3)):
        times |= timed(
            {(name, kind): call for name, pair in group.items() for kind, call in enumerate(pair) if call}, 1.5, rounds
        )
    rows, unit = {name: (times.get((name, 0)), times.get((name, 1))) for name, _ in times}, times["MelSpectrogram", 0]
    header = ["", "forward, ms", "with backward, ms", "forward / mel", "with backward / mel"]
    table(
        "Front ends",
        header,
        ([name, *(t or "-" for t in pair), *(t / unit if t else "-" for t in pair)] for name, pair in rows.items()),
    )
    ratios = [
        ("PCEN / none", "Cochleagram with PCEN", "Cochleagram"),
        ("compiled / eager", "Cochleagram with PCEN, compiled", "Cochleagram with PCEN"),
        ("Leaf / Cochleagram", "SpeechBrain Leaf", "Cochleagram"),
    ]
    table(
        "Their ratios",
        ["", "forward", "with backward"],
        ([name, *(times[a, k] / times[b, k] for k in (0, 1))] for name, a, b in ratios),
    )
    pairs = (("with the input's gradient", 1), ("one clip", 0))
    like = ([name, times[f"Cochleagram, frozen, {name}", k] / times[f"MelSpectrogram, {name}", k]] for name, k in pairs)
    table("A frozen cochleagram over mel doing the same", ["", "ratio"], like)
    print(f"\nnnAudio's mean error against exact gammatone energies: {_stft_error(clips):.1f} dB")
    if picture:
        shown = (
            "MelSpectrogram",
            "Cochleagram",
            "nnAudio Gammatonegram (by STFT)",
            "SpeechBrain SincConv, 251 taps",
            "gammatone gtgram",
            "SpeechBrain Leaf",
        )
        chart({name: rows[name] for name in shown}, picture)

    long = clips.flatten().repeat(300)
    inputs = {
        "the batch": x,
        "silence": 0 * x,
        "speech, then silence": x * (torch.arange(16000) < 800),
        "6 minutes": long[:5760000],
        "an hour": long[:57600000],
    }
    times = timed({name: forward(plain, audio) for name, audio in inputs.items()}, 0.6, 3)
    cost = {name: times[name] / audio.numel() for name, audio in inputs.items()}
    table(
        "Cochleagram by input",
        ["", "ms", "per sample / the batch"],
        ([name, times[name], cost[name] / cost["the batch"]] for name in inputs),
    )


def eelbrain(clips: Tensor) -> None:
    audio, layer = resample_audio(clips.flatten(), 16000, 44100), presets.eelbrain(44100)
    sounds = {"speech": audio, "white noise": torch.randn(len(audio))}
    rows = []
    for name, x in sounds.items():
        peer = functools.partial(eelbrain_peer.gammatone_bank, x.numpy(), 44100)
        ours, theirs = timed({"ours": forward(layer, x), "Eelbrain": peer}, 1, 3).values()
        found = eelbrain_peer.agreement(layer(x).numpy(), peer().x)
        rows.append([name, ours, theirs, theirs / ours, *(f"{value:.4f}" for value in found)])
    header = ["12 s of", "ms", "Eelbrain, ms", "speed", "r, median band", "r, worst band", "r, summed", "dB apart"]
    table("presets.eelbrain", header, rows)


def spectrogram() -> None:
    x, rows = 0.1 * torch.randn(16, 16000), []
    for count in (40, 80, 128):
        ours = GammatoneSpectrogram(n_mels=count, hop_length=160)
        plain = Cochleagram(Gammatone(16000, count), compression=None)
        first, second = timed({"ours": forward(ours, x), "plain": forward(plain, x)}, 1, 15).values()
        rows.append([count, first, second, first / second])
    table("GammatoneSpectrogram", ["bands", "ms", "Cochleagram, ms", "ratio"], rows)
    layers = {chirp: Cochleagram(Gammachirp(16000, chirp=chirp), compression=None) for chirp in (-1, -2, -3)}
    layers[0], calls = Cochleagram(Gammatone(16000), compression=None), {}
    for chirp, layer in layers.items():
        calls |= {(chirp, 0): forward(layer, x), (chirp, 1): forward_backward(afresh(layer), x, layer.parameters())}
    times = timed(calls, 2, 9)
    rows = [[f"chirp {chirp}", *(times[chirp, kind] / times[0, kind] for kind in (0, 1))] for chirp in (-1, -2, -3)]
    table("Gammachirps, over gammatones", ["", "forward", "with backward"], rows)


@torch.inference_mode()
def streaming() -> None:
    bank, calls = measure.spread_bank(), {}

    for layer, shape in ((Cochleagram(bank), ()), (Analysis(bank), ()), (Synthesis(bank), (64,))):
        x = torch.randn(*shape, 64000)
        calls |= {
            (type(layer).__name__, "chunks"): in_chunks(layer, x),
            (type(layer).__name__, "whole"): forward(layer, x),
        }
    times = timed(calls, 1, 9)
    table(
        "Streaming in 10 ms chunks, one thread",
        ["", "ms a chunk", "times real time", "over the whole signal at once"],
        ([name, t / 400, 4000 / t, t / times[name, "whole"]] for (name, kind), t in times.items() if kind == "chunks"),
    )


def exported() -> None:
    """The portable path, and the one conv1d over all taps that it is measured against."""
    import onnxruntime

    layer, x = Cochleagram(measure.spread_bank(), compression=None), torch.randn(16, 16000)
    taps = torch.view_as_real(layer.bank.kernels(analytic=True).detach()).permute(2, 0, 1).flatten(0, 1)

    class Direct(torch.nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            power = functional.conv1d(functional.pad(x[:, None], (taps.size(1) + 239, 159)), taps.flip(1)[:, None]) ** 2
            window = (torch.hann_window(400) / 200).view(1, 1, 1, -1)
            return functional.conv2d((power[:, :64] + power[:, 64:])[:, None], window, stride=(1, 160))[:, 0]

    with tempfile.TemporaryDirectory() as folder:
        export_layer(layer, f"{folder}/blocks.onnx")
        torch.onnx.export(Direct().eval(), (x,), f"{folder}/direct.onnx", input_names=["input"], verbose=False)
        runs = {name: onnxruntime.InferenceSession(f"{folder}/{name}.onnx").run for name in ("blocks", "direct")}
    calls = {
        "onnxruntime, exported": lambda: runs["blocks"](None, {"input": x.numpy()}),
        "onnxruntime, one conv1d": lambda: runs["direct"](None, {"input": x.numpy()}),
        "torch.export": forward(torch.export.export(layer, (x,)).module(), x),
        "eager": forward(layer, x),
    }
    if hasattr(torch.jit, "script"):
        calls["jit.script"] = forward(torch.jit.script(layer), x)
    times = timed(calls, 1, 3)
    rows = ([name, t, times["onnxruntime, one conv1d"] / t] for name, t in times.items())
    table("Exported cochleagrams", ["", "ms", "speed"], rows)


def exported_stream() -> None:
    """The notebook's denoiser, a minute of audio in 2 ms chunks on one thread."""
    import onnxruntime

    from filterbank import losses
    from filterbank.export import export_stream

    from ..examples.denoiser import HOP, Denoiser, run_exported

    torch.manual_seed(0)
    model, options, x = Denoiser(), onnxruntime.SessionOptions(), speech.six_clips().flatten().repeat(5)[None]
    options.intra_op_num_threads, rows = 1, []
    for name, module in (("The denoiser", model), ("Its cochleagram alone", model.front)):
        with tempfile.TemporaryDirectory() as folder:
            export_stream(module, f"{folder}/stream.onnx", chunk_length=HOP)
            session = onnxruntime.InferenceSession(f"{folder}/stream.onnx", options)
        began, got = time.perf_counter(), run_exported(session, x.numpy())
        seconds = time.perf_counter() - began
        with torch.no_grad():
            snr = float(losses.snr(torch.from_numpy(got).flatten(), module.step(x)[0].flatten()))
        rows.append([name, 1e6 * seconds * HOP / x.size(1), 60 / seconds, snr])
    table("Exported streams", ["", "µs a chunk", "times real time", "agreement with eager, dB"], rows)
