"""Files as other programs leave them, and commands that are run on what an earlier one wrote."""

import json
import os
import shutil
import zipfile

import av
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from helpers import ROOT, SMALL, error, fit, python, refusal, summary, uneven_bank, write_noise
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from filterbank import presets
from filterbank.cli import main
from filterbank.export import export_layer, export_model, formats
from filterbank.io import load_audio
from filterbank.io.audio import read_segment, resample_audio
from filterbank.io.events import read_events
from filterbank.workflows import features


def run(*words):
    assert main(list(map(str, words))) == 0


def tone(hz, count, rate):
    return 0.3 * np.sin(2 * np.pi * hz / rate * np.arange(count)).astype(np.float32)


def encode(path, codec, tracks, rate, layout="mono", default=0):
    with av.open(str(path), "w") as file:
        streams = [file.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default if number == default else 0
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples), format="fltp", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return path


def pitch(audio, rate):
    return (torch.fft.rfft(audio).abs().argmax(-1) * rate / audio.size(-1)).round(decimals=-1).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "count"), [("a.wav", 4000), ("a.wav", 600_000), ("a.ogg", 40000)])
@pytest.mark.parametrize("right", [-1, -0.7, 0.5])
def test_channels_that_would_cancel_keep_their_sound(tmp_path, name, count, right):
    left = tone(440, count, 8000)
    soundfile.write(tmp_path / name, np.stack([left, right * left], 1), 8000)
    audio = load_audio(tmp_path / name)[0]
    assert min(error(sign * audio, torch.from_numpy(left) * (1 + abs(right)) / 2) for sign in (1, -1)) < 0.05
    assert torch.equal(read_segment(tmp_path / name, 8000, 1000, 500), audio[1000:1500])


def test_a_header_that_claims_a_little_too_little_is_named(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(440, 80000, 8000), 8000)
    data = path.read_bytes()
    place = data.index(b"data") + 4
    path.write_bytes(data[:place] + (2 * 76800).to_bytes(4, "little") + data[place + 4 :])
    with pytest.warns(UserWarning, match="goes on for 6,400 bytes after the 9.6 s"):
        load_audio(path)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mka", "flac")])
def test_the_default_track_is_the_one_that_is_read(tmp_path, name, codec):
    path = encode(tmp_path / name, codec, [tone(hz, 16000, 16000) for hz in (300, 1000)], 16000, default=1)
    assert pitch(*load_audio(path)) == 1000


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "libopus"), ("a.flac", "flac"), ("a.m4a", "aac")])
def test_surround_sound_has_one_order_of_channels(tmp_path, name, codec):
    pitches = [300, 400, 500, 60, 700, 800]
    path = encode(tmp_path / name, codec, [np.stack([tone(hz, 48000, 48000) for hz in pitches])], 48000, "5.1")
    assert pitch(*load_audio(path, mono=False)) == pitches


def test_an_m4a_has_the_length_that_it_states(tmp_path):
    audio = load_audio(path := encode(tmp_path / "a.m4a", "aac", [tone(440, 176400, 44100)], 44100))[0]
    assert len(audio) == 176400
    assert error(read_segment(path, 44100, 175000, 9000), audio[175000:]) < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.wav", "libmp3lame", 44100),
        ("a.mka", "libmp3lame", 44100),
        ("a.mka", "libmp3lame", 8000),
        ("a.wav", "g722", 16000),
        ("a.wav", "ac3", 48000),
    ],
)
def test_compressed_audio_in_an_unusual_container_is_read_without_a_word(tmp_path, name, codec, rate):
    audio = load_audio(path := encode(tmp_path / name, codec, [tone(1000, 3 * rate, rate)], rate))[0]
    assert 0 <= len(audio) - 3 * rate < 2500
    assert pitch(audio, rate) == 1000
    assert error(read_segment(path, rate, 2 * rate, 500), audio[2 * rate :][:500]) < 0.05


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """Two event tables of one recording: by the default bank, and by another."""
    folder = tmp_path_factory.mktemp("coded")
    write_noise(folder / "a.wav", 0.1)
    uneven_bank().save(folder / "bank.json")
    for name, flags in (("default", ()), ("own", ("--bank", folder / "bank.json"))):
        run("encode", folder / "a.wav", "--out", folder / f"{name}.csv", "--events_per_second", 200, *flags)
    return folder


