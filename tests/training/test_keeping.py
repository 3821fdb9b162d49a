"""Which bank a fit keeps, what it holds out, and what it says of that."""

import json
import shutil
from unittest import mock

import pytest
import torch
from helpers import ROOT, SMALL, fit, refusal, summary, values_in, write_noise

from experiments.shared import fits
from filterbank import Gammatone, io
from filterbank.io.audio import save_audio
from filterbank.training import LabelledFolder, Metric
from filterbank.training.report import words

CHIRPS = ["--model.n_filters", 6, "--model.events_per_second", 100, "--model.steps", 2]


def chirps(folder, count):
    folder.mkdir()
    for path in sorted(ROOT.glob("data/chirps/*.flac"))[:count]:
        shutil.copy(path, folder)
    return folder


def centres(run, name):
    return json.loads((run / f"{name}.json").read_text())["center_freq"]


@pytest.mark.parametrize(
    ("flags", "replaced"),
    [([], True), (["--model.f_min", 70], False), (["--model.trainable", "[order,phase]"], False)],
    ids=["free", "laid out", "frozen"],
)
def test_a_better_control_is_kept_unless_it_would_undo_the_user_s_choice(tmp_path, no_report, flags, replaced):
    useless = ["--optimizer.lr", 1e-9, "--trainer.max_steps", 1]
    run = fit(tmp_path, "--data.path", chirps(tmp_path / "in", 5), *CHIRPS[:4], *useless, *flags)
    found = summary(run)
    assert found["val_snr_db_control"] > found["val_snr_db_trained"] + 0.1
    assert (found["kept"] == "control") == replaced == (centres(run, "bank") == centres(run, "control"))
    stored = values_in(torch.load(run / "checkpoints/best.ckpt")["state_dict"])["center_freq"].float()
    assert torch.allclose(stored, Gammatone.load(run / "bank.json").center_freq)


def test_few_files_are_cross_validated_and_the_report_opens_with_the_verdict(tmp_path, capsys):
    run = fit(tmp_path, "--data.path", chirps(tmp_path / "in", 3), *CHIRPS)
    found, page = summary(run), (run / "report.html").read_text()
    assert found["validation"] == "cross-validation"
    assert len(found["val_files_trained"]) == len(found["val_files_control"]) == 3
    assert found["val_snr_db_after"] == max(found[f"val_snr_db_{k}"] for k in ("before", "trained", "control"))
    assert "Each of the 3 files was left out" in capsys.readouterr().out
    assert page.index("was kept") < page.index("of the coded energy") < page.index("Busiest first")


def test_a_figure_from_the_one_file_that_chose_the_step_says_so(tmp_path, no_report, capsys):
    fit(tmp_path, "--data.path", chirps(tmp_path / "in", 1), *CHIRPS)
    assert "it also chose the best step" in capsys.readouterr().out


@pytest.mark.parametrize("case", ["trailing zeros", "silent files"])
def test_sound_is_held_out_where_much_is_silent(tmp_path, no_report, case):
    (folder := tmp_path / "in").mkdir()
    save_audio(folder / "b.wav", torch.cat([0.1 * torch.randn(8000), torch.zeros(4000)]), 8000)
    for name in "acd" if case == "silent files" else "":
        save_audio(folder / f"{name}.wav", torch.zeros(8000), 8000)
    assert summary(fit(tmp_path, "--data.path", folder, *SMALL, "--model.steps", 1))["val_snr_db_after"] > 0


def test_a_table_that_is_not_events_can_be_ignored(tmp_path, no_report, capsys):
    write_noise(tmp_path / "in/a.wav", 1)
    (tmp_path / "in/a.csv").write_text("latitude,longitude\n52.1,4.3\n")
    flags = ["--data.path", tmp_path / "in", *SMALL, "--model.steps", 1]
    assert "--data.events none" in refusal(capsys, "fit", "--trainer.default_root_dir", tmp_path, *flags)
    assert summary(fit(tmp_path, *flags, "--data.events", "none"))["steps"] == 1


@pytest.mark.parametrize("method", ["newton", "gradient"])
def test_a_grad_scaler_works_with_only_the_gain_trainable(tmp_path, corpus, no_report, method):
    scaler = {"class_path": "torch.amp.GradScaler", "init_args": {"device": "cpu"}}
    plugin = {"precision": "16-mixed", "device": "cpu", "scaler": scaler}
    plugins = json.dumps({"class_path": "lightning.pytorch.plugins.MixedPrecision", "init_args": plugin})
    flags = ["--model.trainable", "[gain]", "--model.method", method, "--trainer.max_steps", 2]
    assert summary(fit(tmp_path, "--data.path", corpus, *SMALL, *flags, "--trainer.plugins", plugins))["steps"] == 2


@pytest.mark.slow
def test_three_clips_of_fire_give_a_better_bank_than_the_default(real_data, no_report):
    *train, unseen = sorted(real_data.glob("sounds/fire*.ogg"))
    clip = io.load_audio(unseen)[0]
    score = fits.fit_and_score(train, [clip - clip.mean()], 16, 500)
    assert score.trained[0] > max(score.control[0] - 3, 3)


def test_a_lead_is_called_clear_only_beyond_the_spread():
    metric = Metric("SNR", "dB")
    assert "more than their spread" in words._compared([1.0, 1.1, 0.9], "it", metric)
    assert "may be luck" in words._compared([3.0, -1.0, 1.0], "it", metric)
    assert words._compared([0.0, 0.0], "it", metric) == "That is the same as it."


@pytest.mark.parametrize(("given", "seconds"), [(None, [1, 1.5, 3]), (10.0, [1, 2, 6])])
def test_a_classifier_trains_on_halves_unless_a_length_is_given(tmp_path, given, seconds):
    for index, length in enumerate((1, 2, 6)):
        write_noise(tmp_path / f"a/{index}.wav", length)
    for name in ("b/0.wav", "held/a/0.wav"):
        write_noise(tmp_path / name, 1)
    data = LabelledFolder(str(tmp_path), max_seconds=given, val_path=str(tmp_path / "held"))
    data.trainer = mock.Mock(lightning_module=mock.Mock(classes=["a", "b"]))
    items = data.items("train", Gammatone(8000, 2))
    assert [len(items[index, 0, 1.0].audio) / 8000 for index in range(3)] == seconds
