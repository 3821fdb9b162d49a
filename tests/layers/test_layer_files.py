"""Saved layers."""

import json

import pytest
import torch
from helpers import ROOT, error, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

import filterbank as fb
from filterbank import Cochleagram, Gammatone, GammatoneSpectrogram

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
