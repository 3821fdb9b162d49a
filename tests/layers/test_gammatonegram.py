"""``Gammatonegram``, against its definition and wherever a cochleagram can go."""

import copy

import numpy as np
import pytest
import torch
from helpers import ROOT, error, fit, frame_taps, needs_torchscript, results, uneven_bank, uneven_chirps, write_noise
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import filterbank as fb
from filterbank.cli import main
from filterbank.export import export_layer, export_stream
from filterbank.ops import stft

SPEECH = ROOT / "data/speech/synthetic-0.flac"


def definition(layer, x):
    """Over both sides of the spectrum, with each response summed straight from the taps."""
    hop, win, size, taps = layer.hop_length, layer.win_length, layer.n_fft, frame_taps(layer.bank).numpy()
    responses = taps @ np.exp(-2j * np.pi * np.outer(np.arange(taps.shape[1]), np.arange(size)) / size)
    starts = np.arange(0, len(x) + 1, hop) - win // 2 if layer.center else np.arange(0, len(x), hop) + hop - win
    padded, window = np.pad(x.double().numpy(), 1000), signal.get_window("hann", win)
    frames = np.stack([padded[1000 + start :][:win] * np.sqrt(window / window.sum()) for start in starts], 1)
    return torch.from_numpy(abs(responses) ** 2 @ abs(np.fft.fft(frames, size, axis=0)) ** 2 / size)


@pytest.mark.parametrize("norm", ["peak", "energy", "analytic", "none"])
@pytest.mark.parametrize(
    "make",
    [
        uneven_bank,
        uneven_chirps,
        lambda **s: uneven_bank(kernel_size=40, **s),
        lambda **s: uneven_bank(carrier=False, **s),
    ],
    ids=["gammatone", "gammachirp", "cut", "envelopes"],
)
def test_each_band_has_the_true_response_of_its_taps(make, norm):
    layer, x = fb.Gammatonegram(make(norm=norm), compression=None), torch.randn(500)
    assert (layer(x) / definition(layer, x) - 1).abs().max() < 1e-4


@pytest.mark.filterwarnings("ignore:.*leave gaps")
@given(st.integers(1, 130), st.integers(2, 200), st.booleans(), st.integers(1, 600), st.integers(1, 300))
def test_any_framing_whole_and_in_a_stream(hop, win, center, length, chunk):
    layer = fb.Gammatonegram(uneven_bank(), hop_length=hop, win_length=win, center=center, compression=None)
    x, state, parts = torch.randn(length, generator=torch.Generator().manual_seed(length)), None, []
    want = definition(layer, x)
    assert want.size(1) == layer.n_frames(length)
    assert error(layer(x), want) < 1e-5
    for piece in torch.cat([x, torch.zeros(hop + win)]).split(chunk):
        out, state = layer.step(piece, state)
        parts.append(out)
    assert error(torch.cat(parts, 1)[:, : want.size(1)], want) < 1e-5


@pytest.mark.parametrize("make", [uneven_bank, uneven_chirps])
@pytest.mark.parametrize("tile", [600, 2**18])
def test_values_and_every_gradient_are_the_reference_s(make, tile, monkeypatch):
    layer, x = fb.Gammatonegram(make(), hop_length=70), torch.randn(3, 800)
    exact = copy.deepcopy(layer).double()
    monkeypatch.setattr(stft.tiled, "CPU_TILE", tile)
    got = results(layer, x, list(layer.parameters()))
    monkeypatch.setattr(stft.tiled.Energy, "apply", stft.reference.energy)
    names = ["output", "input", *dict(layer.named_parameters())]
    for name, a, b in zip(names, got, results(exact, x.double(), list(exact.parameters())), strict=True):
        assert error(a, b) < 1e-3 or (a - b).abs().max() < 1e-6, name  # Power has next to no slope in the phase.
        assert a.any(), name