@given(
    st.sampled_from(["default", "own"]), st.sampled_from(["time", "channel", "amplitude"]),
    st.sets(st.integers(0, 19), max_size=19), st.booleans(), st.booleans(), st.sampled_from([",.", ";,", "\t."]),
)  # fmt: skip
def test_an_event_table_survives_pandas(coded, name, by, dropped, index, floats, marks):
    whole = read_events(coded / f"{name}.csv")
    frame = pd.read_csv(coded / f"{name}.csv").drop(sorted(dropped)).sort_values(by)
    frame = frame.astype(dict.fromkeys(("sample_rate", "length", "channel"), float)) if floats else frame
    frame.to_csv(coded / "edited.csv", index=index, sep=marks[0], decimal=marks[1])
    edited, kept = read_events(coded / "edited.csv"), frame.index.to_numpy()
    assert edited[4:] == whole[4:] == (8000, 800, "own.csv.bank.json" if name == "own" else None, False)
    want = whole._replace(time=whole.time[kept], channel=whole.channel[kept], amplitude=whole.amplitude[kept])
    assert all(map(torch.equal, edited.at(8000), want.at(8000)))


@pytest.mark.parametrize("name", ["default", "own"])
def test_render_at_another_rate_gives_the_same_sound(coded, tmp_path, name):
    run("render", coded / f"{name}.csv", "--out", tmp_path / "a.wav")
    run("render", coded / f"{name}.csv", "--out", tmp_path / "b.wav", "--sample_rate", 16000)
    assert error(load_audio(tmp_path / "b.wav")[0], resample_audio(*load_audio(tmp_path / "a.wav"), 16000)) < 1e-5


@pytest.mark.parametrize("notes", ['"8,000","16,000"', "8.000,16.000", "8000.000,16000.000", "8e3,1.6e4"])
def test_a_table_s_notes_may_have_any_form_of_number(tmp_path, notes):
    (tmp_path / "a.csv").write_text(f"time,channel,sample_rate,length\n0.01,3,{notes}\n")
    assert read_events(tmp_path / "a.csv")[4:] == (8000, 16000, None, False)


