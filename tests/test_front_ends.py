"""Tilings, centred and aligned frames, the stand-in for mel, and saved layers."""

import json
import math
import warnings

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_matches_reference, error, frame_taps, results, torchaudio, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy import signal
from torch import nn

import filterbank as fb
from experiments import drop_in
from filterbank import Cochleagram, CochleagramLoss, Gammatone, GammatoneSpectrogram
from filterbank.ops.energy import blocks
from filterbank.ops.taps import evened


def test_a_sine_at_a_centre_reads_its_square_under_the_analytic_norm():
    readings = {}
    for norm, phase in (("analytic", 0), ("analytic", 1.1), ("peak", 0)):
        bank = Gammatone(16000, norm=norm, phase=phase)
        tones = 0.3 * torch.sin(2 * torch.pi * bank.center_freq.detach()[:, None] * torch.arange(4800) / 16000)
        frames = Cochleagram(bank, compression="db", win_length=1600)(tones)
        readings[norm, phase] = frames[..., -1].diagonal() - 20 * math.log10(0.3)
    assert readings["analytic", 0][2:-3].abs().max() < 0.02
    assert readings["analytic", 0].abs().max() < 0.5
    assert (readings["analytic", 0] - readings["analytic", 1.1]).abs().max() < 1e-3
    assert readings["peak", 0].abs().max() < 0.5


@pytest.mark.parametrize(
    ("scale", "onto"),
    [
        ("erb", lambda hz: 21.4 * np.log10(1 + 0.00437 * hz)),
        ("mel", lambda hz: 2595 * np.log10(1 + hz / 700)),
        ("bark", lambda hz: 26.81 * hz / (1960 + hz) - 0.53),
        ("log", np.log2),
        ("linear", np.array),
    ],
)
def test_a_tiling_has_even_steps_and_its_neighbours_set_each_width(scale, onto):
    low = 100 * (scale == "log")
    bank = Gammatone.tiled(8000, 30, scale, f_min=low, order=torch.linspace(3, 6, 30)).double()
    points = np.array([low, *bank.center_freq.tolist(), 4000])
    assert np.diff(onto(points)) == pytest.approx(np.diff(onto(points)).mean(), rel=1e-4)
    power = torch.fft.fft(bank.kernels(analytic=True).detach(), 2**16).abs().square()
    assert (power.mean(1) * 8000 / power.amax(1)).tolist() == pytest.approx((points[2:] - points[:-2]) / 2, rel=0.01)
    assert bank.norm == "analytic"


def test_the_group_delay_is_the_slope_of_the_phase():
    for bank in (uneven_bank(), uneven_chirps()):
        for taps, hz, delay in zip(
            bank.kernels(True).tolist(), bank.center_freq.tolist(), bank.group_delay, strict=True
        ):
            samples = signal.group_delay((taps, [1]), [hz], fs=8000)[1][0]
            assert (samples + 1) / 8000 == pytest.approx(delay.item(), rel=0.01)


def definition(layer, x):
    hop, win, margin = layer.hop_length, layer.win_length, 2000
    taps = frame_taps(layer.bank).numpy()
    power = abs(signal.fftconvolve(np.pad(x.double().numpy(), margin)[None], taps, axes=1)) ** 2
    window = signal.get_window("hann", win)
    starts = np.arange(0, len(x) + 1, hop) - win // 2 if layer.center else np.arange(0, len(x), hop) + hop - win
    rows = zip(power, layer.advances or [0] * len(power), strict=True)
    return torch.tensor([[row[margin + a + s :][:win] @ window / window.sum() for s in starts] for row, a in rows])


FRAMINGS = st.tuples(st.integers(1, 130), st.integers(2, 260), st.sampled_from([(1, 0), (0, 1), (1, 1)]))


