"""Finding a bank from known events: `identify`, its command, and `fit`."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import error, fit, refusal, uneven_bank

import filterbank as fb
from experiments.shared.inverse import (
    SPIKE_GAINS,
    SPIKE_ORDERS,
    identification_trial,
    spike_start,
    spike_train,
    spike_trial,
)
from filterbank import Events, Gammatone, Synthesis, identify, io
from filterbank.bank import QUANTITIES
from filterbank.cli import main
from filterbank.io.audio import save_audio


@pytest.mark.slow
def test_identify_reaches_the_noise_floor_and_its_errors_are_honest():
    trials = [identification_trial(seed) for seed in range(30)]
    assert all(trial.converged and trial.over_floor_db < 0.1 for trial in trials)
    scores = torch.cat([trial.scores for trial in trials]).abs()
    assert len(scores) == 30 * 8 * 5
    assert (scores < 1).double().mean().item() == pytest.approx(0.683, abs=0.05)
    assert (scores < 1.96).double().mean().item() == pytest.approx(0.95, abs=0.025)


def test_identify_takes_dense_batches_and_moves_only_what_trains(monkeypatch):
    monkeypatch.setattr("filterbank.algorithms.least_squares._BLOCK", 1)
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


@pytest.mark.slow
@pytest.mark.parametrize("pole", [0.0, 0.98])
def test_intervals_hold_under_white_and_coloured_noise_with_a_baseline_and_latencies(pole):
    trials = [spike_trial(seed, pole) for seed in range(20)]
    assert 0.90 <= (torch.cat([trial.scores for trial in trials]).abs() < 1.96).double().mean() <= 0.98
    assert max(trial.worst for trial in trials) < 0.01
    assert all(trial.latencies_right for trial in trials)


@pytest.mark.parametrize("scale", [1e-9, -1e9])
def test_identify_does_not_care_for_scale_or_sign(scale):
    events, signal = spike_train(0, seconds=10)
    found, report = identify(spike_start(), events, scale * (signal + 70), baseline=True)
    assert (found.gain / scale).tolist() == pytest.approx(SPIKE_GAINS, rel=1e-4)
    assert (report.baseline / scale, report.latency.tolist()) == (pytest.approx(70, rel=1e-3), [0, 0, 0])


@pytest.mark.parametrize("trainable", [("gain", "order"), True])
def test_latencies_under_a_carrier(trainable):
    settings = {"center_freq": [400, 1100], "bandwidth": [90, 160], "norm": "energy", "trainable": trainable}
    truth, late = Gammatone(8000, order=[3, 5], gain=[2, -1], **settings), torch.tensor([37, 4])
    events = Events(torch.randint(6000, (60,)), torch.randint(2, (60,)), torch.ones(60))
    audio = Synthesis(truth)(events._replace(time=events.time + late[events.channel]), length=6000)
    found, report = identify(Gammatone(8000, **settings), events, audio + 1e-3 * torch.randn(6000), max_latency=50)
    assert report.latency.tolist() == late.tolist()
    assert error(found.kernels()[:, :300], truth.kernels()[:, :300]) < 0.01


def test_a_doubtful_latency_widens_the_errors():
    events, signal = spike_train(0, seconds=10)
    noisy = signal + signal.std() * torch.randn(len(signal))
    sure, unsure = (identify(spike_start(), events, noisy, max_latency=most)[1].stderr["order"] for most in (0, 5))
    assert unsure[2] > 1.2 * sure[2]


@pytest.mark.parametrize("scale", [1, -1e-6])
@pytest.mark.slow
def test_fit_finds_gains_in_physical_units(tmp_path, scale, no_report):
    events, signal = spike_train(1)
    save_audio(tmp_path / "a.wav", scale * (signal + 0.03 * signal.std() * torch.randn(len(signal))), 1000)
    io.save_events(tmp_path / "a.csv", events, 1000)
    spike_start().save(tmp_path / "start.json")
    run = fit(tmp_path, "--data.path", tmp_path, "--bank", tmp_path / "start.json", "--model.trainable", "[gain,order]")
    found = Gammatone.load(run / "bank.json")
    assert (found.gain / scale).tolist() == pytest.approx(SPIKE_GAINS, rel=0.01)
    assert found.order.tolist() == pytest.approx(SPIKE_ORDERS, rel=0.01)
    assert "control" not in json.loads((run / "summary.json").read_text())


def test_the_identify_command(tmp_path, capsys):
    events, signal = spike_train(0, seconds=10, latency=torch.tensor([3, 0, 12]))
    np.save(tmp_path / "a.npy", (signal[:, None] - 65).numpy())
    save_audio(tmp_path / "a.wav", signal - 65, 1000)
    io.save_events(tmp_path / "a.csv", events, 1000)
    spike_start().save(tmp_path / "start.json")
    rest = tmp_path / "a.csv", "--bank", tmp_path / "start.json", "--out", tmp_path / "found.json"
    for name in ("a.npy", "a.wav"):
        flags = "--baseline", "--max_latency", 20, "--overwrite"
        assert main(list(map(str, ["identify", tmp_path / name, *rest, *flags]))) == 0
        said = capsys.readouterr().out.splitlines()
        assert [line.split()[-1] for line in said[2:5]] == ["3", "0", "12"]
        assert "Baseline: -65" in said
        assert Gammatone.load(tmp_path / "found.json").gain.tolist() == pytest.approx(SPIKE_GAINS, rel=1e-3)
    assert "signal comes first" in refusal(capsys, "identify", rest[0], tmp_path / "a.wav", *rest[1:], "--overwrite")
    assert "--overwrite" in refusal(capsys, "identify", tmp_path / "a.npy", *rest)
    for bad, words in [(np.ones((9, 2)), "shape (T,)"), (np.full(9, np.nan), "NaN"), (np.array([{}]), "of numbers")]:
        np.save(tmp_path / "bad.npy", bad)
        assert words in refusal(capsys, "identify", tmp_path / "bad.npy", *rest, "--overwrite")
    assert "max_latency" in refusal(capsys, "identify", tmp_path / "a.npy", *rest, "--overwrite", "--max_latency", -1)


def test_a_poor_start_is_not_blamed_on_the_events():
    truth = Gammatone(8000, center_freq=[440, 1250], bandwidth=[25, 60], order=[2, 3], phase=0.5, norm="energy")
    events = Events(torch.randint(8000, (40,)), torch.arange(40) % 2, torch.ones(40))
    audio = Synthesis(truth)(events, length=9000) + 0.005 * torch.randn(9000)
    found, report = identify(Gammatone(8000, center_freq=[430, 2000], trainable=True), events, audio)
    assert report.at_bounds == (1,)
    assert "In filter 1, a value ran to its bound" in str(report)
    assert "do not determine" not in str(report)
    assert not any(errors.isnan().any() for errors in report.stderr.values())
    assert found.phase.abs().max() <= torch.pi
    assert identify(Gammatone(8000, center_freq=[430, 1200], trainable=True), events, audio)[1].at_bounds == ()


def struck(truth, length=16000, count=60, noise=0.01):
    events = fb.Events(torch.randint(length, (count,)), torch.arange(count) % truth.n_filters, torch.randn(count))
    audio = fb.Synthesis(truth)(events, length=length).detach()
    return events, audio + noise * audio.std() * torch.randn(length)


def test_identify_sees_no_bound_in_a_good_fit():
    centres = torch.tensor([150, 1000, 5000])
    start = fb.Gammatone(16000, center_freq=1.02 * centres, trainable=True)
    found, report = fb.identify(start, *struck(fb.Gammatone(16000, center_freq=centres)))
    assert (report.converged, report.fits, report.at_bounds) == (True, True, ())
    assert error(found.center_freq, centres.float()) < 1e-3


@pytest.mark.parametrize(("held", "noise"), [(450, 0.01), (490, 0.1)])
def test_identify_says_when_the_model_does_not_fit(held, noise):
    events, audio = struck(fb.Gammatone(16000, center_freq=500), noise=noise)
    report = fb.identify(fb.Gammatone(16000, center_freq=held), events, audio)[1]
    assert str(report).startswith("The model does not fit")
    assert all(errors.isinf().all() for errors in report.stderr.values())
    assert fb.identify(fb.Gammatone(16000, center_freq=500), events, audio)[1].stderr["gain"] < 0.1


def test_identify_gives_up_on_filters_that_grow_without_end():
    """A steady tone asks for that, and so may noise."""
    start = fb.Gammatone(8000, center_freq=1000, trainable=True)
    events = fb.Events(torch.tensor([0]), torch.tensor([0]), torch.ones(1))
    report = fb.identify(start, events, torch.sin(torch.arange(24000) * math.pi / 4))[1]
    assert (report.converged, report.at_bounds) == (False, (0,))
    assert report.steps < 30
