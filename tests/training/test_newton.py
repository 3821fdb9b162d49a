"""Learning a bank by Gauss-Newton steps, and what a run says of it."""

import functools
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, SMALL, error, fit, refusal, summary, uneven_bank, write_noise
from lightning.pytorch import Trainer

from experiments.shared import fits
from filterbank import CochleagramLoss, Events, Gammatone, Synthesis, io, losses
from filterbank.algorithms import learning
from filterbank.cli import main
from filterbank.io.audio import save_audio
from filterbank.training import AudioFolder, FitBank

pytestmark = pytest.mark.usefixtures("no_report")
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


@pytest.fixture(scope="module")
def ringing(tmp_path_factory):
    """Sparse strikes of one narrow filter, far from where a bank starts. Their times are not given."""
    folder, random = tmp_path_factory.mktemp("ringing"), torch.Generator().manual_seed(0)
    hidden = Synthesis(Gammatone(8000, center_freq=2600, bandwidth=12, order=2.5, norm="energy"))
    for index in range(3):
        time = 2000 * torch.arange(4) + torch.randint(300, (4,), generator=random)
        save_audio(folder / f"{index}.wav", hidden(Events(time, 0 * time, torch.ones(4)), length=8000), 8000)
    return folder


def test_the_columns_are_the_slopes_of_a_unit_atom_about_its_centroid():
    filters = learning._filters(uneven_bank())
    n, centroid = torch.arange(1.0, 401, dtype=torch.float64), (filters.order / filters.decay)[:, None]

    def atom(moves):
        omega, decay, order = (row[:, None] * move.exp() for row, move in zip(rows, moves, strict=False))
        t = n - centroid + order / decay
        angle = omega * (n - centroid) + filters.omega[:, None] * centroid + filters.phase[:, None] + moves[3]
        taps = t ** (order - 1) * torch.exp(-decay * t) * angle.cos()
        return taps / taps.norm(dim=1, keepdim=True)

    rows = filters.omega, filters.decay, filters.order
    want = torch.func.jacfwd(atom)(torch.zeros(4, dtype=torch.float64))
    assert error(learning._columns(filters, 400)[:, :4], want.mT) < 1e-9


@pytest.mark.slow
def test_a_far_and_narrow_filter_is_found_and_the_kernel_follows(tmp_path, ringing, capsys):
    run = fit(
        tmp_path, "--data.path", ringing, "--model.n_filters", 4, "--model.f_min", 400, "--model.events_per_second", 4
    )
    bank, result = Gammatone.load(run / "bank.json"), summary(run)
    assert (result["method"], result["steps"]) == ("newton", 50)
    assert result["val_snr_db_after"] > 12 + result["val_snr_db_control"]
    best = (bank.center_freq - 2600).abs().argmin()
    assert bank.center_freq[best].item() == pytest.approx(2600, abs=2)
    assert bank.kernel_size > 3 * Gammatone(8000, 4, f_min=400).kernel_size
    assert bank.truncation().max() < 1e-6
    assert (bank.center_freq.diff() >= 0).all()
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("trainable", [["order"], ["bandwidth", "phase"], ["center_freq"]])
def test_frozen_quantities_and_a_given_kernel_stay(tmp_path, ringing, trainable):
    flags = "--model.trainable", json.dumps(trainable), "--model.kernel_size", 400, "--model.steps", 12
    run = fit(tmp_path, "--data.path", ringing / "0.wav", "--data.val_path", ringing / "1.wav", *SMALL, *flags)
    end, start = FitBank.load_from_checkpoint(run / "checkpoints/last.ckpt").bank, Gammatone(8000, 4, f_min=400)
    assert [name for name in start.quantities if not torch.equal(end.leaf(name), start.leaf(name))] == trainable
    assert end.kernel_size == 400
    assert end.truncation().max() < 1e-3


@pytest.mark.parametrize("flags", [[], ["--optimizer", "AdamW"]])
def test_gain_does_not_move_under_pursuit(tmp_path, corpus, flags):
    run = fit(tmp_path, "--data.path", corpus, *SMALL, "--model.norm", "peak", *flags, "--trainer.max_steps", 5)
    bank = FitBank.load_from_checkpoint(run / "checkpoints/last.ckpt").bank
    assert bank.gain.tolist() == [1] * 4
    assert (bank.bandwidth != Gammatone(8000, 4, f_min=400).bandwidth).all()


@pytest.mark.parametrize(
    "flags",
    [
        ["--optimizer.lr", 0.02],
        ["--lr_scheduler", "ConstantLR"],
        ["--model.learning_rates", '{"order": 0.1}'],
        ["--model.p", 1],
        ["--model.loss", "stft"],
        ["--model.samples_per_period", 8],
    ],
)
def test_auto_is_gradient_where_a_setting_needs_it(tmp_path, corpus, capsys, flags):
    flags = ["--data.path", corpus, *SMALL, *flags, "--trainer.max_steps", 1]
    assert summary(fit(tmp_path, *flags))["method"] == "gradient"
    assert "can't be used with" in refusal(
        capsys, "fit", *flags, "--model.method", "newton", "--trainer.default_root_dir", tmp_path
    )


def test_stored_runs_resume_by_their_own_method(tmp_path, capsys):
    for version, method, other in ((1, "gradient", "newton"), (2, "newton", "gradient")):
        flags = "--ckpt_path", ROOT / f"tests/stored/fit-{version}.ckpt", "--trainer.max_epochs", 2
        result = summary(fit(tmp_path, *flags))
        assert (result["method"], result["steps"]) == (method, 4)
        assert f'"{other}"' in refusal(capsys, "fit", *flags, "--model.method", other)


