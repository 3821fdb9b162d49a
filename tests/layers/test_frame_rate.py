"""Frames at exact times, whatever the sample rate."""

import copy
import itertools

import pytest
import torch
from helpers import error, results, scripted, uneven_bank
from hypothesis import given, settings
from hypothesis import strategies as st

import filterbank as fb
from filterbank.export import export_layer, export_stream

KINDS = pytest.mark.parametrize("kind", [fb.Cochleagram, fb.Gammatonegram])


def centroid(frames, low, high):
    weights = frames[..., low:high].sum(0).double()
    return float((weights * torch.arange(low, high)).sum() / weights.sum())


@KINDS
@pytest.mark.parametrize("rate", [100, 128, 29.97])
def test_clicks_ten_minutes_apart_are_the_right_number_of_frames_apart(kind, rate):
    x = torch.zeros(602 * 22050)
    x[[22050, 601 * 22050]] = 1
    layer = kind(fb.Gammatone(22050, center_freq=[3000, 6000], trainable=False), frame_rate=rate, compression=None)
    frames = layer(x)
    first, last = (centroid(frames, round(second * rate) - 12, round(second * rate) + 12) for second in (1, 601))
    assert last - first == pytest.approx(600 * rate, abs=0.2)
    assert frames.size(1) == layer.n_frames(len(x)) == pytest.approx(602 * rate, abs=1)
    assert float(layer.frame_times(1)) + last / layer.frame_rate == pytest.approx(601, abs=0.002)


@KINDS
@pytest.mark.parametrize("center", [False, True])
def test_frames_and_gradients_are_those_of_whole_hops_where_the_two_meet(kind, center):
    """Every other frame at a hop of 80.5 lies on one at a hop of 161."""
    bank, x = uneven_bank(), torch.randn(2, 161 * 12)
    options = {"win_length": 200, "center": center, "compression": None} | (
        {"align": True} if kind is fb.Cochleagram else {}
    )
    half, whole = kind(bank, frame_rate=8000 / 80.5, **options), kind(bank, hop_length=161, **options)
    leaves = [bank.raw_center_freq, bank.raw_bandwidth, bank.raw_order, bank.raw_gain]
    got, want = results(lambda a: half(a)[..., 1 - center :: 2], x, leaves), results(whole, x, leaves)
    assert torch.allclose(half.frame_times(24)[1 - center :: 2], whole.frame_times(12))
    assert error(got[0], want[0]) < (5e-3 if kind is fb.Cochleagram else 1e-5)
    assert max(map(error, got[1:], want[1:])) < (0.03 if kind is fb.Cochleagram else 1e-4)


@KINDS
@given(st.floats(20, 9000), st.integers(0, 1500), st.lists(st.integers(0, 1500), max_size=4), st.booleans())
@settings(max_examples=15)
@pytest.mark.filterwarnings("ignore:windows of")
def test_streams_and_padded_batches_give_the_whole_signal_s_frames(kind, rate, length, cuts, center):
    options = {"align": center} if kind is fb.Cochleagram else {}
    win = {"win_length": 7} if length % 3 == 0 else {}
    layer, x = (
        kind(uneven_bank(3), frame_rate=rate, center=center, compression="power", **options, **win),
        torch.randn(2, 1500),
    )
    with torch.no_grad():
        want, count, parts, state = layer(x[:, :length]), layer.n_frames(length), [], None
        audio = torch.cat([x[:, :length], torch.zeros(2, 2500)], 1)
        for low, high in itertools.pairwise([0, *sorted(cuts), audio.size(1)]):
            out, state = layer.step(audio[:, low:high], state and state.detach())
            parts.append(out)
        padded = layer(x, torch.tensor([length, 1500], dtype=torch.int32))
    assert want.size(2) == count == layer.n_frames(torch.tensor([length], dtype=torch.int32))
    assert torch.allclose(torch.cat(parts, 2)[..., :count], want, atol=2e-3, rtol=2e-3)
    assert torch.allclose(padded[0, :, :count], want[0], atol=2e-3, rtol=2e-3)
    assert not padded[0, :, count:].any()


@KINDS
def test_a_rate_that_gives_a_whole_hop_is_that_hop(kind):
    bank, x = uneven_bank(), torch.randn(999)
    assert kind(bank, frame_rate=125).arguments() == kind(bank, hop_length=64).arguments()
    assert torch.equal(kind(bank, frame_rate=125)(x), kind(bank, hop_length=64)(x))


@KINDS
def test_it_saves_copies_and_streams_with_pcen(kind, tmp_path):
    layer, x = kind(uneven_bank(), frame_rate=29.97), torch.randn(4000)
    layer.save(tmp_path / "a.json")
    for other in (fb.load(tmp_path / "a.json"), copy.deepcopy(layer), fb.detached(layer)):
        assert other.frame_rate == pytest.approx(29.97)
        assert error(other(x), layer(x)) < 1e-6
    first, state = layer.step(x[:1777])
    streamed = torch.cat([first, layer.step(x[1777:], state)[0]], 1)
    assert error(streamed, layer(x)[:, : streamed.size(1)]) < 1e-4


@KINDS
@pytest.mark.slow
def test_it_scripts_compiles_and_exports(kind, tmp_path):
    layer = kind(uneven_bank(2, f_min=900), frame_rate=128, compression="log")
    torch.compiler.reset()
    for other in (*scripted(layer), torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")):
        for x in (torch.randn(2, 900), torch.randn(3, 1301)):
            assert error(other(x), layer(x)) < 1e-3
    assert export_layer(layer, tmp_path / "a.onnx") < 1e-4
    with pytest.raises(ValueError, match="use a hop_length"):
        export_stream(layer, tmp_path / "b.onnx", chunk_length=125)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fb.GammatoneSpectrogram(n_mels=20),
        lambda: fb.GammatoneSpectrogram(n_mels=20, n_fft=512, win_length=301, pad=90, center=False),
        fb.presets.whisper,
        fb.presets.kaldi,
        lambda: fb.presets.kaldi(snip_edges=False),
        lambda: fb.presets.librosa(16000, n_fft=512, hop_length=128, n_mels=20, center=False),
        lambda: fb.Cochleagram(fb.Gammatone(16000, 8), align=True, compression=None),
    ],
)
def test_a_click_shows_at_its_time_in_every_front_end(make):
    """On average over its place within a hop, as some of these windows are short for their hops."""
    layer, places = make(), torch.arange(8000, 8640, 8)
    name, frames = type(layer).__name__, layer(torch.nn.functional.one_hot(places, 16000).float()).detach()
    frames = frames.mT.exp() if name == "KaldiFbank" else 10 ** (4 * frames) if name == "WhisperFeatures" else frames
    weights = frames[:, -4:].sum(1).double()
    late = weights @ layer.frame_times(weights.size(1)) / weights.sum(1) - places / 16000
    assert abs(late.mean()) < 0.0012


def test_bad_rates_are_named():
    bank = uneven_bank()
    for options, words in (
        ({"frame_rate": 0}, "above 0"),
        ({"frame_rate": 1e-9}, "from"),
        ({"frame_rate": 9, "hop_length": 9}, "one of them"),
    ):
        with pytest.raises(ValueError, match=words):
            fb.Cochleagram(bank, **options)
    with pytest.raises(ValueError, match="hop_length"):
        fb.invert_cochleagram(fb.Cochleagram(bank, frame_rate=128), torch.ones(5, 3))