@given(FRAMINGS, st.integers(100, 700), st.integers(1, 300))
@torch.no_grad()
def test_centred_and_aligned_frames_are_their_definition_in_every_engine_and_in_streams(framing, length, chunk):
    (hop, win, (center, align)), x = framing, torch.randn(length, generator=torch.Generator().manual_seed(length))
    options = {"hop_length": hop, "win_length": win, "center": center, "align": align, "compression": None}
    bank = Gammatone(8000, 18, f_min=250)
    want = definition(Cochleagram(bank, **options), x)
    for engine in ("auto", "fft", "grouped"):
        layer = Cochleagram(bank, **options, engine=engine)
        assert error(layer(x), want) < 1e-4
        assert layer.n_frames(length) == want.size(1)
        if engine != "grouped":
            state, parts, seen = None, [], 0
            for piece in nn.functional.pad(x, (0, 400)).split(chunk if engine == "auto" else 310):
                frames, state = layer.step(piece, state)
                parts.append(frames)
                first_end, seen = (win - win // 2 if center else hop) + max(layer.advances or [0]), seen + len(piece)
                assert sum(part.size(1) for part in parts) == len(range(first_end, seen + 1, hop))
            assert error(torch.cat(parts, 1)[:, : want.size(1)], want) < 1e-4
    assert error(blocks.energy(x[None], evened(bank.recipe(), "auto"), layer.framing(length))[0], want) < 1e-4


def test_an_aligned_click_is_upright_and_stays_so_in_the_state_dict():
    layer, x = Cochleagram(Gammatone(16000), hop_length=4, compression=None, center=True, align=True), torch.zeros(4000)
    x[1200] = 1
    frames = layer(x).detach()
    assert (4 * frames.argmax(1) - 1200).abs().max() <= 32
    assert (4 * Cochleagram(layer.bank, hop_length=4, center=True, compression=None)(x).argmax(1) - 1200).max() > 240
    other = Cochleagram(Gammatone(16000, order=2), hop_length=4, compression=None, center=True, align=True)
    view = fb.detached(other)
    other.load_state_dict(layer.state_dict())
    assert error(view(x), frames) < 1e-4


@pytest.mark.parametrize("center", [False, True])
def test_lengths_give_each_item_its_own_frames(center):
    layer, x = Cochleagram(uneven_bank(), center=center, align=True, compression="db"), torch.randn(3, 900)
    lengths = torch.tensor([900, 480, 0])
    assert layer.n_frames(lengths).tolist() == ([12, 7, 1] if center else [12, 6, 0])
    for frames, row, length in zip(layer(x, lengths), x, lengths.tolist(), strict=True):
        torch.testing.assert_close(frames[:, : layer.n_frames(length)], layer(row[:length]), atol=1e-3, rtol=0)
        assert (frames[:, layer.n_frames(length) :] + 100).abs().le(1e-4).all()
    assert error(layer(x), 10 * torch.log10(layer.uncompressed()(x) + 1e-10)) < 1e-6


def test_padding_counts_for_nothing_in_the_loss():
    loss, (estimate, target) = CochleagramLoss(uneven_bank(), compression="log"), torch.randn(2, 2, 800)
    want = (10 * loss(estimate[0], target[0]) + 4 * loss(estimate[1, :301], target[1, :301])) / 14
    estimate[1, 301:] = torch.nan
    got = loss(estimate.requires_grad_(), target, torch.tensor([800, 301]))
    assert error(got, want) < 1e-5
    grad = torch.autograd.grad(got, estimate)[0]
    assert grad[1, :301].any()
    assert not grad[1, 301:].any()


def test_centred_and_aligned_decibels_can_be_inverted():
    layer = Cochleagram(Gammatone(8000, 16), compression="db", center=True, align=True)
    want = layer(fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac", 8000)[0][:2400]).detach()
    got = layer(fb.invert_cochleagram(layer, want, steps=40, progress=False))
    assert (got - want)[want > want.max() - 50].abs().mean() < 1


@pytest.mark.filterwarnings("ignore:.*mel")
@pytest.mark.parametrize("mel_scale", ["htk", "slaney"])
@pytest.mark.parametrize("n_mels", [40, 80, 128])
def test_the_spectrogram_is_within_reach_of_mel_on_speech(clips, n_mels, mel_scale):
    torchaudio()
    assert drop_in.distance_db(clips, n_mels=n_mels, mel_scale=mel_scale) <= 1.2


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


AUDIO, BANDS = (2, 640), (2, 5, 640)
SAVED = {
    "cochleagram": (lambda: Cochleagram(uneven_bank(), hop_length=50, center=True, align=True), [AUDIO]),
    "chirped": (lambda: Cochleagram(uneven_chirps(), compression="db", engine="fft"), [AUDIO]),
    "spectrogram": (lambda: GammatoneSpectrogram(8000, 128, n_mels=7, power=1.0, trainable=True), [AUDIO]),
    "analysis": (lambda: fb.Analysis(uneven_bank(), mode="full", analytic=True), [AUDIO]),
    "synthesis": (lambda: fb.Synthesis(uneven_bank()), [BANDS]),
    "inverse": (lambda: fb.InverseAnalysis(Gammatone.tiled(8000, 5, "linear")), [BANDS]),
    "equalizer": (lambda: fb.Equalizer(uneven_bank(), hop_length=32, delay=50), [AUDIO, (2, 5, 20)]),
    "pcen": (lambda: fb.PCEN(5, eps=1e-6), [BANDS]),
    "hair cell": (lambda: fb.HairCell(8000, 300, order=3, stride=2), [BANDS]),
    "cepstrum": (lambda: fb.Cepstrum(5, 3), [BANDS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_layer_loads_to_the_same_output(tmp_path, name):
    make, shapes = SAVED[name]
    layer, inputs = make(), [torch.rand(shape) for shape in shapes]
    for leaf in layer.parameters():
        leaf.data += 0.1 * torch.randn_like(leaf)
    layer.save(tmp_path / "a.json")
    loaded = fb.load(tmp_path / "a.json")
    assert type(loaded) is type(layer)
    assert torch.equal(loaded(*inputs), layer(*inputs))
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in layer.parameters()]


@given(st.data())
@examples(max_examples=100)
def test_a_layer_file_that_lost_or_garbled_a_value_is_refused_by_name(tmp_path_factory, data):
    fields = json.loads((ROOT / "tests/stored/layer-1.json").read_text())
    owner = data.draw(st.sampled_from([fields, fields["arguments"], fields["state"]]))
    key = data.draw(st.sampled_from(list(owner)))
    owner[key] = data.draw(st.sampled_from([..., "x", [], [-1] * 6, {}, -1]))
    if owner[key] is ...:
        del owner[key]
    (path := tmp_path_factory.getbasetemp() / "garbled.json").write_text(json.dumps(fields))
    with pytest.raises(ValueError, match=r"garbled\.json"):
        fb.load(path)


def test_stored_layers_and_chirps_open_and_give_their_stored_frames():
    import released

    want = json.loads((ROOT / "tests/stored/frames.json").read_text())
    for name, frames in want.items():
        found = fb.load(ROOT / "tests/stored" / name)
        layer = Cochleagram(found) if isinstance(found, Gammatone) else found
        assert error(layer(released.sweep()), torch.tensor(frames)) < 1e-3
    assert len(want) == 5
    assert [leaf.requires_grad for leaf in fb.load(ROOT / "tests/stored/layer-2.json").pcen.parameters()] == [
        1,
        0,
        1,
        1,
    ]
    with pytest.raises(ValueError, match="holds a whole layer"):
        Gammatone.load(ROOT / "tests/stored/layer-1.json")
