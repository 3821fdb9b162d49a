"""Whatever fails while a command writes, the old result stands or the new one does, and nothing is mixed unsaid."""

import errno
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import ROOT, SMALL, error, fit, python, refusal, uneven_bank, values_in, write_noise

from filterbank import Cochleagram, Gammatone, GammatoneSpectrogram, load
from filterbank.cli import main
from filterbank.core import files
from filterbank.io import load_audio
from filterbank.training.checkpoints import read_checkpoint

STORED, CLICKS = ROOT / "tests/stored", ROOT / "data/events/synthetic-clicks"


def run(*args):
    assert main(list(map(str, args))) == 0


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_a_failure_at_each_write(monkeypatch, capsys, command):
    """Run ``command()`` with its first write failing, then its second, and so on. Yields after each failure."""
    for failing in itertools.count():
        calls = itertools.count()

        def broken(real, failing=failing, calls=calls):
            def call(*args):
                if sys._getframe(1).f_globals["__name__"].startswith("filterbank") and next(calls) == failing:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return real(*args)

            return call

        words = list(map(str, command()))
        with monkeypatch.context() as patch:  # Each write ends in a sync, and takes effect by a move.
            patch.setattr(os, "fsync", broken(os.fsync))
            patch.setattr(os, "replace", broken(os.replace))
            status = main(words)
        if next(calls) <= failing:
            assert (status, failing > 1) == (0, True)
            return
        assert status == 1
        assert "No space left" in capsys.readouterr().err
        yield


