"""The simulated hearing loss, audiogram files, and `filterbank score`."""

import pytest
import torch
from helpers import ROOT, error, results, uneven_bank

import filterbank
from filterbank import Gammatone, HearingLoss
from filterbank.export import export_layer, export_stream


def small(audiogram=(10, 20, 30, 40, 50, 50), **settings):
    return HearingLoss(uneven_bank(), audiogram, **{"level": 80, "hop_length": 16, "delay": 60} | settings)


@pytest.mark.parametrize("loss", [20, 45, 70])
@pytest.mark.parametrize("filters", [32, 64])
def test_tones_come_out_within_2_db_of_the_law(loss, filters):
    layer = HearingLoss(Gammatone(16000, filters), [loss] * 6, level=100, hop_length=32, delay=96)
    levels, hertz = torch.tensor([loss + 5.0, 85, 100, 110])[:, None, None], torch.logspace(2.4, 3.8, 15)[:, None]
    tones = (
        2**0.5 * 10 ** ((levels - 100) / 20) * torch.sin(2 * torch.pi * hertz * torch.arange(4000.0).double() / 16000)
    )
    with torch.no_grad():
        got = 100 + 10 * layer(tones.float())[..., 2000:].square().mean(-1, keepdim=True).log10()
    assert (got - torch.where(levels < 105, 105 + (levels - 105) * 105 / (105 - loss), levels)).abs().max() < 2


def test_normal_hearing_returns_the_input_and_each_ear_has_its_own_audiogram():
    x = torch.randn(500)
    normal, impaired = small([[0] * 6, [40] * 6])(x)
    assert error(normal[60:], x[:-60]) < 1e-5
    assert error(impaired, small([40] * 6)(x)) < 1e-6 < impaired.std() < 0.3


def test_gradients_are_the_reference_s_and_finite_on_silence():
    layer, x = small(), torch.randn(2, 600) * (torch.arange(600) < 400)
    got = results(layer, x, list(layer.parameters()))
    layer.double().engine = "grouped"
    assert max(map(error, got, results(layer, x.double(), list(layer.parameters())))) < 1e-2
    assert all(each.isfinite().all() for each in results(small(), 0 * x, []))


@pytest.mark.parametrize("audiogram", [{500: 20, 3000: 50}, [[0] * 6, [40] * 6]])
@pytest.mark.parametrize(("delay", "grad"), [(60, False), (20, True)])
def test_a_stream_and_a_file_give_the_whole_signal(audiogram, delay, grad, tmp_path):
    layer, x, parts, state = small(audiogram, delay=delay), torch.randn(640), [], None
    with torch.set_grad_enabled(grad):
        for chunk in x.split(37):
            out, state = layer.step(chunk, state and state.detach())
            parts.append(out)
    assert error(torch.cat(parts, -1), layer(x)) < 1e-3
    layer.save(tmp_path / "layer.json")
    assert error(filterbank.load(tmp_path / "layer.json")(x), layer(x)) < 1e-5


@pytest.mark.slow
def test_it_exports(tmp_path):
    assert export_layer(small(), tmp_path / "whole.onnx") < 1e-4
    assert export_stream(small(), tmp_path / "stream.onnx", chunk_length=32) < 1e-3


@pytest.mark.parametrize("name", ["ear", "hearing-loss", "strided"])
def test_stored_layer_files_give_their_stored_outputs(name):
    stored = torch.load(ROOT / "tests/stored/layers-3.pt")
    assert error(filterbank.load(ROOT / f"tests/stored/{name}-3.json")(stored["input"]), stored[name]) < 1e-3
