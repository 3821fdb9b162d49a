"""Going back: sub-bands or frames to audio."""

import pytest
import torch
from helpers import ROOT, error, uneven_bank
from scipy import signal

import filterbank as fb
from experiments.shared.inverse import frame_error_db
from filterbank import (
    Analysis,
    Cochleagram,
    Gammatone,
    InverseAnalysis,
    Synthesis,
    invert_cochleagram,
    losses,
)
from filterbank.algorithms import inversion


def round_trip(bank, x, analytic=False):
    return InverseAnalysis(bank)(Analysis(bank, mode="full", analytic=analytic)(x))


@pytest.mark.parametrize("analytic", [False, True])
@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.slow
def test_analysis_and_inverse_on_speech(clips, rate, analytic):
    x = torch.from_numpy(signal.resample_poly(clips.numpy(), rate, 16000, axis=1))
    bank = Gammatone(rate, trainable=True)
    with torch.no_grad():
        assert losses.snr(round_trip(bank, x, analytic), x).min() >= 120
    optimiser, audio = torch.optim.Adam(bank.parameters(), 0.05), x[:2, : rate // 4]
    for _ in range(15):
        optimiser.zero_grad()
        (Synthesis(bank)(Analysis(bank)(audio)) - audio).square().sum().backward()
        optimiser.step()
    assert (bank.order - 4).abs().max() > 1
    with torch.no_grad():
        assert losses.snr(round_trip(bank, x, analytic), x).min() >= 90


@pytest.mark.parametrize("length", [0, 1, 1001])
def test_the_inverse_is_exact_in_float64(length):
    x = torch.randn(2, 3, length, dtype=torch.float64)
    assert error(round_trip(uneven_bank(24).double(), x), x) < 1e-12


def test_frame_bounds_and_thin_coverage():
    bank, x = uneven_bank(24), torch.randn(50, 3).cumsum(1)
    low, high = InverseAnalysis(bank).frame_bounds()
    gains = Analysis(bank, mode="full")(x).square().sum((1, 2)) / x.square().sum(1)
    assert 0 < low <= gains.min() <= gains.max() <= high
    assert InverseAnalysis(
        Gammatone(8000, center_freq=2000, kernel_size=1, phase=1, gain=3, norm="energy")
    ).frame_bounds() == pytest.approx((9, 9))
    with pytest.warns(UserWarning, match="too thin to invert well: near 8000 Hz"):
        InverseAnalysis(Gammatone(16000, 8, f_max=300))
    with pytest.raises(ValueError, match='mode="full"'):
        InverseAnalysis(bank)(Analysis(bank)(x))


@pytest.mark.parametrize("index", range(6))
@pytest.mark.slow
def test_inverting_the_six_clips(clips, index):
    layer = Cochleagram(Gammatone(16000), compression=("pcen", "log", "power", None)[index % 4])
    with torch.inference_mode():
        audio = invert_cochleagram(layer, layer(clips[index]), length=32000, progress=False)
    assert frame_error_db(layer.bank, audio, clips[index]) < 1
    assert all(leaf.grad is None for leaf in layer.parameters())


@pytest.mark.parametrize("compression", ["pcen", "log", "power"])
def test_each_compression_is_undone(compression):
    layer, x = Cochleagram(uneven_bank(), compression=compression), torch.randn(2, 4000) * torch.logspace(-3, 0, 4000)
    assert (
        error(
            inversion._expanded(layer, layer(x).detach().double()).log(),
            Cochleagram(layer.bank, compression=None)(x).log(),
        )
        < 1e-3
    )
    assert not invert_cochleagram(layer, layer(0 * x), length=4000).any()
    with pytest.raises(ValueError, match="gives 2 frames"):
        invert_cochleagram(layer, layer(x), length=100)


SPEECH = fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]


@pytest.mark.filterwarnings("ignore:.*too thin to invert")
@pytest.mark.parametrize(("stride", "analytic"), [(1, False), (1, True), (8, True)])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_ideal_mask_gives_better_audio_than_the_mixture(stride, analytic, compiled):
    bank = fb.Gammatone(16000, 64, f_min=80, f_max=5000, trainable=False)
    analysis, eager = (
        fb.Analysis(bank, mode="full", stride=stride, analytic=analytic),
        fb.InverseAnalysis(bank, stride=stride),
    )
    torch.compiler.reset()
    inverse = torch.compile(eager, backend="aot_eager", fullgraph=True) if compiled else eager
    noise = torch.randn(16000) * SPEECH.std()
    wanted, other = analysis(SPEECH), analysis(noise)
    bands = torch.stack([(wanted + other) * (wanted.abs() > other.abs()), wanted])
    masked, untouched = inverse(bands, 16000)
    assert losses.snr(masked, SPEECH) > 6
    assert losses.snr(untouched, SPEECH) > 90
    assert losses.snr(masked, eager(bands[0], 16000)) > 90


def test_causal_bands_are_refused_once_the_length_is_known():
    bank, x = Gammatone(8000, 32), torch.randn(4000)
    assert InverseAnalysis(bank)(Analysis(bank, mode="full")(x), length=4000).shape == (4000,)
    with pytest.raises(ValueError, match=r'length=4000 .* mode="full"'):
        InverseAnalysis(bank)(Analysis(bank)(x), length=4000)