@pytest.mark.parametrize(
    "words",
    [
        ["encode", "in.wav", "--bank", "bank.json", "--out", "out/a.csv"],
        ["encode", "in.wav", "--bank", "bank.json", "--out", "out/a.npz"],
        ["render", f"{CLICKS}.csv", "--bank", "bank.json", "--out", "out/a.wav"],
        ["identify", f"{CLICKS}.flac", f"{CLICKS}.csv", "--bank", "bank.json", "--out", "out/a.json"],
        ["plot", "bank.json", "--out", "out/a.png"],
        pytest.param(["export", "bank.json", "--layer", "analysis", "--out", "out/a.pt2"], marks=pytest.mark.slow),
    ],
    ids=lambda words: f"{words[0]}-{words[-1][6:]}",
)
def test_a_failed_command_leaves_the_old_result_whole(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    write_noise("in.wav", 0.1)
    Gammatone(8000, 3, f_min=300, trainable="gain").save("bank.json")
    run(*words)
    old = contents("out")
    Gammatone(8000, 4, f_min=500, trainable="gain").save("bank.json")
    for _ in with_a_failure_at_each_write(monkeypatch, capsys, lambda: [*words, "--overwrite"]):
        assert contents("out") == old
    assert all(data != old[name] for name, data in contents("out").items())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
def test_a_failed_run_leaves_only_whole_files_that_agree(tmp_path, monkeypatch, capsys, command):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        write_noise(tmp_path / f"data/{name}.wav", 0.1, seed=ord(name[0]))
    monkeypatch.setattr("filterbank.training.report.page.html", lambda *_: "<p>")
    flags = ["--model", "Classify", "--data", "LabelledFolder", "--model.n_filters", 3, "--model.f_min", 900]
    flags += ["--data.path", tmp_path / "data", "--trainer.max_epochs", 1, "--trainer.enable_progress_bar", "false"]
    if command != "fit":
        flags = ["--ckpt_path", fit(tmp_path / "first", *flags) / "checkpoints/best.ckpt"]
    words = [command, *flags, "--trainer.default_root_dir", tmp_path / "runs"]
    for _ in with_a_failure_at_each_write(monkeypatch, capsys, lambda: words):
        last = sorted((tmp_path / "runs").iterdir())[-1]
        names = {path.name for path in contents(last)}
        assert not [name for name in names if name.startswith(".")]
        for group in (
            {"bank.json", "front_end.json", "best.ckpt", "last.ckpt"},
            {"summary.json", "report.html" if command == "fit" else "files.csv"},
        ):
            assert group <= names or not group & names
        if "bank.json" in names:
            best = read_checkpoint(last / "checkpoints/best.ckpt")["state_dict"]
            for bank in (load(last / "bank.json"), load(last / "front_end.json").bank):
                assert torch.equal(bank.order, values_in(best)["order"].float())


def test_features_that_were_cut_off_are_finished_or_refused_by_each_file_s_settings(tmp_path, monkeypatch, capsys):
    for name in "ab":
        write_noise(tmp_path / f"in/{name}.wav")
    command = "features", tmp_path / "in", "--out", tmp_path / "out", "--n_filters"

    def again():
        run(*command, 6, "--overwrite")
        return [*command, 3, "--overwrite"]

    for _ in with_a_failure_at_each_write(monkeypatch, capsys, again):
        bands = {len(np.load(path)) for path in (tmp_path / "out").glob("*.npy")}
        for count in (3, 6):
            assert (main([*map(str, command), str(count)]) == 0) == (bands == {count})
    run("features", tmp_path / "in/a.wav", *command[2:], 3, "--compression", "log", "--overwrite")
    assert "b.npy had other settings" in capsys.readouterr().err
    assert "a.npy holds features made with other settings" in refusal(capsys, *command, 3)


def test_another_file_of_one_name_and_another_rate_are_named(tmp_path, capsys):
    for seed, folder in enumerate("ab"):
        write_noise(tmp_path / folder / "x.wav", seed=seed)
    out = "--out", tmp_path / "out"
    run("features", tmp_path / "a", *out)
    assert f"other audio than {tmp_path / 'b/x.wav'}" in refusal(capsys, "features", tmp_path / "b", *out)
    write_noise(shutil.copytree(tmp_path / "a", tmp_path / "moved") / "y.wav", rate=16000)
    assert "y.wav is at 16000 Hz" in refusal(capsys, "features", tmp_path / "moved", *out)
    write_noise(tmp_path / "moved/y.wav")
    run("features", tmp_path / "moved", *out)
    assert "1 already there" in capsys.readouterr().out


def test_a_stored_ledger_is_recognised(tmp_path, capsys):
    out = shutil.copytree(STORED / "features-2", tmp_path / "out")
    command = "features", ROOT / "data/speech/synthetic-0.flac", "--out", out, "--n_filters"
    run(*command, 4)
    assert "1 already there" in capsys.readouterr().out
    assert "other settings" in refusal(capsys, *command, 4, "--compression", "log")


def test_features_keep_channels_and_follow_a_saved_layer(tmp_path):
    soundfile.write(tmp_path / "a.wav", 0.1 * torch.randn(2001, 2).numpy(), 8000, "FLOAT")
    both = load_audio(tmp_path / "a.wav", mono=False)[0]
    for layer in (Cochleagram(uneven_bank(), center=True, align=True), GammatoneSpectrogram(8000, 200, n_mels=9)):
        layer.save(tmp_path / "layer.json")
        flags = "--front_end", tmp_path / "layer.json", "--overwrite"
        run("features", tmp_path / "a.wav", "--out", tmp_path, "--keep_channels", *flags)
        assert error(torch.from_numpy(np.load(tmp_path / "a.npy")), layer(both)) < 1e-4
        run("plot", tmp_path / "a.wav", "--out", tmp_path / "a.png", *flags)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps file size and memory, through /proc")
def test_render_under_a_cap_on_file_size_or_on_memory(tmp_path):
    (tmp_path / "a.csv").write_text("time,channel\n" + "".join(f"{n / 50},{n % 64}\n" for n in range(200)))
    (tmp_path / "far.csv").write_text("time,channel\n60000,0\n")
    code = """if True:
        import pathlib, resource, sys
        from filterbank.cli import main
        sys.stderr = sys.stdout
        for name in ("a.flac", "a.ogg"):
            main(["render", "a.csv", "--out", name])
            old = pathlib.Path(name).read_bytes()
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) - 500, -1))
            print(main(["render", "a.csv", "--out", name, "--overwrite"]), pathlib.Path(name).read_bytes() == old)
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
        main(["render", "far.csv", "--out", "far.wav"])
    """
    said = python("-c", code, cwd=tmp_path).splitlines()
    assert said.count("1 True") == 2
    assert said[-1].startswith("filterbank: error: out of memory")


def test_a_file_that_is_open_elsewhere_is_retried_and_metrics_only_warn(
    tmp_path, corpus, monkeypatch, capsys, no_report
):
    real, refused = os.replace, set()

    def replace(draft, target):
        if Path(target).name == "metrics.csv" or draft not in refused:
            refused.add(draft)
            raise PermissionError(errno.EACCES, "Access is denied")
        real(draft, target)

    monkeypatch.setattr(files, "os", type(os)("os"))
    vars(files.os).update(vars(os), replace=replace)
    made = fit(tmp_path, "--data.path", corpus, *SMALL, "--trainer.max_steps", 1)
    assert "metrics.csv: Access is denied" in capsys.readouterr().err
    assert Gammatone.load(made / "bank.json").n_filters == 4


def test_the_advice_after_a_full_disk_at_the_report_works(tmp_path, corpus, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    flags = "--data.path", corpus, *SMALL, "--trainer.max_epochs", 1, "--trainer.default_root_dir", tmp_path
    monkeypatch.setattr("filterbank.training.report.page.html", full)
    assert main(["fit", *map(str, flags)]) == 1
    advice = capsys.readouterr().err.partition("Carry on with: filterbank ")[2].splitlines()[0]
    monkeypatch.setattr("filterbank.training.report.page.html", lambda *_: "<p>")
    run(*advice.split(" ", 2))
    assert (tmp_path / "run-002/report.html").exists()
    assert json.loads((tmp_path / "run-002/summary.json").read_text())["steps"] == 5
