"""Frames of ordinary and extreme inputs whose result is known."""

import math

import pytest
import torch
from helpers import ROOT, error, results, uneven_bank
from torch import nn

import filterbank as fb
from experiments.shared import errors
from filterbank import Analysis, Cochleagram, Gammatone
from filterbank.io import load_audio
from filterbank.ops import energy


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
    frames, gradients = errors.compare(fb.Gammachirp(16000, chirp=chirp, trainable=True), beep, "auto", "log", True)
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


@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize(("compression", "padding"), [("log", (0, 3000)), ("pcen", (3000, 0))])
def test_the_input_s_gradient_of_loud_speech_beside_silence(engine, compression, padding):
    x = nn.functional.pad(32768 * load_audio(ROOT / "data/speech/synthetic-0.flac")[0][4000:8000], padding)
    got, want = (
        results(Cochleagram(Gammatone(16000, 12, f_min=150), compression=compression, engine=e).to(a.dtype), a, [])[1]
        for e, a in ((engine, x), ("grouped", x.double()))
    )
    assert error(got, want) < 0.01


@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize(("centre", "width"), [(10, 300), (2, 800)])
@pytest.mark.parametrize("kind", [Analysis, lambda bank, engine: Cochleagram(bank, compression=None, engine=engine)])
def test_a_clock_so_slow_that_one_tap_is_left(engine, centre, width, kind):
    bank, x = Gammatone(16000, center_freq=centre, bandwidth=width, samples_per_period=2.5), torch.randn(900)
    want = kind(bank, engine="grouped")(x)
    assert want.abs().mean() > 0.1
    assert error(kind(bank, engine=engine)(x), want) < 1e-4
