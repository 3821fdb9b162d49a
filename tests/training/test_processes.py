"""The real command in processes of its own: killed, out of disk, on two ranks, and installed elsewhere."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import processes
import pytest
import torch
from helpers import ROOT, SMALL, error, fit, python, refusal

from filterbank import Gammatone
from filterbank.training.checkpoints import read_checkpoint

pytestmark = [pytest.mark.usefixtures("no_report"), pytest.mark.slow]
ENV = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), "GLOO_SOCKET_IFNAME": "lo"}


def state(run):
    return read_checkpoint(run / "checkpoints/last.ckpt")["state_dict"]


def assert_same(got, want, tolerance=0.0):
    assert got.keys() == want.keys()
    assert max(error(got[key].double(), want[key].double()) for key in want) <= tolerance


@pytest.mark.parametrize(
    ("method", "stops"),
    [
        ("gradient", [("SIGKILL", 0, 0), ("SIGINT", 4, 0.03)]),
        ("newton", [("SIGTERM", 4, 0.01), ("SIGKILL", 8, 0)]),
    ],
)
def test_a_killed_run_resumes_to_the_same_parameters(tmp_path, corpus, method, stops):
    plateau = (
        "--lr_scheduler",
        "ReduceLROnPlateau",
        "--lr_scheduler.monitor",
        "val_loss",
        "--lr_scheduler.patience",
        0,
        "--lr_scheduler.factor",
        0.9,
    )
    flags = [
        "--data.path",
        corpus,
        *SMALL,
        *(plateau if method == "gradient" else ["--model.steps", 70]),
        "--run.patience",
        "null",
        "--trainer.max_epochs",
        18,
    ]
    want = state(fit(tmp_path / "unbroken", *flags))
    flags += ["--trainer.default_root_dir", tmp_path, "--trainer.accelerator", "cpu", "--data.num_workers", 1]
    for number, (how, rows, delay) in enumerate(stops, 1):
        run = tmp_path / f"run-{number:03d}"
        process = processes.start(tmp_path / "log", "fit", *flags)
        while not (run / "metrics.csv").exists() or len((run / "metrics.csv").read_text().splitlines()) < rows:
            assert process.is_alive(), (tmp_path / "log").read_text()
            time.sleep(0.005)
        time.sleep(delay)
        (os.killpg if how == "SIGKILL" else os.kill)(process.pid, signal.Signals[how])
        process.join(120)
        assert process.exitcode not in (0, None)
        said = (tmp_path / "log").read_text()
        assert "Traceback" not in said
        assert how == "SIGKILL" or "Carry on with" in said
        assert Gammatone.load(run / "bank.json").n_filters == 4
        flags = ["--ckpt_path", run / "checkpoints/last.ckpt"]
    assert_same(state(fit(tmp_path, *flags, "--data.num_workers", 0)), want)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, corpus, capsys, monkeypatch):
    write, calls = Path.write_bytes, []

    def filling(path, data):
        calls.append(path)
        if len(calls) <= 4:
            return write(path, data)
        write(path, data[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        assert "No space left" in refusal(
            capsys, "fit", "--data.path", corpus, *SMALL, "--trainer.default_root_dir", tmp_path
        )
    assert sorted(path.name for path in (tmp_path / "run-001/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
    run = fit(tmp_path, "--ckpt_path", tmp_path / "run-001/checkpoints/last.ckpt", "--trainer.max_epochs", 4)
    assert_same(state(run), state(fit(tmp_path, "--data.path", corpus, *SMALL, "--trainer.max_epochs", 4)))


@pytest.mark.parametrize("known", [False, True])
def test_two_ranks_end_with_one_process_s_bank_by_newton(tmp_path, corpus, known):
    flags = ["--model.n_filters", 4, "--model.f_min", 400, "--model.steps", 6, "--trainer.accelerator", "cpu"]
    if known:
        flags += ["--data", "SyntheticEvents", "--data.n_train", 13, "--data.hidden", '{"order": [3, 5, 2, 6]}']
    else:
        flags += ["--data.path", corpus, "--data.segment_seconds", 0.1]
    alone = fit(tmp_path / "one", *flags, "--data.batch_size", 4)
    flags += ["--data.batch_size", 2, "--trainer.devices", 2, "--trainer.strategy", "ddp"]
    flags += ["--trainer.default_root_dir", tmp_path]
    if known:  # This once, Lightning starts the second rank by running the command again.
        python("-m", "filterbank", "fit", *flags, env=ENV, timeout=300)
    else:
        processes.on_two_ranks(tmp_path, "fit", *flags)
    assert_same(state(tmp_path / "run-001"), state(alone), 1e-4)
    assert state(alone)["bank.raw_bandwidth"].all()


@pytest.mark.parametrize("task", ["fit", "classify"])
def test_two_ranks_match_one_process_and_resume(tmp_path, corpus, task):
    schedule = {"class_path": "FreezeSchedule", "init_args": {"unfreeze": {"center_freq": 1}}}
    if task == "fit":  # Odd counts, so that training and validation both pad.
        flags = [
            "--data",
            "SyntheticEvents",
            "--data.n_train",
            13,
            "--data.n_val",
            3,
            "--data.hidden",
            '{"order": [3, 5, 2, 6]}',
            "--model.loss",
            "cochleagram",
        ]
    else:
        held = shutil.copytree(corpus, tmp_path / "held")
        flags = [
            "--model",
            "Classify",
            "--data",
            "LabelledFolder",
            "--data.path",
            corpus,
            "--data.label_pattern",
            r"(\d)",
            "--data.val_path",
            held,
            "--optimizer",
            "SGD",
        ]
    flags += ["--model.n_filters", 4, "--model.f_min", 400, "--model.trainable", "[order,gain]"]
    flags += ["--trainer.callbacks", json.dumps([schedule, {"class_path": "processes.Meddler"}])]
    alone = fit(tmp_path / "one", *flags, "--data.batch_size", 4, "--trainer.max_epochs", 3)
    flags += [
        "--data.batch_size",
        2,
        "--trainer.devices",
        2,
        "--trainer.strategy",
        "ddp",
        "--trainer.accelerator",
        "cpu",
    ]
    processes.on_two_ranks(tmp_path, "fit", *flags, "--trainer.default_root_dir", tmp_path, "--trainer.max_epochs", 2)
    last = tmp_path / "run-001/checkpoints/last.ckpt"
    processes.on_two_ranks(tmp_path, "fit", "--ckpt_path", last, "--trainer.max_epochs", 3)
    assert [path.name for path in sorted(tmp_path.glob("run-*"))] == ["run-001", "run-002"]
    assert_same(*(torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1)))
    assert_same(state(tmp_path / "run-002"), state(alone), 1e-4)
    shared, single = (json.loads((run / "summary.json").read_text()) for run in (tmp_path / "run-002", alone))
    assert shared["val_loss_after"] == pytest.approx(single["val_loss_after"], rel=1e-4)


def test_installed_outside_the_checkout(tmp_path, corpus):
    """From git, into an environment that borrows this one's dependencies. A wheel has the same files."""
    project, home = tmp_path / "project", tmp_path / "env"
    shutil.copytree(ROOT / "filterbank", project / "filterbank", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=project, check=True)
    python("-m", "build", "--wheel", "--no-isolation", cwd=project)
    venv.create(home, symlinks=True)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(*args):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(list(map(str, args)), cwd=home, env=env, check=True, capture_output=True, text=True)
        assert "leak" not in done.stderr  # which Triton says of whatever outlives the last collection
        return done.stdout

    run(
        home / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-compile",
        f"git+{project.as_uri()}",
    )
    installed = next(home.glob("lib/*/site-packages/filterbank"))
    files = {path.relative_to(installed.parent).as_posix() for path in installed.rglob("*") if path.is_file()}
    with zipfile.ZipFile(next((project / "dist").glob("*.whl"))) as wheel:
        assert files == {name for name in wheel.namelist() if name.startswith("filterbank/")}
    assert {"filterbank/py.typed", "filterbank/metrics/haspi.json"} <= files
    for cached in (ROOT / "filterbank").rglob("*.nb[ic]"):  # Or compiling the kernels again would be most of the time.
        source = cached.parent.parent / (cached.name.partition(".")[0] + ".py")
        (copy := installed / cached.relative_to(ROOT / "filterbank")).parent.mkdir(exist_ok=True)
        shutil.copy(cached, copy)
        shutil.copystat(source, installed / source.relative_to(ROOT / "filterbank"))
    where = "import importlib.util; print(importlib.util.find_spec('filterbank').origin)"
    assert run(home / "bin/python", "-c", where).startswith(str(home))
    assert "Validation SNR" in run(
        home / "bin/filterbank", "fit", "--data.path", corpus, *SMALL, "--trainer.max_steps", 2
    )
    assert (home / "runs/run-001/report.html").exists()
