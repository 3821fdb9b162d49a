"""``envelopes``, and the times that it and ``features`` record."""

import json

import numpy as np
import pytest
import torch
from helpers import error, refusal, write_noise
from scipy.io import loadmat
from scipy.signal import firwin

import filterbank as fb
from filterbank.cli import main
from filterbank.io.audio import save_audio
from filterbank.workflows.envelopes import Envelopes


def run(command, source, out, *flags):
    assert main([command, str(source), "--out", str(out), *map(str, flags)]) == 0
    return json.loads((out / "frames.json").read_text())


def envelope_of(tmp_path, level, hz=3000, rate=44100):
    t = torch.arange(6 * rate, dtype=torch.float64) / rate
    save_audio(tmp_path / "a.wav", 0.3 * level(t) * torch.sin(2 * torch.pi * hz * t), rate)
    run("envelopes", tmp_path / "a.wav", tmp_path / "out", "--frame_rate", 64, "--overwrite")
    (found,) = np.load(tmp_path / "out/a.npy")
    assert len(found) == 6 * 64
    return found


def component(frames, hz):
    return (frames * np.exp(-2j * np.pi * hz * np.arange(len(frames)) / 64))[64:-64].mean()


@pytest.mark.parametrize("hz", [3000, 300])
def test_an_envelope_is_on_time(tmp_path, hz):
    found = envelope_of(tmp_path, lambda t: 1 + 0.5 * torch.cos(8 * torch.pi * t), hz)
    assert abs(np.angle(component(found, 4)) / (8 * np.pi)) < (1.5e-3 if hz == 3000 else 4e-3)


def test_a_flutter_does_not_alias(tmp_path):
    slow, quick = (envelope_of(tmp_path, lambda t, f=f: 1 + 0.5 * torch.cos(2 * torch.pi * f * t)) for f in (4, 60))
    assert abs(component(quick, 4)) < 0.01 * abs(component(slow, 4))


def test_a_low_band_of_noise_is_on_time():
    t = torch.arange(120 * 16000, dtype=torch.float64) / 16000
    x = torch.randn(len(t)) * (1 + 0.9 * torch.cos(8 * torch.pi * t)).float()
    low = torch.cat(list(Envelopes(64, 4, False).frames(iter([x]))), 1)[0].numpy()
    assert abs(np.angle(component(low, 4)) / (8 * np.pi)) < 1e-3


def test_the_low_pass_is_flat_to_three_tenths_of_the_rate_and_50_db_down_from_half(tmp_path):
    def depth(hz):
        found = envelope_of(tmp_path, lambda t: 1 + 0.05 * torch.cos(2 * torch.pi * hz * t), 4500)
        return 20 * np.log10(abs(component(found - found[64:-64].mean(), hz)))

    assert depth(19) == pytest.approx(depth(1), abs=0.1)
    assert max(depth(32.25), depth(33), depth(35)) < depth(1) - 50


def test_it_is_its_definition_however_the_audio_is_cut():
    x = torch.randn(40000) * (1.2 + torch.sin(torch.arange(40000) / 800))
    bank = fb.Gammatone(16000, 28, f_min=50, f_max=5000, norm="analytic", trainable=False)
    levels, power = fb.Analysis(bank, mode="full", analytic=True)(x).abs() ** 0.6, bank.kernels(True).abs() ** 2
    delays = (power @ torch.arange(power.size(1)).float() / power.sum(1)).round().long()
    low_pass = firwin(16 * 64 + 1, 0.395 * 250, window=("kaiser", 5.5), fs=16000)
    want = [np.convolve(row, low_pass, "same")[delay:][:40000:64] for row, delay in zip(levels, delays, strict=True)]
    each = torch.cat(list(Envelopes(250, 28, False).frames(iter([x]))), 1)
    assert error(each, torch.tensor(np.array(want)).float()) < 0.003
    whole, cut = (torch.cat(list(Envelopes(29.97, 3, True).frames(iter(x.split(n)))), 1) for n in (40000, 1777))
    assert whole.shape == (3, 75)
    assert error(cut, whole) < 1e-4
    assert error(torch.cat(list(Envelopes(250, 1, False).frames(iter([x]))), 1)[0], each.sum(0)) < 1e-5


def test_a_mat_file_has_the_same_values_and_its_rate(tmp_path, capsys):
    write_noise(tmp_path / "in/deep/a.wav", 1.0)
    (tmp_path / "in/bad.wav").write_text("no audio")
    flags = "--frame_rate", 100.5, "--bands", 4
    axes = run("envelopes", tmp_path / "in", tmp_path / "out", *flags)
    run("envelopes", tmp_path / "in", tmp_path / "out", *flags, "--format", "mat")
    found = loadmat(tmp_path / "out/deep/a.mat")
    assert np.array_equal(found["envelope"], np.load(tmp_path / "out/deep/a.npy"))
    assert found["envelope"].dtype == np.float64  # Octave would read zeros from float32.
    assert found["frame_rate"].item() == axes["frame_rate"] == 100.5
    assert found["center_freq"].ravel().tolist() == axes["center_freq"]
    run("envelopes", tmp_path / "in", tmp_path / "out", *flags)
    assert "1 already there, 1 skipped" in capsys.readouterr().out.splitlines()[-1]
    command = "envelopes", tmp_path / "in", "--out", tmp_path / "out"
    assert "other settings" in refusal(capsys, *command, *flags, "--onsets")
    assert "--bands must be at most 28" in refusal(capsys, *command, *flags, "--bands", 29)


@pytest.mark.parametrize("flags", [[], ["--frame_rate", 100], ["--frame_rate", 128, "--layer", "gammatonegram"]])
def test_features_record_when_a_click_at_59_seconds_came(tmp_path, flags):
    x = torch.zeros(60 * 22050)
    x[59 * 22050] = 1
    save_audio(tmp_path / "a.wav", x, 22050)
    axes = run("features", tmp_path / "a.wav", tmp_path / "out", "--n_filters", 3, "--compression", "none", *flags)
    top = np.load(tmp_path / "out/a.npy")[-1].astype(float)
    times = axes["first_frame_time"] + np.arange(len(top)) / axes["frame_rate"]
    assert top @ times / top.sum() == pytest.approx(59, abs=0.002)
    assert axes["frame_rate"] == pytest.approx(flags[1] if flags else 22050 / 220)
    assert axes["center_freq"][0] == pytest.approx(60)


def test_each_array_of_a_mixed_folder_keeps_its_own_times(tmp_path):
    for name, rate in (("a", 16000), ("b", 16000), ('c "x"', 22050)):
        write_noise(tmp_path / f"in/{name}.wav", rate=rate)
    flags = "--f_max", 4000, "--n_filters", 2
    axes = run("features", tmp_path / "in", tmp_path / "out", *flags)
    assert (axes["frame_rate"], axes["other_files"]['c "x".npy']["frame_rate"]) == (100, 22050 / 220)
    axes = run("features", tmp_path / "in/a.wav", tmp_path / "out", *flags, "--frame_rate", 64, "--overwrite")
    rates = [axes["other_files"].get(f"{name}.npy", axes)["frame_rate"] for name in ("a", "b", 'c "x"')]
    assert rates == [64, 100, 22050 / 220]


def test_someone_else_s_frames_json_is_not_replaced(tmp_path, capsys):
    write_noise(tmp_path / "a.wav")
    (tmp_path / "frames.json").write_text("[1, 2]")
    assert "frames.json already exists" in refusal(capsys, "features", tmp_path / "a.wav", "--out", tmp_path)
