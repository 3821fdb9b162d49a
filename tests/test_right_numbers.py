"""Ordinary inputs whose result is known, under default settings."""

import math

import pytest
import torch
from helpers import ROOT, error, uneven_bank

import filterbank as fb
from experiments import accuracy
from filterbank import losses
from filterbank.ops import energy

SPEECH = fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]


@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_sine_at_each_centre_of_the_default_bank_reads_its_level(rate, engine):
    bank = fb.Gammatone(rate, trainable=False)
    layer = fb.Cochleagram(bank, compression=None, engine=engine)
    sines = torch.sin(2 * math.pi * bank.center_freq.double()[:, None] * torch.arange(rate // 4) / rate).float()
    frames = layer(sines)
    assert (10 * frames[..., -5:].mean(2).diagonal().log10()).abs().max() < 0.5
    plain = energy.energy(sines[-1:], bank.recipe(), layer.framing(rate // 4), engine)[0]
    assert error(frames[-1, :-2], plain[:-2]) < 1e-6
    assert plain[-1, -1] > 1.5 * frames[-1, -1, -1]


@pytest.mark.parametrize("chirp", [-3, -1, 2])
def test_a_chirp_s_tail_is_right_after_a_beep(chirp):
    beep = torch.nn.functional.pad(0.3 * torch.sin(torch.arange(1600) * 0.39), (37, 4000))
    frames, gradients = accuracy.compare(fb.Gammachirp(16000, chirp=chirp, trainable=True), beep, "auto", "log", True)
    assert frames.max() < 0.05
    assert gradients < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({"hop_length": 320}, (320, 400)),
        ({"hop_length": 400}, (400, 800)),
        ({"win_length": 64}, (32, 64)),
        ({"win_length": 200}, (160, 200)),
    ],
)
def test_no_click_falls_between_frames(given, sizes):
    layer = fb.Cochleagram(fb.Gammatone(16000, center_freq=5000), compression=None, **given)
    assert (layer.hop_length, layer.win_length) == sizes
    peaks = layer(torch.eye(2400)[800:1200]).amax((1, 2))
    assert peaks.min() > 10**-1.2 * peaks.max()


def test_a_hop_and_a_window_that_leave_gaps_are_named():
    with pytest.warns(UserWarning, match="leave gaps"):
        fb.Cochleagram(uneven_bank(), hop_length=160, win_length=64)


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
    assert losses.snr(masked, eager(bands[0], 16000)) > 40


def test_si_sdr_puts_silence_under_every_real_estimate():
    noise = torch.randn(16000)
    across = noise - SPEECH * (noise @ SPEECH) / (SPEECH @ SPEECH)
    estimates = torch.stack([0 * noise, across, SPEECH + noise, 1e-14 * (SPEECH + noise)]).requires_grad_()
    scores = losses.si_sdr(estimates, SPEECH.expand(4, -1))
    assert -200 < scores[0] < scores[1] < scores[2] < -10
    assert (scores[2] - scores[3]).abs() < 1e-3
    assert torch.autograd.grad(scores.sum(), estimates)[0].isfinite().all()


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
