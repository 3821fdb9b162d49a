"""The training commands, run in this process."""

import csv
import json
import shutil

import pytest
import torch
import yaml
from helpers import ROOT, SMALL, error, fit, refusal, summary, write_noise
from lightning.pytorch import Trainer

from filterbank import Events, Gammatone, Synthesis, io
from filterbank.cli import main
from filterbank.io.audio import save_audio
from filterbank.training import AudioFolder, FitBank

pytestmark = pytest.mark.usefixtures("no_report")


def weights(run, name="last"):
    return torch.load(run / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def struck(folder, hidden, count=60, length=8000):
    events = Events(torch.randint(length, (count,)), torch.randint(hidden.n_filters, (count,)), torch.ones(count))
    save_audio(folder / "take.wav", Synthesis(hidden)(events, length=length), hidden.sample_rate)
    io.save_events(folder / "take.csv", events, hidden.sample_rate)
    return folder


def test_a_run_leaves_its_results_and_says_so(tmp_path, capsys):
    run = fit(tmp_path, "--data.path", ROOT / "data/speech", "--trainer.max_steps", 5, "--data.segment_seconds", 0.5)
    result, printed = summary(run), capsys.readouterr().out
    assert result["val_snr_db_after"] > result["val_snr_db_before"] > 10
    assert f"{result['val_snr_db_before']:.2f} dB before, {result['val_snr_db_after']:.2f} dB after" in printed
    assert str(run) in printed
    assert [row["step"] for row in csv.DictReader((run / "metrics.csv").read_text().splitlines())] == ["0", "5"]
    assert list((run / "tensorboard").glob("events.*"))
    task = FitBank.load_from_checkpoint(run / "checkpoints/best.ckpt", weights_only=True)
    assert error(task.bank.double().kernels(), Gammatone.load(run / "bank.json").double().kernels()) < 1e-10
    again = fit(tmp_path, "--config", run / "config.yaml")
    assert again != run
    assert summary(again) == result
    scored = fit(
        tmp_path,
        "--bank",
        run / "bank.json",
        "--data.path",
        ROOT / "data/speech",
        "--data.segment_seconds",
        0.5,
        command="validate",
    )
    assert summary(scored)["val_snr_db"] == pytest.approx(result["val_snr_db_after"], abs=1e-3)


@pytest.mark.parametrize(("name", "epochs"), [("recovery", 10), ("original", 16)])
@pytest.mark.slow
def test_the_configs_recover_hidden_gains_and_orders(tmp_path, name, epochs):
    """One epoch by the config's own engine, and the rest by the quickest, which test_parity.py shows to be equal."""
    config = ROOT / "experiments/configs" / f"{name}.yaml"
    last = fit(tmp_path, "--config", config, "--trainer.max_epochs", 1) / "checkpoints/last.ckpt"
    run = fit(tmp_path, "--ckpt_path", last, "--trainer.max_epochs", epochs, "--model.engine", "auto")
    bank, hidden = Gammatone.load(run / "bank.json"), yaml.safe_load(config.read_text())["data"]["init_args"]["hidden"]
    assert bank.gain.tolist() == pytest.approx(hidden["gain"], rel=0.01)
    assert bank.order.tolist() == pytest.approx(hidden["order"], abs=0.05)


@pytest.mark.parametrize("method", ["newton", "gradient"])
def test_a_centre_moves_and_the_run_stops_early(tmp_path, method):
    data = struck(tmp_path, Gammatone(8000, center_freq=1100, norm="energy", bandwidth=135))
    run = fit(
        tmp_path,
        "--data.path",
        data,
        "--model.center_freq",
        [1000],
        "--model.bandwidth",
        135,
        "--model.trainable",
        "[center_freq]",
        "--run.patience",
        3,
        "--model.method",
        method,
    )
    assert Gammatone.load(run / "bank.json").center_freq.item() == pytest.approx(1100, rel=0.01)
    assert summary(run)["stopped_early"]
    assert summary(run)["best_step"] < summary(run)["steps"]


def test_a_tail_pushed_past_the_kernel_is_reported(tmp_path, capsys):
    data = struck(tmp_path, Gammatone(8000, center_freq=500, norm="energy", bandwidth=40))
    flags = "--model.center_freq", [500], "--model.kernel_size", 200, "--optimizer.lr", 0.1, "--trainer.max_epochs", 2
    fit(tmp_path, "--data.path", data, *flags)
    assert capsys.readouterr().err.count("pushed the tail of filter 0 past the kernel's 200 taps") == 1


@pytest.mark.parametrize("loss", ["p_norm", "si_sdr", "stft", "cochleagram"])
def test_each_loss_trains_on_awkward_files(tmp_path, corpus, loss):
    data = shutil.copytree(corpus, tmp_path / "data")
    save_audio(data / "silent.wav", torch.zeros(900), 8000)
    save_audio(data / "one sample.wav", torch.ones(1), 8000)
    write_noise(data / "integer scale.wav", scale=9000)
    (data / "take 1.csv").write_text("time,channel\n0.01,2\n")
    run = fit(
        tmp_path,
        "--data.path",
        data,
        "--data.val_path",
        corpus,
        *SMALL,
        "--model.loss",
        loss,
        "--trainer.max_epochs",
        1,
    )
    assert all(value.isfinite().all() for value in weights(run).values())
    assert weights(run)["bank.raw_order"].all()


def test_segments_carry_their_events_and_validation_is_held_out(tmp_path):
    bank = Gammatone(8000, 3, f_min=200)
    data = AudioFolder(struck(tmp_path, bank), segment_seconds=0.1)
    train, val = data.items("train", bank), data.items("val", bank)
    assert (train.spans.tolist(), val.spans.tolist()) == ([[0, 6800]], [[6800, 8000]])
    for item in (train[3, 7, 1.0], val[1, 0, 1.0]):
        torch.testing.assert_close(Synthesis(bank)(item.events, length=len(item.audio)), item.audio)
    data = AudioFolder(ROOT / "data/speech")
    assert sorted(data.split("train") + data.split("val")) == data.split("test")


def test_settings_outlast_the_checkpoint_and_flags_are_never_overridden(tmp_path, corpus, capsys):
    flags = "--model.sample_rate", 11025, "--model.n_filters", 2, "--model.f_min", 100, "--model.f_max", 4000
    run = fit(
        tmp_path,
        "--data.path",
        corpus,
        *flags,
        "--model.trainable",
        "[order]",
        "--optimizer.lr",
        "1e-3",
        "--trainer.max_steps",
        1,
    )
    assert Gammatone.load(run / "bank.json").center_freq.tolist() == pytest.approx([100, 4000])
    last = run / "checkpoints/last.ckpt"
    assert torch.load(last, weights_only=True)["optimizer_states"][0]["param_groups"][0]["lr"] == 0.001
    plain = summary(fit(tmp_path, "--ckpt_path", last, command="test"))
    assert plain["sample_rate"] == 11025
    assert (
        summary(fit(tmp_path, "--ckpt_path", last, "--model.events_per_second", 10, command="test"))["test_snr_db"]
        < plain["test_snr_db"]
    )
    for flag, value in (
        ("--model.sample_rate", 16000),
        ("--model.order", 3),
        ("--optimizer.lr", 0.5),
        ("--lr_scheduler", "ConstantLR"),
    ):
        assert f"{flag} is" in refusal(capsys, "fit", "--ckpt_path", last, flag, value)
    made = fit(tmp_path, "--ckpt_path", last, command="predict") / "predictions"
    assert [io.load_audio(path)[1] for path in made.iterdir()] == [11025] * 5


def test_schedules_rates_and_weight_decay(tmp_path, corpus):
    schedule = {
        "class_path": "filterbank.training.FreezeSchedule",
        "init_args": {"unfreeze": {"phase": 1}, "freeze": {"order": 1}},
    }
    flags = (
        "--trainer.callbacks",
        json.dumps([schedule]),
        "--model.learning_rates",
        '{"bandwidth": 1e-7}',
        "--optimizer.weight_decay",
        0.1,
    )
    first = fit(tmp_path, "--data.path", corpus, *SMALL, *flags, "--trainer.max_epochs", 1)
    second = fit(tmp_path, "--ckpt_path", first / "checkpoints/last.ckpt", "--trainer.max_epochs", 2)
    states = [weights(first), weights(second)]
    start = {f"bank.{key}": value for key, value in Gammatone(8000, 4, f_min=400).state_dict().items()}
    moved = [
        {n for n in ("phase", "order", "bandwidth") if (a[f"bank.raw_{n}"] - b[f"bank.raw_{n}"]).abs().max() > 1e-4}
        for a, b in zip([start, *states], states, strict=False)
    ]
    assert moved == [{"order"}, {"phase"}]
    groups = torch.load(second / "checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert {group["weight_decay"] for group in groups} == {0.1}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model.n_filter", 3], ["n_filter"]),
        (["--model.n_filters", "many"], ["n_filters", "many"]),
        (["--trainer.max_step", 3], ["max_step"]),
        (["--model.f_max", 5000], ["5000", "Nyquist"]),
        (["--model.trainable", "false"], ["nothing is trainable"]),
        (["--model.loss", "l2"], ["'l2'", "p_norm"]),
        (["--data.path", "nowhere"], ["nowhere", "does not exist"]),
        (["--data.path", ROOT / "docs"], ["docs", "no audio files"]),
        (["--config", "absent.yaml"], ["absent.yaml"]),
        (["--config", ROOT / "LICENSE"], ["LICENSE"]),
        (["--ckpt_path", ROOT / "LICENSE"], ["LICENSE", "not a checkpoint"]),
        (["--trainer.accelerator", "abacus"], ["abacus"]),
    ],
)
def test_mistakes_end_in_one_line(tmp_path, corpus, capsys, flags, words):
    message = refusal(capsys, "fit", "--trainer.default_root_dir", tmp_path, "--data.path", corpus, *flags)
    assert all(word in message for word in words), message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("model:\n  init_args:\n    oder: 3\n", "oder"),
        ("trainer:\n  max_steps: lots\n", "max_steps"),
        ("run: {}\nrun: {}\n", "line 2"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, corpus, capsys, text, word):
    (tmp_path / "mine.yaml").write_text(text, "utf-16")
    assert word in refusal(capsys, "fit", "--config", tmp_path / "mine.yaml", "--data.path", corpus)


