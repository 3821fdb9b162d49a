"""Placing filters, the classifier, and taking its front end or all of it out again."""

import csv
import gc
import json

import numpy as np
import pytest
import torch
from helpers import ROOT, SMALL, error, fit, python, refusal, summary, uneven_bank, write_noise
from torch import nn

import filterbank as fb
from filterbank.algorithms import placement
from filterbank.cli import main
from filterbank.export import export_layer
from filterbank.io.audio import save_audio
from filterbank.training import Classify, LabelledFolder

LABELLED = "--model", "Classify", "--data", "LabelledFolder", "--data.path"
NAMES = {"a&b $x^$": 3000, "high": 3300, "higher": 3600}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Steady tones that lie close together, under a loud hum that tells nothing."""
    folder, time, random = tmp_path_factory.mktemp("tones"), torch.arange(2000) / 8000, torch.Generator().manual_seed(0)
    for name, hz in NAMES.items():
        for index in range(14):
            hum = torch.rand((), generator=random) * torch.sin(2 * torch.pi * 200 * time)
            audio = hum + 0.1 * torch.sin(2 * torch.pi * hz * time) + 0.01 * torch.randn(2000, generator=random)
            save_audio(folder / f"data/{name}/{index}.wav", audio, 8000)
    flags = "--model.n_filters", 4, "--model.scale", "auto", "--model.compression", "pcen", "--data.batch_size", 5
    return fit(folder, *LABELLED, folder / "data", *flags, "--data.val_fraction", 0.3, "--trainer.max_epochs", 6)


def run(*args):
    assert main(list(map(str, args))) == 0


def test_auto_puts_the_filters_where_the_classes_differ_and_steady_sounds_are_told_apart(trained):
    assert fb.load(trained / "bank.json").center_freq.tolist() == pytest.approx([3300] * 4, abs=600)
    assert summary(trained)["val_accuracy_after"] == 1
    assert "<h2>Confusion" in (trained / "report.html").read_text("utf-8")
    state = torch.load(trained / "checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]
    assert {group["lr"] for group in state["param_groups"]} == {0.003}


def test_faint_hiss_that_differs_by_class_draws_no_filter():
    labels, spectra = [0, 1] * 6, 1e-7 * (1 + 0.1 * torch.rand(12, 129, dtype=torch.float64))
    spectra[::2, 80:] *= 30
    spectra[::2, 20:25] = spectra[1::2, 30:35] = 0.2
    centres = placement.cells(placement.separation(spectra, labels), 4, 4000, 0, 4000)[0]
    assert 600 < centres.min() < centres.max() < 1100


def test_features_from_a_checkpoint_or_its_file_are_the_classifier_s_own(trained, tmp_path, capsys):
    best, source = trained / "checkpoints/best.ckpt", trained.parent / "data/high/0.wav"
    front = Classify.load_from_checkpoint(best, weights_only=True).front_end
    assert not torch.equal(front.pcen.alpha, fb.PCEN(4).alpha)
    for file in (best, trained / "front_end.json"):
        run("features", source, "--front_end", file, "--out", tmp_path, "--overwrite")
        assert error(torch.from_numpy(np.load(tmp_path / "0.npy")), front(fb.io.load_audio(source)[0])) < 1e-5
        run("plot", file, "--out", tmp_path / "a.png", "--overwrite")
    for file, words in (
        (trained / "bank.json", "pass it as --bank"),
        (ROOT / "tests/stored/fit-1.ckpt", "not of Classify"),
    ):
        assert words in refusal(capsys, "features", source, "--front_end", file, "--out", tmp_path)


TRIALS = [(1, 2500, 0.0), (3, 4001, 1e-5), (2, 777, 0.1)]


def assert_runs_like(path, module, trials=TRIALS):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    for batch, length, level in trials:
        x = level * torch.randn(batch, length)
        assert (
            error(torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]), module(x)) < 1e-3
        )
    return session


@pytest.mark.slow
def test_an_exported_classifier_and_bank_run_without_the_package(trained, tmp_path):
    task = Classify.load_from_checkpoint(trained / "checkpoints/best.ckpt", weights_only=True).eval()
    run("export", trained / "checkpoints/best.ckpt", "--out", tmp_path / "model.onnx")
    (bank := uneven_bank()).save(tmp_path / "bank.json")
    run("export", tmp_path / "bank.json", "--layer", "cochleagram", "--out", tmp_path / "model.pt2")
    notes = assert_runs_like(tmp_path / "model.onnx", task).get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == list(NAMES)
    inputs = [0.1 * torch.randn(shape) for shape in ((1, 1), (3, 1501), (1, 40000))]
    np.savez(tmp_path / "in.npz", *inputs)
    code = """if True:
        import sys, numpy, onnxruntime, torch
        sys.modules["filterbank"] = None
        session, program = onnxruntime.InferenceSession("model.onnx"), torch.export.load("model.pt2").module()
        inputs = list(numpy.load("in.npz").values())
        frames = [program(torch.tensor(x)).detach() for x in inputs]
        numpy.savez("out.npz", *frames, *(session.run(None, {"input": x})[0] for x in inputs))
    """
    python("-c", code, cwd=tmp_path)
    outputs = list(map(torch.tensor, np.load(tmp_path / "out.npz").values()))
    for got, logits, x in zip(outputs[:3], outputs[3:], inputs, strict=True):
        assert error(logits, task(x)) < 1e-3
        assert error(got, fb.Cochleagram(bank, engine="grouped")(x)) < 1e-4
        assert error(got, fb.Cochleagram(bank)(x)) < 1e-4


class Squares(nn.Module):
    """Energies with no filters, which would be most of an export's time."""

    def __init__(self, pcen):
        super().__init__()
        self.pcen = pcen

    def forward(self, audio, lengths):
        return self.pcen(torch.stack([audio.square() * gain for gain in (1, 2, 3, 4)], 1)[..., ::40])


