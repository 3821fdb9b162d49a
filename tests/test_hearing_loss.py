"""The simulated hearing loss, audiogram files, and `filterbank score`."""

import csv
import json

import pytest
import soundfile
import torch
from helpers import ROOT, error, refusal, results, uneven_bank

import filterbank
from filterbank import Gammatone, HearingLoss, metrics
from filterbank.cli import main
from filterbank.export import export_layer, export_stream
from filterbank.io.audiograms import load_audiogram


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


LEFT, RIGHT = {250: 10, 1000: 25, 1500: 40}, {250: -5, 1000: 110, 1500: 120}


@pytest.mark.parametrize(
    "text",
    [
        "frequency,left,right\n250,10,-5\n1000,25,110\n1500,40,120\n",
        "Pure tones\n\nFreq (Hz);R (dB HL);L (dB HL)\n250 Hz;-5;10,0\n1.000;110;25\n1,5k;120 dB;40\n8k;-;\n",
        "Right,Left,Hz\n-5,10,250\n110,25,1000\n120,40,1500\n",
        "kHz\tLeft ear\tRight ear\n0.25\t10\t-5\n1\t25\t110\n1.5\t40\t120\n",
        "Ear,250,500,1k,1.5 kHz\nRight,-5,,110,120\nLeft,10,DNT,25,40\n",
        'Frequency (Hz),250 Hz,"1,000 Hz",1500Hz,\nL,10,25,40,\nR,-5,110,120,\n',
    ],
)
def test_audiograms_are_read_as_clinics_write_them(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert load_audiogram(tmp_path / "a.csv") == {"left": LEFT, "right": RIGHT}


@pytest.mark.parametrize("text", ["Hz,dB HL\n250,10\n1k,25\n1500,40\n", "250 1k 1.5k\n10 25 40\n"])
def test_one_set_of_values_is_for_both_ears(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert load_audiogram(tmp_path / "a.csv") == {"both": LEFT}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequency,left,right\n250,NR,10\n", "line 2: left is 'NR'"),
        ("frequency,left,right\n250,5,10\n0.25k,5,10\n", "line 3: the frequency '0.25k' is there twice"),
        ("frequency,left,right\nlow,5,10\n", "not one such as 1000"),
        ("frequency,colour\n250,5\n", "named dB HL"),
        ("frequency,level\n250,500\n", "from -30 to 140"),
        ("ear,250,500,1000\nleft,1,2,3\nleft,1,2,3\n", "line 3: the row is a second one"),
        ("ear,25O,500,1k,2k\nleft,1,2,3,4\n", "'1' is under a heading that is not a frequency"),
        ("ear,250,500,1000\nbone,1,2,3\n", "must start with left"),
        ('{"L1": {}}', "needs --listener; its names include L1"),
    ],
)
def test_a_wrong_audiogram_is_named(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        load_audiogram(tmp_path / "a.csv")


def test_score_names_and_counts_what_it_can_t_score_and_scores_the_rest(tmp_path, capsys):
    clean = filterbank.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:8000]
    noisy = torch.stack([clean + 0.003 * torch.randn(8000), clean + 0.03 * torch.randn(8000)])
    files = {
        "sub/mono": (noisy[0], clean),
        "=stereo": (noisy.T, clean),
        "silent": (clean, 0 * clean),
        "bad": (clean,) * 2,
    }
    for name, both in files.items():
        for folder, suffix, audio in zip(("made", "clean"), (".wav", ".aiff"), both, strict=True):
            (path := tmp_path / folder / (name + suffix)).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, audio.numpy(), 16000, "FLOAT")
    (tmp_path / "made/bad.wav").write_text("not audio")
    soundfile.write(tmp_path / "clean/alone.wav", clean.numpy(), 16000)
    person = {"audiogram_cfs": [250, 4000], "audiogram_levels_l": [10, 30], "audiogram_levels_r": [20, 50]}
    (tmp_path / "listeners.json").write_text(json.dumps({"L1": person}))
    command = ["score", tmp_path / "made", tmp_path / "clean", "--level", 90, "--metrics", "haspi", "HASQI"]
    command += ["--audiogram", tmp_path / "listeners.json", "--listener", "L1", "--out", tmp_path / "scores.csv"]
    assert main(list(map(str, command))) == 0

    said, rows = (
        capsys.readouterr(),
        {row["file"]: row for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())},
    )
    assert {name for name, row in rows.items() if row["problem"]} == {"alone.wav", "bad.wav", "silent.wav"}
    assert all(name in said.err for name in ("alone.wav", "bad.wav", "silent.aiff"))
    assert "3 of the 5 could not be scored" in said.out
    want = [
        metrics.hasqi(x, clean, 16000, {250: low, 4000: high}, level=90)
        for x, low, high in zip(noisy, (10, 20), (30, 50), strict=True)
    ]
    got = [float(rows["'=stereo.wav"][key]) for key in ("hasqi_left", "hasqi_right", "hasqi")]
    assert got == pytest.approx([*map(float, want), float(max(want))], abs=1e-5)
    mean = (got[2] + float(rows["sub/mono.wav"]["hasqi"])) / 2
    assert float(said.out.split("HASQI: ")[1][:6]) == pytest.approx(mean, abs=1e-4)
    assert "--overwrite" in refusal(capsys, *command)
    assert "two files or two folders" in refusal(
        capsys, "score", tmp_path / "made", tmp_path / "clean/alone.wav", "--level", 65
    )
    assert "level=" in refusal(
        capsys, "score", tmp_path / "made/silent.wav", tmp_path / "clean/silent.aiff", "--level", 65
    )


@pytest.mark.parametrize(("subtype", "warned"), [("PCM_16", True), ("FLOAT", False)])
def test_score_warns_of_an_estimate_that_was_clipped_as_it_was_saved(tmp_path, capsys, subtype, warned):
    source = ROOT / "data/speech/synthetic-0.flac"
    soundfile.write(tmp_path / "loud.wav", 8 * filterbank.io.load_audio(source)[0].numpy(), 16000, subtype)
    assert main(["score", str(tmp_path / "loud.wav"), str(source), "--level", "85", "--metrics", "hasqi"]) == 0
    assert ("save it as floats" in capsys.readouterr().err) == warned