def test_unreadable_files_are_named_counted_or_refused(tmp_path, corpus, capsys):
    data = shutil.copytree(corpus, tmp_path / "data")
    (data / "broken.wav").write_text("not audio")
    save_audio(data / "nan.wav", torch.full((900,), torch.nan), 8000)
    flags = "--data.path", data, "--data.val_path", corpus, *SMALL, "--trainer.max_epochs", 1
    run, printed = fit(tmp_path, *flags), capsys.readouterr()
    assert sorted(summary(run)["skipped"]) == [str(data / "broken.wav"), str(data / "nan.wav")]
    assert (printed.err.count("broken.wav"), printed.err.count("nan.wav")) == (1, 1)
    assert "Skipped 2 unreadable files" in printed.out
    assert "broken.wav" in refusal(
        capsys, "fit", *flags, "--data.strict", "true", "--trainer.default_root_dir", tmp_path
    )


@pytest.mark.parametrize(
    ("row", "words"), [("0.01,4", "counted from 1"), ("150,0", "not milliseconds"), ("0.01,x", "line 3")]
)
def test_a_wrong_events_file_stops_the_run(tmp_path, capsys, row, words):
    for name in "abc":
        write_noise(tmp_path / f"{name}.wav")
    (tmp_path / "b.CSV").write_text(f"time,channel\n0,1\n{row}\n")
    message = refusal(
        capsys,
        "fit",
        "--data.path",
        tmp_path,
        *SMALL,
        "--trainer.default_root_dir",
        tmp_path,
        "--trainer.max_epochs",
        1,
    )
    assert words in message
    assert "b.CSV" in message


