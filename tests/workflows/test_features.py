"""``features``."""

import os
import shutil

import numpy as np
from helpers import ROOT, refusal, write_noise

from filterbank.cli import main
from filterbank.workflows import features


def run(*words):
    assert main(list(map(str, words))) == 0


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
        real = features.write_npy
        patch.setattr(
            features,
            "write_npy",
            lambda *args: (real(*args), shutil.copytree(tmp_path / "first", tmp_path / "out")),
        )
        run(*words, tmp_path / "first")
    assert len(os.listdir(tmp_path / "out")) == 1
    assert not list((tmp_path / "out").glob("*.npy"))
    (tmp_path / "out/.0123456789ab.part.npy").touch()
    run(*words, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [".filterbank-ledger", "a.npy", "frames.json"]


def test_a_folder_of_features_that_was_begun_before_goes_on_as_it_began(tmp_path):
    out, source = shutil.copytree(ROOT / "tests/stored/features-2", tmp_path / "out"), tmp_path / "b.flac"
    shutil.copy(ROOT / "data/speech/synthetic-0.flac", source)
    run("features", source, "--n_filters", 4, "--out", out)
    assert np.allclose(np.load(out / "b.npy"), np.load(out / "synthetic-0.npy"), atol=1e-4)
