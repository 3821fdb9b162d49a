"""Each option that Lightning ships works, resumes and repeats from its config, or is refused before training.

Several options share each run, and the runs take turns at the two methods and the classifier.
FILTERBANK_TEST_EVERY_PAIR=1 runs each option by itself with all three, which also shows which one is at fault.
"""

import itertools
import json
import os

import pytest
import torch
from helpers import SMALL, error, fit, refusal, summary, values_in, write_noise
from lightning.pytorch import callbacks

import filterbank
from filterbank.training.checkpoints import read_checkpoint

pytestmark = pytest.mark.usefixtures("no_report")
TASKS = {
    "newton": [*SMALL, "--data.batch_size", 32],
    "gradient": [*SMALL, "--data.batch_size", 32, "--model.method", "gradient"],
    "classify": ["--model", "Classify", "--data", "LabelledFolder", *SMALL[:4], "--model.channels", 4, "--data.batch_size", 2],
}  # fmt: skip
LOGGER = ["--trainer.logger", json.dumps({"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}})]


def callback(name, *flags, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": name, "init_args": arguments}), *flags]


def flag(name, *values):
    return {f"{name}={value}": [f"--trainer.{name}", value] for value in values}


BAR = "--trainer.enable_progress_bar", "true"
WORK = {
    "BasePredictionWriter": callback("BasePredictionWriter"),
    "BatchSizeFinder": callback("BatchSizeFinder", max_trials=2),
    "DeviceStatsMonitor": callback("DeviceStatsMonitor", *LOGGER),
    "EarlyStopping": callback("EarlyStopping", monitor="val_loss", patience=9),
    "EMAWeightAveraging": callback("EMAWeightAveraging", decay=0.5),
    "GradientAccumulationScheduler": callback("GradientAccumulationScheduler", scheduling={1: 2}),
    "LambdaCallback": callback("LambdaCallback"),
    "LearningRateMonitor": callback("LearningRateMonitor", *LOGGER),
    "ModelCheckpoint": callback("ModelCheckpoint", monitor="val_loss", save_last=True),
    "ModelSummary": callback("ModelSummary"),
    "OnExceptionCheckpoint": callback("OnExceptionCheckpoint", dirpath="saved"),
    "RichModelSummary": callback("RichModelSummary"),
    "RichProgressBar": callback("RichProgressBar", *BAR),
    "SpikeDetection": callback("SpikeDetection"),
    "StochasticWeightAveraging": callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=1),
    "ThroughputMonitor": callback("ThroughputMonitor", *LOGGER, batch_size_fn="builtins.len"),
    "Timer": callback("Timer", duration="00:01:00:00"),
    "TQDMProgressBar": callback("TQDMProgressBar", *BAR),
    "WeightAveraging": callback("WeightAveraging"),
    "logger": LOGGER,
    "ddp": ["--trainer.strategy", "ddp"],
    "ddp_find_unused_parameters_true": ["--trainer.strategy", "ddp_find_unused_parameters_true"],
    **flag("strategy", "single_device"),
    **flag("precision", "64-true", "bf16-mixed", "16-mixed"),
    **flag("logger", "true"),
    **flag("min_epochs", 1),
    **flag("min_steps", 1),
    **flag("max_time", "00:01:00:00"),
    **flag("limit_train_batches", 1, 0.5),
    **flag("limit_val_batches", 0, 1, 1.0),
    **flag("val_check_interval", 1, 0.5, "00:00:10:00"),
    **flag("check_val_every_n_epoch", 3, "null"),
    **flag("num_sanity_val_steps", 2, -1),
    **flag("log_every_n_steps", 50),
    **flag("enable_checkpointing", "true"),
    **flag("enable_model_summary", "true"),
    **flag("accumulate_grad_batches", 2),
    **flag("gradient_clip_val", 0.1),
    **flag("deterministic", "true"),
    **flag("benchmark", "true"),
    **flag("inference_mode", "false"),
    **flag("use_distributed_sampler", "false"),
    **flag("profiler", "simple", "advanced", "pytorch"),
    **flag("detect_anomaly", "true"),
    **flag("sync_batchnorm", "true"),
    **flag("reload_dataloaders_every_n_epochs", 1),
    **flag("enable_autolog_hparams", "false"),
    **flag("plugins", "[LightningEnvironment]"),
}
# Options that work together. Those that spoil the comparison with `validate` are beside ones that only watch.
GROUPS = [
    ("newton", "BasePredictionWriter EarlyStopping ModelSummary strategy=single_device min_epochs=1 limit_val_batches=1.0 profiler=pytorch"),
    ("newton", "DeviceStatsMonitor RichProgressBar ddp val_check_interval=1 accumulate_grad_batches=2 inference_mode=false"),
    ("newton", "WeightAveraging TQDMProgressBar precision=64-true num_sanity_val_steps=2 reload_dataloaders_every_n_epochs=1"),
    ("newton", "LambdaCallback precision=bf16-mixed limit_val_batches=1 detect_anomaly=true log_every_n_steps=50 benchmark=true"),
    ("gradient", "BatchSizeFinder Timer logger=true min_steps=1 deterministic=true plugins=[LightningEnvironment]"),
    ("gradient", "EMAWeightAveraging LearningRateMonitor ModelCheckpoint enable_checkpointing=true gradient_clip_val=0.1 val_check_interval=0.5"),
    ("gradient", "SpikeDetection ddp_find_unused_parameters_true check_val_every_n_epoch=3 limit_train_batches=1 use_distributed_sampler=false"),
    ("gradient", "RichModelSummary precision=16-mixed limit_val_batches=0 profiler=advanced enable_autolog_hparams=false"),
    ("classify", "GradientAccumulationScheduler OnExceptionCheckpoint logger sync_batchnorm=true num_sanity_val_steps=-1 profiler=simple"),
    ("classify", "StochasticWeightAveraging max_time=00:01:00:00 enable_model_summary=true limit_train_batches=0.5"),
    ("classify", "ThroughputMonitor check_val_every_n_epoch=null"),
    ("classify", "val_check_interval=00:00:10:00"),
]  # fmt: skip
REFUSED = {
    "BackboneFinetuning": callback("BackboneFinetuning"),
    "BaseFinetuning": callback("BaseFinetuning"),
    "LearningRateFinder": callback("LearningRateFinder", num_training_steps=3),
    "ModelPruning": callback("ModelPruning", pruning_fn="l1_unstructured"),
    "AsyncCheckpointIO": ["--trainer.plugins", "[AsyncCheckpointIO]"],
    **{name: ["--trainer.strategy", name] for name in ("ddp_spawn", "ddp_fork", "ddp_notebook", "fsdp", "deepspeed")},
    "overfit_batches": ["--trainer.overfit_batches", 1],
    "barebones": ["--trainer.barebones", "true"],
    "limit_train_batches": ["--trainer.limit_train_batches", 0],
}


def cases(options, selection):
    return list(itertools.product(TASKS, options) if os.environ.get("FILTERBANK_TEST_EVERY_PAIR") else selection)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    for index in range(6):
        write_noise(folder / "ab"[index % 2] / f"{index}.wav", 0.1, seed=index)
    return folder


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """Loggers write into the working folder, and some flags change torch or the environment for good."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False


def assert_one_bank(tmp_path, run):
    """The summary's score is that of bank.json, which is the bank in best.ckpt."""
    best = run / "checkpoints/best.ckpt"
    saved, weights = filterbank.load(run / "bank.json"), read_checkpoint(best)["state_dict"]
    for name, values in values_in(weights).items():
        assert error(values + 1, saved.physical()[name] + 1) < 1e-5, name
    return summary(fit(tmp_path, "--ckpt_path", best, command="validate"))["val_loss"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "options"), cases(WORK, GROUPS))
def test_an_option_works_resumes_and_repeats(tmp_path, labelled, task, options):
    flags = [word for option in options.split() for word in WORK[option]]
    run = fit(tmp_path, *TASKS[task], "--data.path", labelled, "--trainer.max_epochs", 2, *flags)
    result = summary(run)
    if not {"limit_val_batches=0", "limit_val_batches=1"} & {*options.split()} and "mixed" not in options:
        # Under those, `validate` would score more, or more exactly.
        assert assert_one_bank(tmp_path, run) == pytest.approx(result["val_loss_after"], rel=1e-3)
    assert summary(fit(tmp_path, "--config", run / "config.yaml")) == result
    resumed = fit(tmp_path, "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", 3)
    assert summary(resumed)["steps"] > result["steps"] > 0
    if "BatchSizeFinder" in options:  # One more epoch, at the size that was found, and not three from the start
        assert summary(resumed)["steps"] == min(1.5 * result["steps"], 50 if task == "newton" else 999)
        assert (resumed / "metrics.csv").read_text().startswith((run / "metrics.csv").read_text())


@pytest.mark.parametrize(("task", "option"), cases(REFUSED, zip(itertools.cycle(TASKS), REFUSED)))
def test_an_option_that_cannot_work_is_refused_by_name_before_training(tmp_path, labelled, capsys, option, task):
    flags = *TASKS[task], "--data.path", labelled, "--trainer.max_epochs", 2, *REFUSED[option]
    assert option in refusal(capsys, "fit", *flags, "--trainer.default_root_dir", tmp_path)
    assert not list(tmp_path.glob("run-*"))


@pytest.mark.parametrize("task", TASKS)
def test_a_fast_dev_run_takes_one_step(tmp_path, labelled, task):
    assert summary(fit(tmp_path, *TASKS[task], "--data.path", labelled, "--trainer.fast_dev_run", "true"))["steps"] == 1


def test_every_callback_that_lightning_ships_is_listed_and_every_option_is_run():
    assert sorted(option for _, options in GROUPS for option in options.split()) == sorted(WORK)
    assert set(callbacks.__all__) - {*WORK, *REFUSED} == {"Callback", "Checkpoint", "ProgressBar"}  # the base classes


@pytest.mark.parametrize("method", ["newton", "gradient"])
def test_under_an_average_the_bank_that_is_saved_is_the_one_that_was_scored(tmp_path, method):
    data = ["--data", "SyntheticEvents", "--data.n_train", 16, "--data.hidden", '{"order": [3, 5, 2, 6]}']
    flags = *SMALL[:4], "--model.method", method, "--trainer.max_epochs", 3, *callback("EMAWeightAveraging", decay=0.8)
    run = fit(tmp_path, *data, *flags)
    assert summary(run)["kept"] == "trained"
    assert assert_one_bank(tmp_path, run) == pytest.approx(summary(run)["val_loss_after"], rel=1e-3)