def test_a_loss_that_is_not_finite_names_the_batch_and_keeps_the_bank(tmp_path, corpus, capsys, monkeypatch):
    loss = FitBank._loss
    monkeypatch.setattr(FitBank, "_loss", lambda self, *pair: loss(self, *pair) / (self.global_step < 5))
    message = refusal(capsys, "fit", "--data.path", corpus, *SMALL, "--trainer.default_root_dir", tmp_path)
    assert "not finite at step 5" in message
    assert "take " in message
    assert Gammatone.load(tmp_path / "run-001/bank.json").kernels().isfinite().all()
    assert all(value.isfinite().all() for value in weights(tmp_path / "run-001").values())


def test_the_formats_folder_can_be_fitted(tmp_path, real_data):
    result = summary(
        fit(tmp_path, "--data.path", real_data / "formats", "--model.n_filters", 8, "--trainer.max_epochs", 1)
    )
    assert result["val_snr_db_after"] >= result["val_snr_db_before"] > 0
    assert len(result["skipped"]) == 6


def test_scores_of_an_untrained_bank_or_of_training_files_say_so(tmp_path, corpus, capsys):
    run = fit(tmp_path, "--data.path", corpus, *SMALL, "--trainer.max_steps", 1)
    for command, flags, words in [
        ("validate", ["--data.path", corpus, *SMALL], "untrained starting bank"),
        ("test", ["--ckpt_path", run / "checkpoints/last.ckpt"], "no held-out score"),
    ]:
        fit(tmp_path, *flags, command=command)
        assert words in capsys.readouterr().err
    assert "last.ckpt" in refusal(capsys, "fit", "--ckpt_path", run)
    assert "--data.path" in refusal(capsys, "fit", corpus)
    assert "bank.json" in refusal(capsys, "fit", "--bank", run / "checkpoints/last.ckpt")


