"""The stand-in for mel."""

import warnings

import pytest
import torch
from helpers import assert_matches_reference, error, results, torchaudio, uneven_bank
from torch import nn

from experiments.shared import mel_peers
from filterbank import Cochleagram, Gammatone, GammatoneSpectrogram


@pytest.mark.filterwarnings("ignore:.*mel")
@pytest.mark.parametrize("mel_scale", ["htk", "slaney"])
@pytest.mark.parametrize("n_mels", [40, 80, 128])
def test_the_spectrogram_is_within_reach_of_mel_on_speech(clips, n_mels, mel_scale):
    torchaudio()
    assert mel_peers.distance_db(clips, n_mels=n_mels, mel_scale=mel_scale) <= 1.2


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_fft": 512, "win_length": 401, "hop_length": 160, "center": False, "normalized": True},
        {"n_fft": 401, "pad": 30, "pad_mode": "constant", "f_min": 80, "f_max": 7000, "norm": "slaney"},
        {"power": 1.0, "normalized": "frame_length", "wkwargs": {"periodic": False}},
        {"sample_rate": 22050, "n_fft": 1024, "hop_length": 256, "mel_scale": "slaney", "pad_mode": "replicate"},
    ],
)
def test_the_spectrogram_has_mel_s_shape_timing_and_level(arguments):
    theirs, ours = (
        kind(n_mels=40, **arguments) for kind in (torchaudio().transforms.MelSpectrogram, GammatoneSpectrogram)
    )
    noise = torch.randn(2, 3, 30001)
    assert ours(noise).shape == theirs(noise).shape == (2, 3, 40, ours.n_frames(30001))
    assert (ours(noise).mean((0, 1, 3)) / theirs(noise).mean((0, 1, 3))).log().abs().max() < 0.2
    clicks = (torch.arange(6000) == 3000 + 16 * torch.arange(16)[:, None]).float()
    centroids = [(e * torch.arange(e.size(2))).sum((0, 2)) / e.sum((0, 2)) for e in (ours(clicks), theirs(clicks))]
    assert (centroids[0] - centroids[1]).abs().max() * ours.hop_length < 0.001 * ours.sample_rate


def test_a_model_trained_on_mel_loads_and_then_trains_its_filters():
    def model(kind, **more):
        return nn.Sequential(kind(16000, n_mels=20, **more), nn.Conv1d(20, 2, 3))

    old, new, x = (
        model(torchaudio().transforms.MelSpectrogram),
        model(GammatoneSpectrogram, trainable=True),
        torch.randn(2, 3000),
    )
    new.load_state_dict(old.state_dict())
    assert error(new(x), old(x)) < 0.25
    new(x).sum().backward()
    assert new[0].bank.raw_center_freq.grad.all()
    assert not any(p.requires_grad for p in GammatoneSpectrogram(n_mels=20).parameters())
    with pytest.raises(ValueError, match="MelSpectrogram with other bands"):
        model(GammatoneSpectrogram, f_min=200).load_state_dict(old.state_dict())


@pytest.mark.parametrize("power", [1.0, 2.0])
def test_the_spectrogram_s_gradients(power):
    def make(bank, engine):
        layer = GammatoneSpectrogram(8000, 200, n_mels=9, power=power)
        layer.bank, layer.engine = bank, engine
        return layer

    bank = GammatoneSpectrogram(8000, 200, n_mels=9, power=power, trainable=["center_freq", "order", "gain"]).bank
    assert_matches_reference(make, bank, "auto", torch.randn(2, 900), 1e-3, 1e-2)
    assert all(part.isfinite().all() for part in results(make(bank, "auto"), torch.zeros(900), [bank.raw_order]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: GammatoneSpectrogram(window_fn=torch.hamming_window), "Hann window"),
        (lambda: GammatoneSpectrogram(power=None), "power must be a number"),
        (lambda: GammatoneSpectrogram(f_max=9000), "Nyquist"),
        (lambda: GammatoneSpectrogram(win_length=500), "at most n_fft"),
        (lambda: GammatoneSpectrogram(mel_scale="bark"), "mel_scale"),
        (lambda: GammatoneSpectrogram(n_mels=9)(torch.zeros(200)), "at least 201 samples"),
        (lambda: Gammatone.tiled(8000, 4, "log"), "f_min above 0"),
        (lambda: Gammatone.tiled(8000, 4, f_max=4001), "Nyquist"),
        (lambda: Gammatone.tiled(8000, 4, "octave"), "'octave'"),
        (lambda: Cochleagram(uneven_bank(), center="no"), "center"),
        (lambda: Cochleagram(uneven_bank()).n_frames(torch.ones(1)), "as integers"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_empty_triangles_are_named_and_read_zero():
    with pytest.warns(UserWarning, match="4 of the 128 mel triangles"):
        ours = GammatoneSpectrogram()
    with warnings.catch_warnings(action="ignore"):
        theirs = torchaudio().transforms.MelSpectrogram()
    x = torch.randn(900)
    assert torch.equal(ours(x).sum(1) == 0, theirs(x).sum(1) == 0)
