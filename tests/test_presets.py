"""Each preset beside the real thing."""

import librosa
import numpy as np
import pytest
import torch
from helpers import ROOT, assert_matches_reference, error, torchaudio
from hypothesis import given
from hypothesis import strategies as st

from experiments.shared import mel_peers
from filterbank import io, presets
from filterbank.layers.padding import extended

pytestmark = pytest.mark.filterwarnings("ignore:.*too large for input signal", "ignore:.*fall between the bins")
SPEECH = io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000] + 1e-3 * torch.sin(torch.arange(16000.0) ** 2)
KALDI = [
    {},
    {"num_mel_bins": 80, "window_type": "hamming", "snip_edges": False, "subtract_mean": True},
    {"num_mel_bins": 40, "window_type": "hanning", "htk_compat": True, "use_energy": True, "energy_floor": 0.0},
    {"sample_frequency": 8000, "frame_length": 20, "frame_shift": 30, "snip_edges": False, "use_energy": True},
    {"use_power": False, "use_log_fbank": False, "low_freq": 100, "high_freq": -400, "round_to_power_of_two": False},
    {"window_type": "blackman", "preemphasis_coefficient": 0.0, "remove_dc_offset": False},
]
LIBROSA = [
    {},
    {
        "sr": 16000,
        "n_fft": 512,
        "hop_length": None,
        "win_length": 400,
        "n_mels": 40,
        "pad_mode": "reflect",
        "htk": True,
    },
    {
        "sr": 16000,
        "n_fft": 401,
        "hop_length": 100,
        "n_mels": 20,
        "center": False,
        "norm": None,
        "fmin": 90,
        "fmax": 7e3,
    },
]


@given(st.integers(1, 30), st.integers(0, 70), st.sampled_from(["constant", "reflect", "symmetric", "edge"]))
def test_padding_is_numpy_s_at_any_length(length, margin, mode):
    x = torch.randn(2, length)
    assert (extended(x, margin, 3, mode).numpy() == np.pad(x, ((0, 0), (margin, 3)), mode)).all()


def test_whisper_has_its_peer_s_shape_and_floors_each_item_by_itself():
    layer = presets.whisper()
    for length in (201, 319, 320, 321, 479, 480, 1000):
        assert layer(SPEECH[:length]).shape == mel_peers.whisper_peer(SPEECH[:length]).shape == (80, length // 160)
    assert [layer(SPEECH[:length]).shape for length in (0, 1, 160)] == [(80, 0), (80, 0), (80, 1)]
    quiet = 1e-3 * SPEECH
    assert error(layer(torch.stack([SPEECH, quiet]))[1], layer(quiet)) < 1e-5
    assert (layer(SPEECH) - mel_peers.whisper_peer(SPEECH)).abs().mean() < 0.05


@pytest.mark.parametrize("options", KALDI)
def test_kaldi_has_its_peer_s_shape_and_level(options):
    layer, fbank = presets.kaldi(**options), torchaudio().compliance.kaldi.fbank
    for length in (400, 401, 479, 480, 559, 560, 561, 1000):
        assert layer(SPEECH[:length]).shape == fbank(SPEECH[None, :length], **options).shape
    noise = 0.3 + torch.randn(1, 40000) * torch.linspace(1, 3, 40000)
    noise = noise if options.get("remove_dc_offset", True) else noise - 0.3
    ours, theirs = layer(noise)[0], fbank(noise, **options)
    ours, theirs = (ours, theirs) if options.get("use_log_fbank", True) else (ours.log(), theirs.log())
    assert (ours - theirs).mean(0).abs().mean() < 0.15
    if options.get("use_energy"):
        column = -options.get("htk_compat", 0)
        assert error(ours[:, column], theirs[:, column]) < 1e-5


@pytest.mark.parametrize("options", LIBROSA)
def test_librosa_has_its_peer_s_shape_and_level(options):
    layer, peer = presets.librosa(**options), lambda x: librosa.feature.melspectrogram(y=x.numpy(), **options)
    for length in (401, 499, 500, 511, 512, 513, 3000) + (1, 100) * options.get("center", True):
        assert layer(SPEECH[:length]).shape == peer(SPEECH[:length]).shape
    noise = torch.randn(3, 60000)
    assert np.abs(np.log(layer(noise).mean((0, 2)).numpy() / peer(noise).mean((0, 2)))).mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", mel_peers.PRESETS)
def test_each_preset_is_near_its_peer_on_speech(clips, name):
    torchaudio()
    assert np.mean([mel_peers.preset_distance_db(name, clip) for clip in clips]) < 1.2


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: presets.whisper(8, **more),
        lambda **more: presets.kaldi(num_mel_bins=6, low_freq=500, **more),
        lambda **more: presets.librosa(8000, n_fft=128, hop_length=50, n_mels=6, **more),
    ],
)
def test_a_preset_s_gradients(make):
    def on(bank, engine):
        layer = make()
        layer.bank, layer.engine = bank, engine
        return layer

    assert not any(leaf.requires_grad for leaf in make().parameters())
    bank = make(trainable=["center_freq", "bandwidth", "order", "gain"]).bank
    assert_matches_reference(on, bank, "auto", torch.randn(2, 900), 1e-3, 1e-2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: presets.kaldi(window_type="rectangular"), "window_type"),
        (lambda: presets.kaldi(vtln_warp=1.1), "vtln_warp=1.1 can't be honoured"),
        (lambda: presets.kaldi(channel=1), "channel"),
        (lambda: presets.kaldi(num_mels=80), "num_mels"),
        (lambda: presets.kaldi(use_energy=True, raw_energy=False), "raw_energy"),
        (lambda: presets.kaldi(frame_length=0.025), "in ms"),
        (lambda: presets.kaldi()(torch.zeros(399)), "at least 400 samples"),
        (lambda: presets.librosa(window="hamming"), "hann"),
        (lambda: presets.librosa(norm=2), "norm"),
        (lambda: presets.librosa(pad_mode="linear_ramp"), "pad_mode"),
        (lambda: presets.librosa(dtype=np.float64), "dtype"),
        (lambda: presets.whisper(0), "n_mels"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