def test_a_trainer_of_ones_own(tmp_path, corpus):
    task = FitBank(8000, center_freq=torch.tensor([500.0, 900.0]).numpy(), loss="stft")
    trainer = Trainer(
        max_steps=2, accelerator="cpu", default_root_dir=tmp_path, logger=False, enable_progress_bar=False
    )
    trainer.fit(task, AudioFolder(corpus))
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    loaded = FitBank.load_from_checkpoint(tmp_path / "own.ckpt", weights_only=True)
    assert (loaded.loss, loaded.bank.order.tolist()) == ("stft", task.bank.order.tolist())
    assert (
        summary(fit(tmp_path, "--ckpt_path", tmp_path / "own.ckpt", "--data.path", corpus, command="test"))[
            "sample_rate"
        ]
        == 8000
    )


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--lr_scheduler.T_max", 10], "--lr_scheduler"),
        (["--lr_scheduler", "CosineAnnealingLR"], "T_max"),
        (["--lr_scheduler", "StepLR", "--lr_scheduler.step_size", 0], "StepLR"),
        (["--lr_scheduler", "ReduceLROnPlateau", "--lr_scheduler.monitor", "val_los"], "val_los"),
        (["--lr_scheduler", "OneCycleLR", "--lr_scheduler.max_lr", 0.1], "total_steps"),
        (["--optimizer", "LBFGS"], "LBFGS"),
        (["--optimizer", "SparseAdam"], "SparseAdam"),
        (["--optimizer.lr", -1], "learning rate"),
    ],
)
def test_an_optimiser_or_a_schedule_that_cannot_work_is_named(tmp_path, corpus, capsys, flags, word):
    flags = "--data.path", corpus, *SMALL, *flags, "--trainer.max_epochs", 2, "--trainer.default_root_dir", tmp_path
    assert word in refusal(capsys, "fit", *flags)


def test_a_schedule_s_setting_on_resuming_is_refused_for_its_real_cause(tmp_path, corpus, capsys):
    flags = "--data.path", corpus, *SMALL, "--trainer.max_steps", 1
    plain = fit(tmp_path, *flags)
    scheduled = fit(tmp_path, *flags, "--lr_scheduler", "CosineAnnealingLR", "--lr_scheduler.T_max", 5)
    for run, words in ((scheduled, "checkpoint was made with 5"), (plain, "no schedule")):
        last = run / "checkpoints/last.ckpt"
        assert words in refusal(capsys, "fit", "--ckpt_path", last, "--lr_scheduler.T_max", 10)


@pytest.mark.parametrize(
    ("flags", "norm", "batch_size"),
    [
        ([], "energy", 8),
        (["--model", "Classify", "--data", "LabelledFolder"], "peak", 32),
        (["--config", ROOT / "experiments/configs/digits.yaml"], "peak", 32),
        (["--model.norm", "none", "--model", "Classify", "--data.batch_size", 3], "none", 3),
    ],
)
def test_each_class_brings_its_own_defaults(capsys, flags, norm, batch_size):
    with pytest.raises(SystemExit):
        main(["fit", *map(str, flags), "--print_config"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["model"]["init_args"]["norm"], config["data"]["init_args"]["batch_size"]) == (norm, batch_size)