def test_second_derivatives_and_empty_input():
    layer = fb.Gammatonegram(uneven_bank(2), hop_length=6, win_length=10, compression="log", center=False).double()
    assert torch.autograd.gradgradcheck(layer, torch.randn(20, dtype=torch.float64, requires_grad=True))
    assert layer(torch.zeros(0, 20)).shape == (0, 2, 4)
    assert layer(torch.zeros(3, 0)).shape == (3, 2, 0)


def test_above_1_khz_it_is_the_aligned_cochleagram():
    x, bank = fb.io.load_audio(SPEECH)[0], fb.Gammatone(16000, trainable=False)
    got, want = (
        fb.Gammatonegram(bank, compression=None)(x),
        fb.Cochleagram(bank, compression=None, center=True, align=True)(x),
    )
    counted = (want > 1e-6 * want.max()) & (bank.center_freq > 1000)[:, None]
    assert 10 * (got / want).log10()[counted].abs().mean() < 0.3


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_default_size_samples_the_narrowest_filter(rate):
    layer = fb.Gammatonegram(fb.Gammatone(rate, norm="energy"))
    noise_levels = layer.weights(torch.float32).sum(1) / layer.bank.kernels(analytic=True).abs().square().sum(1)
    assert (10 * noise_levels.log10()).abs().max() < 0.8
    assert layer.n_fft < 1.5 * layer.win_length
    for size in (layer.win_length - 2, 2 * layer.win_length + 1):
        with pytest.raises(ValueError, match="n_fft must be even, and at least win_length"):
            fb.Gammatonegram(layer.bank, n_fft=size)


def test_autocast_and_vmap_change_nothing():
    layer, x = fb.Gammatonegram(uneven_bank()), torch.randn(2, 700)
    with torch.autocast("cpu"):
        got = layer(x)
    assert torch.equal(got, layer(x))
    assert error(torch.vmap(layer)(x), got) < 1e-5


@needs_torchscript
def test_a_script_and_a_trace_take_any_length():
    layer, x = fb.Gammatonegram(uneven_bank()), torch.randn(3, 901)
    for recorded in (torch.jit.script(layer), torch.jit.trace(layer, torch.randn(2, 400))):
        assert error(recorded(x), layer(x)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.onnx", "a.pt2"])
def test_it_exports_whole_and_as_a_stream(tmp_path, name):
    layer = fb.Gammatonegram(uneven_bank())
    assert export_layer(layer, tmp_path / name) < 1e-4
    assert export_stream(layer, tmp_path / name, chunk_length=160, overwrite=True) < 1e-4


def test_the_commands_take_it(tmp_path):
    layer = fb.Gammatonegram(fb.Gammatone(16000, 8))
    layer.save(saved := tmp_path / "layer.json")
    for out, flags in (("a", ["--front_end", saved]), ("b", ["--layer", "gammatonegram", "--n_filters", 8])):
        assert main(list(map(str, ["features", SPEECH, "--out", tmp_path / out, *flags]))) == 0
        made = torch.from_numpy(np.load(tmp_path / out / "synthetic-0.npy"))
        assert error(made, layer(fb.io.load_audio(SPEECH)[0])) < 1e-4
    assert main(["plot", str(SPEECH), "--front_end", str(saved), "--out", str(tmp_path / "a.png")]) == 0


def test_a_classifier_trains_it(tmp_path, no_report):
    for seed, name in enumerate(("a/1", "a/2", "b/1", "b/2")):
        write_noise(tmp_path / f"data/{name}.wav", 0.1, seed=seed)
    flags = [
        "--model",
        "Classify",
        "--data",
        "LabelledFolder",
        "--data.path",
        tmp_path / "data",
        "--model.n_filters",
        4,
    ]
    run = fit(tmp_path, *flags, "--model.layer", "gammatonegram", "--trainer.max_epochs", 2)
    task = fb.training.Classify.load_from_checkpoint(run / "checkpoints/last.ckpt")
    assert type(task.front_end) is type(fb.load(run / "front_end.json")) is fb.Gammatonegram
    assert task.bank.raw_center_freq.all()
