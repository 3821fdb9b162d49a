"""What can be shown on Linux of how the package runs on a Mac, on a GPU and on Windows."""

import functools
import json
import ntpath
import os
import types

import pytest
import torch
from helpers import ROOT, SMALL, error, fit, packed, python, uneven_bank, write_noise
from watching import Seen

from filterbank import Cochleagram, Events
from filterbank.backends.precision import for_products
from filterbank.core import files
from filterbank.io import audio
from filterbank.ops import scatter
from filterbank.ops.energy import Slopes, fft
from filterbank.training import FitBank, LabelledFolder, SyntheticEvents
from filterbank.training.checkpoints import read_checkpoint


@pytest.mark.slow
def test_the_tasks_on_a_stand_in_for_mps_end_as_on_the_cpu(tmp_path, corpus, no_report):
    labelled = ["--model", "Classify", "--data", "LabelledFolder", "--data.path", corpus, "--data.val_path", tmp_path]
    for index in (1, 2):
        write_noise(tmp_path / f"take {index}.wav")
    known = ["--data", "SyntheticEvents", "--data.n_train", 8, "--data.hidden", '{"order": [3, 5, 2, 6]}', *SMALL[:4]]
    runs = [
        ["--data.path", corpus, *SMALL],
        ["--data.path", corpus, *SMALL, "--optimizer", "SGD", "--optimizer.lr", 1, "--model.loss", "cochleagram"],
        known,
        [
            *labelled,
            "--data.label_pattern",
            r"(\d)",
            "--model.n_filters",
            4,
            "--model.scale",
            "auto",
            "--optimizer",
            "SGD",
            "--optimizer.lr",
            0.01,
        ],
    ]
    commands = [["fit", *flags, "--trainer.max_steps", 2] for flags in runs]
    commands += [["predict", "--ckpt_path", tmp_path / f"device/run-00{n}/checkpoints/last.ckpt"] for n in (1, 4)]
    commands += [["fit", *commands[4][1:], "--trainer.max_steps", 3]]
    words = (json.dumps([*map(str, c), "--trainer.default_root_dir", str(tmp_path / "device")]) for c in commands)
    env = os.environ | {"PYTHONPATH": str(ROOT), "FILTERBANK_TRACEBACK": "1"}
    said = python(ROOT / "tests/stand_in.py", *words, env=env)
    found = json.loads(said.splitlines()[-1])
    assert said.count("Running on standin") == len(commands)
    assert {"aten::convolution_backward", "aten::_fft_r2c"} <= set(found["ran"])
    assert len(found["refusals"]) == 6
    assert found["layers"] < 1e-2
    for number, flags in enumerate(runs, 1):
        pair = tmp_path / f"device/run-00{number}", fit(tmp_path / "cpu", *flags, "--trainer.max_steps", 2)
        got, want = (read_checkpoint(run / "checkpoints/last.ckpt")["state_dict"] for run in pair)
        # Float32 filters tip a few of pursuit's choices, and a phase at the onset magnifies what follows from those.
        keys, tolerance = ([key for key in want if "phase" not in key], 0.05) if number == 1 else (want, 1e-4)
        assert max(error(got[key] + 1.0, want[key] + 1.0) for key in keys) < tolerance


def test_a_run_names_its_device_and_keeps_pursuit_on_the_cpu(tmp_path, corpus, capsys, monkeypatch, no_report):
    from lightning.pytorch.accelerators import MPSAccelerator

    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    fit(tmp_path, "--data.path", corpus, *SMALL, "--trainer.max_steps", 1, "--trainer.accelerator", "auto")
    assert "Running on cpu." in capsys.readouterr().out
    assert not FitBank(8000, method="gradient").prefers_cpu(SyntheticEvents())


@pytest.mark.parametrize(
    ("precision", "dtype"), [("tf32", torch.float64), ("bf16", torch.float64), ("none", torch.float32)]
)
def test_the_fft_cochleagram_has_no_product_that_tf32_could_round(request, precision, dtype):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(functools.partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = precision
    assert for_products(torch.empty(1, device="meta")) == torch.float64  # Off the CPU, whatever the setting.
    bank, x = uneven_bank(), torch.randn(2, 900)
    framing, table = Cochleagram(bank).framing(900), packed(bank)
    with Seen() as seen:
        fft.input_gradient(fft.energy(x, table, framing, Slopes(True, True))[0], x, table, framing, Slopes())
    assert seen.products == {dtype}


def test_a_long_recording_is_rendered_in_pieces_off_the_cpu():
    length, taps = 3600 * 44100, torch.empty(32, 1024, device="meta")
    time = torch.empty(1, 3600 * 1000, dtype=torch.long, device="meta")
    with torch.no_grad(), Seen() as seen:
        assert scatter.render(Events(time, time, time.float()), taps, length, "auto").shape == (1, length)
    assert seen.largest < 2 * length


def test_windows_separators_change_neither_the_order_nor_the_split(tmp_path, monkeypatch):
    names = ["a/1.wav", "a/2.wav", "aB/1.wav", "aB/2.wav", "test/1.wav"]  # "B" lies between "/" and a backslash.
    for name in names:
        write_noise(tmp_path / name)
    windows = types.SimpleNamespace(**vars(os) | {"sep": "\\", "path": ntpath})
    tree = [(f"C:\\sets\\{name[:-6]}", [], ["1.wav", "2.wav"][: 1 + (name[0] == "a")]) for name in names[::2]]
    windows.walk = lambda *_, **__: iter(tree)
    for module in (audio, files):
        monkeypatch.setattr(module, "os", windows)
    found = audio.find_audio(tmp_path)
    assert [files.relative(path, "C:\\sets") for path in found] == names
    monkeypatch.setattr("filterbank.training.data.corpus.find_audio", lambda path: found)
    monkeypatch.setattr("filterbank.training.data.corpus.audio_info", lambda path: (8000, 8000))
    data = LabelledFolder("C:\\sets", test_pattern="^test/")
    assert [recording.path for recording in data.split("test")] == found[4:]
    assert sorted(data.label(recording.path, data.path) for recording in data.split("train")) == ["a", "aB"]