def test_the_kernel_follows_under_the_gradient_method_and_in_detached_views(ringing):
    task = FitBank(8000, center_freq=[2600.0], trainable=["bandwidth"], events_per_second=4)
    task.make_optimizer, task.view = functools.partial(torch.optim.Adam, lr=0.2), CochleagramLoss(task.bank)
    Trainer(max_steps=12, accelerator="cpu", limit_val_batches=0, **QUIET).fit(task, AudioFolder(ringing))
    assert task.view.cochleagram.bank.kernel_size == task.bank.kernel_size > 3 * task.start["kernel_size"]
    fresh = Gammatone(8000, center_freq=2600, norm="energy")
    fresh.load_state_dict(task.bank.state_dict())
    assert torch.equal(fresh.kernels(), task.bank.kernels())


def test_an_offset_costs_fit_nothing_and_is_reported(tmp_path, capsys):
    found = []
    for offset in (0, 0.3):
        save_audio(tmp_path / "a.wav", write_noise(tmp_path / "a.wav", 1) + offset, 8000)
        found.append(summary(fit(tmp_path, "--data.path", tmp_path / "a.wav", *SMALL, "--model.steps", 1)))
    assert found[1]["val_snr_db_before"] == pytest.approx(found[0]["val_snr_db_before"], abs=1e-3)
    assert found[1]["val_offset_share_after"] == pytest.approx(0.9, abs=0.02)
    assert f"A constant offset, {found[1]['val_offset_share_after']:.1%} of" in capsys.readouterr().out


def test_an_offset_costs_encode_nothing_that_is_heard(tmp_path, clips, capsys):
    def heard(x):
        return torch.fft.irfft(torch.fft.rfft(x) * (torch.fft.rfftfreq(len(x), 1 / 16000) > 50))

    scores = []
    for offset in (0, 0.05):
        save_audio(tmp_path / "a.wav", clips[0] + offset, 16000)
        for command, source, out in (("encode", "a.wav", "a.csv"), ("render", "a.csv", "b.wav")):
            assert main([command, str(tmp_path / source), "--out", str(tmp_path / out), "--overwrite"]) == 0
        scores.append(losses.snr(heard(io.load_audio(tmp_path / "b.wav")[0]), heard(clips[0])))
    assert scores[1] > scores[0] - 0.5
    assert "A constant offset of 0.05" in capsys.readouterr().out


def test_a_run_that_gained_nothing_says_so(tmp_path, corpus, capsys):
    result = summary(fit(tmp_path, "--data.path", corpus, *SMALL, "--model.trainable", "[gain]", "--model.steps", 2))
    said = capsys.readouterr().out
    assert "Training gained nothing" in said
    assert "--model.trainable" in said
    assert f"scores {result['val_snr_db_control']:.2f} dB" in said


def test_advice_names_the_flag_that_the_method_heeds(tmp_path, corpus, capsys):
    flags = "--data.path", corpus, *SMALL, "--model.trainable", "[gain]", "--model.steps", 2
    fit(tmp_path, "--ckpt_path", fit(tmp_path, *flags) / "checkpoints/last.ckpt", "--trainer.max_epochs", 200)
    assert capsys.readouterr().out.count("already taken its last step; raise --model.steps") == 1
    fit(tmp_path, *flags, "--model.method", "gradient", "--trainer.max_epochs", 1)
    said = capsys.readouterr()
    assert "try more --trainer.max_epochs" in said.out
    assert 'steps is for method "newton" alone' in said.err


def test_the_control_and_the_spread_are_those_of_the_held_out_files(tmp_path, corpus, capsys):
    held = shutil.copytree(corpus, tmp_path / "held")
    flags = "--data.path", corpus, "--data.val_path", held, "--data.segment_seconds", 0.1
    result = summary(fit(tmp_path, *flags, "--model.n_filters", 4, "--model.steps", 3))
    plain = Gammatone(8000, 4, f_min=result["control"]["f_min"])
    Gammatone(8000, center_freq=plain.center_freq, bandwidth=result["control"]["erbs"] * plain.bandwidth).save(
        tmp_path / "c.json"
    )
    scored = summary(fit(tmp_path, *flags, "--bank", tmp_path / "c.json", command="validate"))
    assert scored["val_snr_db"] == pytest.approx(result["val_snr_db_control"], abs=0.01)
    assert "That is over 5 files, at 1,000 events a second." in capsys.readouterr().out
    changes = [
        new["snr_db"] - result["val_files_before"][name]["snr_db"] for name, new in result["val_files_after"].items()
    ]
    want = {"files": 5, "min": min(changes), "max": max(changes), "sd": np.std(changes, ddof=1)}
    assert result["val_snr_db_change"] == pytest.approx(want)


@pytest.mark.slow
def test_the_insects_gain_and_beat_their_controls(real_data):
    runs = [fits.species(name, seed=0) for name in fits.SPECIES]
    trained, control = np.array([(run.trained.mean(), run.control.mean()) for run in runs]).T
    assert trained.mean() >= 5.5
    assert (trained > control).all()


@pytest.mark.slow
def test_the_six_clips_gain_and_the_saved_gains_are_one(real_data):
    """Rounding differs between CPUs and sends a run down another path, so this is a mean over seeds."""
    runs = [fits.six_clips(seed) for seed in (0, 1)]
    assert runs[0].bank.gain.tolist() == [1] * 32
    trained, control = np.mean([(run.trained.mean(), run.control.mean()) for run in runs], 0)
    assert trained >= 0.8 > control


@pytest.mark.slow
def test_the_demo_gains_much(tmp_path):
    command = (ROOT / "Makefile").read_text().partition("/filterbank fit ")[2].splitlines()[0]
    result = summary(fit(tmp_path, *command.replace("data/", f"{ROOT}/data/").split()))
    assert result["val_snr_db_after"] > result["val_snr_db_before"] + 8
