"""The commands that do not train."""

import os

import numpy as np
import pytest
import torch
from helpers import ROOT, error, refusal, uneven_bank, write_noise

from filterbank import Cochleagram, Gammatone, losses
from filterbank.cli import main
from filterbank.io import audio, load_audio

SPEECH = ROOT / "data/speech/synthetic-0.flac"


def run(*args):
    assert main(list(map(str, args))) == 0


def test_features_stream_mirror_the_tree_and_skip_finished_work(tmp_path, monkeypatch, capsys):
    names = {"a/b/x.y.wav": "a/b/x.y.npy", "z.wav": "z.wav.npy", "z.flac": "z.flac.npy"}
    for index, name in enumerate(names):
        write_noise(tmp_path / "in" / name, 0.503, seed=index)
    (tmp_path / "in/bad.m4a").write_text("not readable")
    monkeypatch.setattr("filterbank.io.decoders.BLOCK", 999)
    command = "features", tmp_path / "in", "--out", tmp_path / "out"
    run(*command)
    said = capsys.readouterr()
    assert "Wrote 3 files" in said.out
    assert "1 skipped" in said.out
    assert "bad.m4a can't be read as M4A" in said.err
    for name, made in names.items():
        want = Cochleagram(Gammatone(8000))(load_audio(tmp_path / "in" / name)[0])
        assert error(torch.from_numpy(np.load(tmp_path / "out" / made)), want) < 1e-5
    os.remove(tmp_path / "out/z.wav.npy")
    run(*command)
    assert "Wrote 1 file " in capsys.readouterr().out
    assert "other settings" in refusal(capsys, *command, "--compression", "log")
    assert "bad.m4a" in refusal(capsys, *command, "--strict")
    uneven_bank(sample_rate=16000).save(tmp_path / "bank.json")
    run(*command, "--bank", tmp_path / "bank.json", "--overwrite")
    assert np.load(tmp_path / "out/z.wav.npy").shape == (5, 51)


def test_features_get_through_the_formats_folder(tmp_path, real_data):
    run("features", real_data / "formats", "--out", tmp_path, "--sample_rate", 16000)
    made = list(tmp_path.glob("*.npy"))
    assert len(made) == 71 - 6
    assert all(np.isfinite(np.load(path)).all() for path in made)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize("own_bank", [False, True])
def test_encode_then_render_needs_no_other_flags(tmp_path, suffix, own_bank):
    Gammatone(11025, 20, order=3).save(tmp_path / "bank.json")
    flags = ["--bank", tmp_path / "bank.json"] if own_bank else ["--sample_rate", 11025]
    run("encode", SPEECH, "--out", tmp_path / f"events{suffix}", "--snr_db", 15, *flags)
    os.remove(tmp_path / "bank.json")
    run("render", tmp_path / f"events{suffix}", "--out", tmp_path / "back.wav")
    back, rate = load_audio(tmp_path / "back.wav")
    assert rate == 11025
    assert losses.snr(back, load_audio(SPEECH, rate)[0]).item() == pytest.approx(15, abs=0.05)


def test_silence_survives_encode_and_render(tmp_path):
    audio.save_audio(tmp_path / "a.wav", torch.zeros(321), 8000)
    run("encode", tmp_path / "a.wav", "--out", tmp_path / "a.csv")
    run("render", tmp_path / "a.csv", "--out", tmp_path / "b.wav")
    assert torch.equal(load_audio(tmp_path / "b.wav")[0], torch.zeros(321))


def test_nothing_is_clipped_without_a_word(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(
        f"time,channel,amplitude\n0,9,{3 / Gammatone(16000).kernels()[9].abs().max().item()}\n"
    )
    run("render", tmp_path / "a.csv", "--out", tmp_path / "a.wav")
    assert load_audio(tmp_path / "a.wav")[0].abs().max().item() == pytest.approx(3)
    assert "peaks at 3" in capsys.readouterr().out
    assert "would clip" in refusal(capsys, "render", tmp_path / "a.csv", "--out", tmp_path / "a.flac")
    assert not (tmp_path / "a.flac").exists()


@pytest.mark.parametrize(
    ("command", "source", "out"),
    [
        ("encode", SPEECH, "a.csv"),
        ("render", ROOT / "data/events/synthetic-clicks.csv", "a.wav"),
        ("plot", SPEECH, "a.png"),
        ("plot", ROOT / "tests/stored/bank-1.json", "a.png"),
    ],
)
def test_no_command_overwrites_unasked(tmp_path, capsys, command, source, out):
    (tmp_path / out).write_text("mine")
    assert "--overwrite" in refusal(capsys, command, source, "--out", tmp_path / out)
    assert (tmp_path / out).read_text() == "mine"
    run(command, source, "--out", tmp_path / out, "--overwrite")
    assert (tmp_path / out).stat().st_size > 10000
    assert "absent.x does not exist" in refusal(capsys, command, "absent.x", "--out", tmp_path / f"b{out}")


def test_usage_mistakes(tmp_path, capsys):
    assert "--out" in refusal(capsys, "encode", SPEECH)
    assert "fitt" in refusal(capsys, "fitt")
    assert ".csv or .npz" in refusal(capsys, "encode", SPEECH, "--out", tmp_path / "a.txt")
    assert "hop_length" in refusal(capsys, "features", SPEECH.parent, "--out", tmp_path, "--hop_length", 0)
    (tmp_path / "far.csv").write_text("time,channel\n16000000,0\n")
    assert "must be in seconds" in refusal(capsys, "render", tmp_path / "far.csv", "--out", tmp_path / "a.wav")


def test_encoding_with_a_slower_bank_says_what_is_lost(tmp_path, capsys):
    write_noise(tmp_path / "a.wav", rate=16000)
    Gammatone(8000, 3, f_min=500).save(tmp_path / "bank.json")
    assert main(["encode", f"{tmp_path}/a.wav", "--bank", f"{tmp_path}/bank.json", "--out", f"{tmp_path}/a.csv"]) == 0
    assert "is at 16000 Hz, and the bank codes only what is under 4000 Hz" in capsys.readouterr().err