def test_a_table_that_has_lost_its_only_row_of_notes_is_refused(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("time,channel,amplitude,sample_rate,length\n0.01,3,1,,\n")
    words = "render", tmp_path / "a.csv", "--out", tmp_path / "a.wav"
    assert "no longer says which rate and bank" in refusal(capsys, *words)
    run(*words, "--sample_rate", 8000)


def test_a_bank_is_scored_and_used_at_the_rate_that_it_was_fitted_for(tmp_path, corpus, capsys, no_report):
    bank = (
        fit(tmp_path, "--data.path", corpus, *SMALL, "--model.events_per_second", 100, "--model.steps", 2) / "bank.json"
    )
    plain, same, other = (
        summary(fit(tmp_path, "--bank", bank, "--data.path", corpus, *flags, command="test"))["test_snr_db"]
        for flags in ((), ("--model.events_per_second", 100), ("--model.events_per_second", 1000))
    )
    assert plain == same < other
    write_noise(tmp_path / "a.wav", 0.5)
    run("encode", tmp_path / "a.wav", "--bank", bank, "--out", tmp_path / "a.csv")
    assert "Wrote 50 events" in capsys.readouterr().out


def test_features_refuse_rows_that_would_differ_before_writing_any(tmp_path, capsys):
    for rate in (8000, 16000, 44100):
        write_noise(tmp_path / f"in/{rate}.wav", 0.1, rate)
    words = "features", tmp_path / "in", "--n_filters", 4, "--out"
    assert "pass --sample_rate, such as 44100" in refusal(capsys, *words, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    run(*words, tmp_path / "out", "--f_max", 3000)
    run(*words, tmp_path / "other", "--sample_rate", 8000)


def test_features_clear_away_the_drafts_of_a_killed_run(tmp_path, monkeypatch):
    write_noise(tmp_path / "in/a.wav")
    words = "features", tmp_path / "in", "--n_filters", 4, "--out"
    with monkeypatch.context() as patch:  # What is on disk in the middle of a write is what a kill would leave.
        real = features.write_features
        patch.setattr(
            features,
            "write_features",
            lambda *args: (real(*args), shutil.copytree(tmp_path / "first", tmp_path / "out")),
        )
        run(*words, tmp_path / "first")
    assert len(os.listdir(tmp_path / "out")) == 1
    assert not list((tmp_path / "out").glob("*.npy"))
    (tmp_path / "out/.0123456789ab.part.npy").touch()
    run(*words, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [".filterbank-ledger", "a.npy"]


def test_a_folder_of_features_that_was_begun_before_goes_on_as_it_began(tmp_path):
    out, source = shutil.copytree(ROOT / "tests/stored/features-2", tmp_path / "out"), tmp_path / "b.flac"
    shutil.copy(ROOT / "data/speech/synthetic-0.flac", source)
    run("features", source, "--n_filters", 4, "--out", out)
    assert np.allclose(np.load(out / "b.npy"), np.load(out / "synthetic-0.npy"), atol=1e-4)


class Cropping(nn.Module):
    def forward(self, x):
        return (x[:, :48000] if x.size(1) > 48000 else x).square().sum(1)


class Padding(nn.Module):
    def forward(self, x):
        return (nn.functional.pad(x, (0, 4000 - x.size(1))) if x.size(1) < 4000 else x).square().mean(1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.onnx", "a.pt2"])
@pytest.mark.parametrize(("model", "bound"), [(Cropping(), "at most 48,000"), (Padding(), "at least 4,000")])
def test_a_model_whose_branch_would_be_lost_is_refused(tmp_path, model, bound, name):
    with pytest.raises(ValueError, match=f"only for {bound} samples"):
        export_model(model, tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_large_weights_go_in_a_file_beside_the_model(tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(formats, "LARGEST_ONNX", 1000)
    model, x = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 50, 100)), torch.randn(1, 300)
    with pytest.warns(UserWarning, match=r"model\.onnx\.data; keep the two together"):
        export_model(model, tmp_path / "model.onnx")
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x.numpy()})
    assert error(torch.from_numpy(got), model(x)) < 1e-5


@pytest.mark.slow
def test_an_exported_kaldi_has_no_frame_where_no_window_fits(tmp_path):
    import onnxruntime

    export_layer(presets.kaldi(num_mel_bins=6), tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    counts = [session.run(None, {"input": np.ones((1, size), np.float32)})[0].shape[1] for size in (100, 399, 400, 560)]
    assert counts == [0, 0, 1, 2]


EVERY_LAYER = """
import json, sys, warnings
{before}
import torch, filterbank as fb
torch.manual_seed(0)
bank, x = fb.Gammatone(8000, 4, f_min=900), torch.randn(400)
cell, equalizer = fb.HairCell(8000), fb.Equalizer(bank, hop_length=40, delay=20)
front, bands = fb.Cochleagram(bank), fb.Analysis(bank)(x)
outs = [front(x), cell(bands), fb.Synthesis(bank)(fb.matching_pursuit(bank, x, 3), length=400), fb.Ear(8000, level=80)(x)]
outs.append(fb.CochleagramLoss(bank)(x.clone().requires_grad_(), x.flip(0)))
with torch.no_grad():
    outs += [front.step(x)[0], fb.Analysis(bank).step(x[:50])[0], equalizer.step(x, torch.ones(4, 10))[0]]
sum(out.sum() for out in outs).backward()
found = [float(out.detach().norm()) for out in (*outs, bank.raw_order.grad)]
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.parametrize("before", ["import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", "sys.modules['numba'] = None"])
def test_the_layers_run_where_numba_cannot_compile(before):
    with torch.random.fork_rng():
        exec(EVERY_LAYER.format(before=""), here := {})
    assert json.loads(python("-c", EVERY_LAYER.format(before=before))) == pytest.approx(here["found"], rel=1e-2)


SMALL_KERNEL = "import sys; sys.path.insert(0, sys.argv[1]); from filterbank.backends.cpu import trial; print(trial.passes(), trial.__file__)"


@pytest.mark.slow
def test_a_kernel_compiles_from_a_zip_and_past_a_damaged_cache(tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for path in (ROOT / "filterbank").rglob("*.py"):
            archive.write(path, path.relative_to(ROOT))
    assert python("-c", SMALL_KERNEL, tmp_path / "app.zip", cwd=tmp_path).startswith(f"True {tmp_path}")
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for pattern, kept in (("none", 0), ("*.nbi", 0), ("*.nbc", 100)):
        for path in (damaged := list((tmp_path / "cache").rglob(pattern))):
            path.write_bytes(path.read_bytes()[:kept])
        assert python("-c", SMALL_KERNEL, ROOT, env=env).startswith("True")
        assert pattern == "none" or damaged[0].stat().st_size > kept