@pytest.mark.slow
def test_torch_s_exporter_keeps_the_floors_of_pcen_and_of_the_classifier(trained, tmp_path):
    task = Classify.load_from_checkpoint(trained / "checkpoints/best.ckpt", weights_only=True).eval()
    task.front_end = Squares(task.front_end.pcen)
    torch.onnx.export(task, (torch.randn(2, 3000),), tmp_path / "theirs.onnx")
    assert_runs_like(tmp_path / "theirs.onnx", task, [(2, 3000, level) for *_, level in TRIALS])


class Hearing(nn.Module):
    """Each new layer, and each floor that torch's optimiser would drop."""

    def __init__(self):
        super().__init__()
        bank = fb.Gammachirp(8000, 3, f_min=900, chirp=-1)
        self.front = fb.Cochleagram(bank, hop_length=40, compression="db")
        self.equalizer = fb.Equalizer(bank, hop_length=40, delay=24)
        self.stages = nn.Sequential(fb.Analysis(bank), fb.HairCell(8000, order=2, stride=3), fb.Cepstrum(3, 2))
        self.mel = fb.GammatoneSpectrogram(8000, 80, n_mels=3, f_min=500, power=1.0)

    def forward(self, x):
        frames = self.front(x)
        x = self.equalizer(x, frames / 100)
        return torch.cat([frames.flatten(1) / 1000, self.stages(x).flatten(1), self.mel(x).flatten(1)], 1)


@pytest.mark.slow
def test_a_model_of_the_new_layers_exports(tmp_path):
    """By torch's exporter with its whole optimiser. Ours is the same with less of it."""
    model = Hearing().eval()
    torch.onnx.export(model, (torch.randn(2, 3001),), tmp_path / "a.onnx", dynamic_shapes=({0: "b", 1: "t"},))
    assert_runs_like(tmp_path / "a.onnx", model)


@pytest.mark.slow
def test_an_equalizer_exports_with_its_gains(tmp_path):
    assert export_layer(Hearing().equalizer, tmp_path / "a.pt2") < 1e-5
    with pytest.raises(TypeError, match="use export_model"):
        export_layer(Hearing(), tmp_path / "b.pt2")


@pytest.mark.parametrize("scale", ["mel", "log", "auto"])
def test_a_fit_starts_from_its_scale(tmp_path, scale, no_report):
    tones = torch.sin(torch.arange(4000) * torch.tensor([[2.3], [2.35], [2.4]])).sum(0)
    save_audio(tmp_path / "a.wav", 0.2 * tones, 8000)
    flags = "--model.n_filters", 4, "--model.scale", scale, "--model.trainable", "[phase]", "--model.steps", 1
    centres = fb.load(fit(tmp_path, "--data.path", tmp_path / "a.wav", *flags) / "bank.json").center_freq
    if scale == "auto":
        assert centres.tolist() == pytest.approx([2990] * 4, abs=150)
    else:
        assert error(centres, fb.Gammatone.tiled(8000, 4, scale, f_min=60 * (scale == "log")).center_freq) < 1e-6


@pytest.mark.parametrize("method", ["newton", "gradient"])
def test_fit_trains_a_chirp_and_resumes(tmp_path, corpus, method, no_report):
    flags = "--data.path", corpus, *SMALL, "--model.chirp", -1, "--model.method", method, "--trainer.max_steps", 2
    last = fit(tmp_path, *flags) / "checkpoints/last.ckpt"
    assert torch.load(last)["state_dict"]["bank.raw_chirp"].all()
    assert type(fb.load(fit(tmp_path, "--ckpt_path", last, "--trainer.max_steps", 3) / "bank.json")) is fb.Gammachirp


def test_a_small_class_is_trained_on(tmp_path):
    for index in range(20):
        write_noise(tmp_path / ("few" if index in (1, 18) else "many") / f"{index}.wav", 0.01)
    for small in ("few", "n"):  # first in the order of files, and then last
        (tmp_path / "few").rename(tmp_path / small)
        for share in (0.15, 0.9):
            data = LabelledFolder(tmp_path, val_fraction=share)
            for part in ("train", "val"):
                assert {data.label(recording.path, data.path) for recording in data.split(part)} == {small, "many"}


