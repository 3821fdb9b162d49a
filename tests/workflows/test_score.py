"""``filterbank score``."""

import csv
import json

import pytest
import soundfile
import torch
from helpers import ROOT, refusal

import filterbank
from filterbank import metrics
from filterbank.cli import main
from filterbank.io.audio import resample_audio
from filterbank.workflows import score

CLEAN = filterbank.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:24000]


def test_score_names_and_counts_what_it_can_t_score_and_scores_the_rest(tmp_path, capsys):
    clean = filterbank.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]
    noisy = torch.stack([clean + 0.003 * torch.randn(16000), clean + 0.03 * torch.randn(16000)])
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


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def scored(folder, estimate, target, *flags, rates=(16000, 16000)):
    for name, audio, rate in zip("ab", (estimate, target), rates, strict=True):
        soundfile.write(folder / f"{name}.wav", audio.numpy().T, rate, "FLOAT")
    words = "score", folder / "a.wav", folder / "b.wav", "--level", 85, "--metrics", "hasqi", "--overwrite"
    assert main(list(map(str, [*words, "--out", folder / "out.csv", *flags]))) == 0
    return {key: float(value) for key, value in table(folder / "out.csv")[0].items() if "hasqi" in key}


def test_what_is_missing_is_lost_and_lateness_is_not(tmp_path):
    whole = scored(tmp_path, CLEAN, CLEAN)["hasqi"]
    assert scored(tmp_path, CLEAN[:12000], CLEAN)["hasqi"] < 0.5 * whole
    assert scored(tmp_path, torch.cat([torch.zeros(4000), CLEAN]), CLEAN)["hasqi"] == pytest.approx(whole, abs=0.03)


def test_hiss_above_the_target_s_band_is_heard(tmp_path):
    narrow = resample_audio(CLEAN, 16000, 8000)
    hiss = torch.fft.irfft(torch.fft.rfft(torch.randn(24000)) * (torch.fft.rfftfreq(24000, 1 / 16000) > 4600))
    found = [
        scored(tmp_path, resample_audio(narrow, 8000, 16000) + gain * hiss, narrow, rates=(16000, 8000))
        for gain in (0, 0.3)
    ]
    assert found[1]["hasqi"] < found[0]["hasqi"] - 0.2


def test_the_mean_of_the_ears_targets_that_are_equalised_and_one_ear_alone(tmp_path):
    stereo, hearing = torch.stack([CLEAN, CLEAN + 0.03 * torch.randn(24000)]), tmp_path / "ears.csv"
    hearing.write_text("Hz,dB HL\n1000,40\n")
    found = scored(tmp_path, stereo, CLEAN, "--audiogram", hearing, "--no_equalize")
    want = metrics.hasqi(stereo, CLEAN.expand(2, -1), 16000, [40] * 6, level=85, equalize=False)
    assert [found["hasqi"], found["hasqi_mean"]] == pytest.approx([float(want.max()), float(want.mean())], abs=1e-4)
    hearing.write_text("Hz,Right\n1000,40\n")
    found = scored(tmp_path, stereo, CLEAN, "--audiogram", hearing, "--no_equalize")
    assert found == pytest.approx(dict.fromkeys(("hasqi", "hasqi_right"), float(want[1])), abs=1e-4)


@pytest.mark.parametrize("earlier", [False, True])
def test_an_interruption_loses_nothing_and_the_next_run_carries_on(tmp_path, monkeypatch, earlier):
    (tmp_path / "in").mkdir()
    for number in range(4):
        soundfile.write(tmp_path / f"in/{number}.wav", CLEAN[:8000].numpy(), 16000)
    out, real, calls, stop = tmp_path / "out.csv", score._scores, [], {3}
    words = list(
        map(str, ["score", tmp_path / "in", tmp_path / "in", "--level", 85, "--metrics", "hasqi", "--out", out])
    )
    if earlier:
        out.write_text("an earlier table")
        words.append("--overwrite")

    def interrupted(*args):
        calls.append(args[0])
        if len(calls) in stop:  # A kill now would leave just what is on disk.
            assert (tmp_path / ".out.csv.progress").read_text().count("hasqi") == 2
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(score, "_scores", interrupted)
    assert main(words) == 130
    assert out.read_text() == "an earlier table" if earlier else len(table(out)) == 2
    soundfile.write(tmp_path / "in/0.wav", CLEAN[:9000].numpy(), 16000)
    assert main(words) == 0
    assert [name[-5] for name in calls] == list("012023")
    assert [row["file"] for row in table(out) if row["hasqi"]] == [f"{number}.wav" for number in range(4)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.csv"]
