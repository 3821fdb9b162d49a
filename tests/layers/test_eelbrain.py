"""The preset and the edge detector, beside Eelbrain's own."""

import copy

import numpy as np
import pytest
import torch
from helpers import error, results, scripted

import filterbank as fb
from experiments.shared import eelbrain_peer
from filterbank.export import export_layer, export_stream


@pytest.fixture(scope="module")
def eelbrain():
    return pytest.importorskip("eelbrain")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"location": "left", "integration_window": 0.01}, {"integration_cycles": 10, "tstep": 1 / 128}]
)
def test_the_preset_is_near_the_real_thing(eelbrain, clips, options):
    x = fb.io.audio.resample_audio(clips[0], 16000, 44100)
    layer, want = fb.presets.eelbrain(44100, **options), eelbrain_peer.gammatone_bank(x.numpy(), 44100, **options)
    found = eelbrain_peer.agreement(layer(x).numpy(), want.x)
    assert found.median_band > 0.995
    assert found.summed > 0.999
    assert found.decibels < 0.8
    assert np.allclose(layer.bank.center_freq, want.frequency.values, rtol=1e-5)
    assert np.allclose(layer.frame_times(want.x.shape[1]), want.time.times)


def test_it_has_eelbrain_s_number_of_frames(eelbrain):
    layer, lengths = fb.presets.eelbrain(48000, n=2), list(range(480, 9600, 480))
    want = [eelbrain_peer.gammatone_bank(np.ones(n), 48000, n=2).x.shape[1] for n in lengths]
    assert [layer(torch.ones(n)).size(1) for n in lengths] == layer.n_frames(torch.tensor(lengths)).tolist() == want


@pytest.mark.parametrize(("c", "offset", "shift"), [(0, False, 0), (30, False, 0), (0.5, True, -1)])
def test_onsets_are_eelbrain_s(eelbrain, c, offset, shift):
    levels = torch.randn(3, 300).cumsum(1).abs() + shift
    axes = eelbrain.Scalar("frequency", [1, 2, 3]), eelbrain.UTS(0, 0.001, 300)
    want = torch.from_numpy(eelbrain.edge_detector(eelbrain.NDVar(levels.double().numpy(), axes), c, offset).x)
    assert (fb.Onsets(c, offset=offset)(levels) - want).abs().max() < 1e-4 * want.max()


@pytest.mark.parametrize("rate", [125, 250, 4000])
def test_onsets_of_a_slow_swell_hardly_depend_on_the_frame_rate(rate):
    def onsets(own):
        edges = fb.Onsets(frame_rate=own)(1 - torch.cos(torch.arange(own) / own * 8 * torch.pi))
        return edges[:: own // 125]

    assert error(onsets(rate), onsets(1000)) < 0.1


def test_onsets_stream_save_and_export(tmp_path):
    layer, x = fb.Onsets(2, frame_rate=500), torch.rand(2, 3, 90)
    first, state = layer.step(x[..., :7])
    assert error(torch.cat([first, layer.step(x[..., 7:], state)[0]], 2), layer(x)) < 1e-4
    layer.save(tmp_path / "a.json")
    assert torch.equal(fb.load(tmp_path / "a.json")(x), layer(x))
    assert layer(x[..., :0]).shape == (2, 3, 0)
    assert export_layer(layer, tmp_path / "a.pt2") < 1e-4
    assert export_stream(layer, tmp_path / "b.pt2", chunk_length=50) < 1e-3


def small(**options):
    return fb.presets.eelbrain(8000, 300, 3500, 34, tstep=0.0013, trainable=True, **options)


@pytest.mark.parametrize("options", [{}, {"location": "left", "integration_cycles": 12}])
def test_its_gradients_are_the_reference_s_and_finite_on_silence(options):
    layer, x = small(**options), torch.randn(2, 700)
    exact = copy.deepcopy(layer).double()
    exact.engine = "grouped"
    got, want = (results(f, x.to(f.bank.dtype), [f.bank.raw_center_freq, f.bank.raw_order]) for f in (layer, exact))
    assert error(got[0], want[0]) < 1e-3
    assert max(map(error, got, want)) < 0.02
    assert all(part.isfinite().all() for part in results(layer, 0 * x, list(layer.parameters())))
    count = layer.n_frames(333)
    assert error(layer(x, torch.tensor([333, 700]))[0, :, :count], layer(x[0, :333])) < 1e-4


@pytest.mark.slow
def test_it_scripts_compiles_and_exports(tmp_path):
    layer = fb.presets.eelbrain(8000, 900, 3500, 3, integration_cycles=9)
    torch.compiler.reset()
    for other in (*scripted(layer), torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")):
        for x in (torch.randn(2, 900), torch.randn(3, 1301)):
            assert error(other(x), layer(x)) < 1e-3
    assert export_layer(layer, tmp_path / "a.onnx") < 1e-4


def test_a_range_past_nyquist_is_refused():
    with pytest.raises(ValueError, match="f_max must be at most half"):
        fb.presets.eelbrain(16000)