@pytest.mark.parametrize(("task", "precision"), [("Classify", "16-true"), ("FitBank", "16-true")])
def test_a_precision_that_is_too_coarse_is_refused(trained, tmp_path, capsys, task, precision):
    flags = LABELLED if task == "Classify" else LABELLED[-1:]
    words = "fit", *flags, trained.parent / "data", "--trainer.precision", precision
    assert f'precision "{precision}"' in refusal(capsys, *words, "--trainer.default_root_dir", tmp_path)


def test_a_classifier_trains_wholly_in_bfloat16(trained, tmp_path, no_report):
    flags = *LABELLED, trained.parent / "data", "--trainer.precision", "bf16-true", "--trainer.max_steps", 3
    state = torch.load(fit(tmp_path, *flags) / "checkpoints/last.ckpt")["state_dict"]
    assert state["bank.raw_center_freq"].dtype == torch.bfloat16
    assert 0 < state["bank.raw_center_freq"].abs().min() <= state["bank.raw_center_freq"].abs().max() < 0.1


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("layout", ["folders", "table", "pattern"])
def test_classification(tmp_path, layout, capsys):
    rows = ["Label;File"]
    for index in range(16):
        label = ("=low", "high")[index % 2]
        name = f"{label}/{index}.wav" if layout == "folders" else f"{label}_{index}.wav"
        time = torch.arange(900 + 40 * index) / 8000
        save_audio(tmp_path / "data" / name, 0.3 * torch.sin(time * (2000, 15000)[index % 2]) * (time > 0.05), 8000)
        rows.append(f"{label};{name}")
    if layout == "table":
        (tmp_path / "data/labels.csv").write_text("\r\n".join(rows), "utf-8-sig")
    flags = ["--data.label_pattern", "(.*)_"] * (layout == "pattern") + [
        "--data.test_pattern",
        r"1\d",
        "--data.batch_size",
        4,
    ]
    run = fit(
        tmp_path,
        "--model",
        "Classify",
        "--data",
        "LabelledFolder",
        "--data.path",
        tmp_path / "data",
        *flags,
        "--model.n_filters",
        8,
        "--optimizer.lr",
        0.003,
        "--trainer.max_epochs",
        3,
    )
    best = run / "checkpoints/best.ckpt"
    scored = fit(tmp_path, "--ckpt_path", best, "--trainer.enable_progress_bar", "true", command="test")
    *_, accuracy, _, where = capsys.readouterr().out.split("\n")[:-1]  # After the bar, which would write over it.
    assert (accuracy, where) == ("Mean accuracy: 100.0% (6 of 6; 95% interval 61% to 100%)", f"Results are in {scored}")
    assert summary(scored)["test_accuracy"] == 1
    assert len((scored / "files.csv").read_text().splitlines()) == 1 + 6
    table = csv.DictReader(
        (fit(tmp_path, "--ckpt_path", best, command="predict") / "predictions.csv").read_text().splitlines()
    )
    assert {row["label"] for row in table} == {"'=low", "high"}
    assert "--ckpt_path" in refusal(capsys, "test", "--config", run / "config.yaml", "--bank", run / "bank.json")


def test_a_class_does_not_depend_on_padding():
    task, x = Classify(8000, classes=["a", "b"], n_filters=6), torch.randn(2, 3000)
    torch.testing.assert_close(task(x, torch.tensor([3000, 1111]))[1:], task(x[1:, :1111], torch.tensor([1111])))


def test_a_classifier_takes_any_leading_axes():
    task, x, lengths = (
        Classify(8000, classes=["a", "b"], n_filters=6),
        torch.randn(6, 900),
        torch.arange(400, 1000, 100),
    )
    torch.testing.assert_close(task(x[0]), task(x)[0])
    torch.testing.assert_close(task(x.view(3, 2, 900), lengths.view(3, 2)), task(x, lengths).view(3, 2, 2))


@pytest.fixture
def uncollected():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", [fb.Gammatone, fb.Gammachirp])
def test_a_bank_loads_after_an_export(tmp_path, uncollected, kind):
    """Where modules are shared, torch.export leaves namesakes of their classes about until the next collection."""
    bank = kind(8000, 2)
    bank.save(tmp_path / "bank.json")
    model = nn.Sequential(fb.Analysis(bank), fb.Synthesis(bank))
    torch.export.export(model, (torch.randn(1, 500),), strict=False)
    assert type(fb.load(tmp_path / "bank.json")) is kind


def test_a_task_is_found_by_name_after_an_export(uncollected, capsys):
    task = Classify(8000, classes=["a", "b"], n_filters=2).eval()
    torch.export.export(nn.Sequential(task), (torch.randn(1, 2000),), strict=False)
    with pytest.raises(SystemExit):
        main(["fit", "--model", "Classify", "--print_config"])
    assert "class_path: filterbank.training.Classify" in capsys.readouterr().out
