"""Going back: sub-bands or frames to audio, and audio to a bank."""

import pytest
import torch
from helpers import error, uneven_bank
from scipy import signal

from experiments.inverse import frame_error_db, identification_trial
from filterbank import (
    Analysis,
    Cochleagram,
    Events,
    Gammatone,
    InverseAnalysis,
    Synthesis,
    identify,
    invert_cochleagram,
    losses,
)
from filterbank.algorithms import inversion
from filterbank.bank import QUANTITIES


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


@pytest.mark.slow
def test_identify_reaches_the_noise_floor_and_its_errors_are_honest():
    trials = [identification_trial(seed) for seed in range(30)]
    assert all(trial.converged and trial.over_floor_db < 0.1 for trial in trials)
    scores = torch.cat([trial.scores for trial in trials]).abs()
    assert len(scores) == 30 * 8 * 5
    assert (scores < 1).double().mean().item() == pytest.approx(0.683, abs=0.05)
    assert (scores < 1.96).double().mean().item() == pytest.approx(0.95, abs=0.025)


def test_identify_takes_dense_batches_and_moves_only_what_trains(monkeypatch):
    monkeypatch.setattr("filterbank.algorithms.identification._BLOCK", 1)
    truth = uneven_bank(bandwidth=150.0)
    start = uneven_bank(
        bandwidth=150.0, order=4.0, gain=1.0, kernel_size=truth.kernel_size, trainable=("gain", "order")
    )
    drive = (torch.rand(2, 5, 3000) < 0.01).float()
    found, report = identify(start, drive, Synthesis(truth)(drive))
    assert report.converged
    assert set(report.stderr) == {"gain", "order"}
    assert max(error(getattr(found, name), getattr(truth, name)) for name in QUANTITIES) < 1e-5
    assert torch.equal(found.raw_phase, start.raw_phase)
    assert start.gain.tolist() == [1] * 5
    assert not identify(start, drive, Synthesis(truth)(drive), max_steps=1)[1].converged


def test_identify_names_the_filters_that_it_cannot_see():
    bank = Gammatone(8000, center_freq=[300, 900, 900, 2000])
    events = Events(torch.tensor([10, 400, 400, 5000]), torch.tensor([0, 1, 2, 3]), torch.ones(4))
    found, report = identify(bank, events, 2 * Synthesis(bank)(events, length=900) + 1e-4 * torch.randn(900))
    assert report.undetermined == (1, 2, 3)
    assert "filters 1, 2, 3" in str(report)
    assert report.stderr["gain"].isfinite().tolist() == [True, False, False, False]
    assert found.gain[[0, 3]].tolist() == pytest.approx([2, 1], abs=0.01)
