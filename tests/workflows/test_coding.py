"""``encode`` and ``render``, on what an earlier command or another program wrote."""

import pandas as pd
import pytest
import torch
from helpers import SMALL, error, fit, refusal, summary, uneven_bank, write_noise
from hypothesis import given
from hypothesis import strategies as st

from filterbank.cli import main
from filterbank.io import load_audio
from filterbank.io.audio import resample_audio
from filterbank.io.events import read_events


def run(*words):
    assert main(list(map(str, words))) == 0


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
