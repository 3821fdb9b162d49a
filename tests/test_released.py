"""Programs written against an earlier release keep working, and what it stored keeps opening."""

import json
import shutil

import numpy as np
import pytest
import released
import released_2
import released_3
import released_4_times
import torch
from helpers import ROOT, error, fit, needs_torchscript, summary
from safetensors.torch import load_file

import filterbank as fb
from filterbank import Events
from filterbank.cli import main

STORED = ROOT / "tests/stored"
THIRD = STORED / "3"
RELEASES = pytest.mark.parametrize(("version", "release"), [(1, released), (2, released_2)], ids=["1", "2"])
pytestmark = pytest.mark.filterwarnings("ignore:.*too thin to invert")


def assert_as_stored(got, want):
    """The recursion promises 1e-3 in values and 1e-2 in gradients. It is held ten times closer to its own past."""
    assert got.keys() == want.keys()
    errors = {name: error(got[name], want[name]) for name in want}
    assert {name: e for name, e in errors.items() if not e <= (1e-3 if "gradient" in name else 1e-4)} == {}


@RELEASES
def test_outputs_and_gradients_are_as_released(version, release):
    got, want = release.outputs(), torch.load(STORED / f"outputs-{version}.pt")
    for name in [name for name in want if name.startswith("chirps, gradient")]:  # The release's were the less exact.
        assert error(got.pop(name), want.pop(name)) < 1e-2
    assert_as_stored(got, want)


@RELEASES
def test_a_released_state_dict_loads(version, release):
    stored, model = torch.load(STORED / f"state-{version}.pt"), release.model()
    model.load_state_dict(stored["state"])
    assert_as_stored(release.run(model), stored["results"])


def test_modules_saved_whole_load_and_their_views_stay_detached():
    whole = torch.load(STORED / "module-1.pt", weights_only=False)
    model, want = whole["model"], torch.load(STORED / "state-1.pt")["results"]
    got = released.run(model)
    assert_as_stored(got, want)
    assert {name for name, out in got.items() if not out.requires_grad} == {"view", "foreign view", "loss"}
    assert model["view"].bank.raw_gain is model["front"].bank.raw_gain
    with pytest.raises(TypeError, match="state must be None or"):
        model["front"].step(released.sweep(), whole["stream"])
    assert type(whole["events"]) is Events
    assert "in 1 steps" in str(whole["report"])
    task, classify = whole["tasks"]
    assert task.synthesis.bank is task.bank
    assert error(classify(released.sweep()[None], torch.tensor([400])), whole["logits"]) < 1e-3


def test_the_second_release_s_pickles_load():
    whole = torch.load(STORED / "module-2.pt", weights_only=False)
    model, want = whole["model"], torch.load(STORED / "state-2.pt")["results"]
    got = released_2.run(model)
    assert_as_stored(got, want)
    assert not got["view"].requires_grad
    assert model["view"].bank.raw_gain is model["aligned"].bank.raw_gain
    assert len(whole["report"].latency) == 6
    task, classify = whole["tasks"]
    assert task.synthesis.bank is task.bank
    assert error(classify(released.sweep()[None], torch.tensor([400])), whole["logits"]) < 1e-3


@needs_torchscript
@pytest.mark.parametrize(("version", "name"), [(1, "front"), (2, "aligned")])
def test_a_module_saved_whole_can_be_scripted(version, name):
    layer = torch.load(STORED / f"module-{version}.pt", weights_only=False)["model"][name]
    want = torch.load(STORED / f"state-{version}.pt")["results"][name]
    assert error(torch.jit.script(layer)(released.sweep()), want) < 1e-3


def test_a_released_features_folder_is_recognised_and_reproduced(tmp_path, capsys):
    out = shutil.copytree(STORED / "features-1", tmp_path / "out")
    command = ["features", str(ROOT / "data/speech/synthetic-0.flac"), "--n_filters", "4", "--out", str(out)]
    assert main(command) == 0
    assert "1 already there" in capsys.readouterr().out
    assert main([*command, "--overwrite"]) == 0  # That puts the top band's level right.
    assert error(*(torch.from_numpy(np.load(f / "synthetic-0.npy"))[:-1] for f in (out, STORED / "features-1"))) < 1e-4


@pytest.fixture
def third():
    return torch.load(THIRD / "state.pt")


def assert_as_third(layers, want):
    with torch.no_grad():
        got = released_3.run(layers)
    assert_as_stored({name: got[name] for name in want}, want)


@pytest.mark.parametrize("way", ["torch", "safetensors", "meta", "over a new one", "bfloat16"])
def test_the_third_release_s_state_dict_loads(third, way):
    with torch.device("meta" if way == "meta" else "cpu"):
        layers, state, want = released_3.layers(), third["state"], dict(third["results"])
    if way == "safetensors":  # which loses torch's note of each module's version
        state = {key.removeprefix("layers."): v for key, v in load_file(THIRD / "pretrained/model.safetensors").items()}
    if way == "over a new one":  # Nothing tells the release of a PCEN's entries, if it stands alone.
        state = layers.state_dict() | state
        del want["pcen"]
    (layers.bfloat16() if way == "bfloat16" else layers).load_state_dict(state, assign=way == "meta")
    assert_as_third(layers, want)
    assert not any(leaf.any() for name, leaf in layers.named_parameters() if name.split(".")[0] in want)
    again = released_3.layers()
    again.load_state_dict(layers.state_dict())
    assert_as_third(again, want)


def test_parameters_alone_load_from_either_release(third):
    layers = released_3.layers()
    layers.load_state_dict({name: third["state"][name] for name, _ in layers.named_parameters()}, strict=False)
    assert_as_third(layers, {name: third["results"][name] for name in ("aligned", "chirps", "mel", "pcen")})
    trained, other = released_3.layers(), released_3.layers()
    released_3.train(trained, released_3.adam(trained))
    other.load_state_dict(dict(trained.named_parameters()), strict=False)
    assert_as_third(other, released_3.run(trained))


def test_a_saved_folder_of_transformers_loads(third, tmp_path):
    model = released_3.Model.from_pretrained(THIRD / "pretrained")
    assert_as_third(model.layers, third["results"])
    model.save_pretrained(tmp_path)
    assert_as_third(released_3.Model.from_pretrained(tmp_path).layers, third["results"])


@pytest.mark.parametrize("way", ["state dicts", "pickle"])
def test_a_user_s_own_loop_goes_on_as_it_would_have(third, way):
    if way == "pickle":
        layers, optimizer = torch.load(THIRD / "module.pt", weights_only=False).values()
    else:
        optimizer = released_3.adam(layers := released_3.layers())
        layers.load_state_dict(third["state"])
        optimizer.load_state_dict(torch.load(THIRD / "state.pt")["optimizer"])
    assert_as_third(layers, third["results"])
    released_3.train(layers, optimizer)
    assert_as_third(layers, torch.load(THIRD / "resumed.pt"))
    for layer in layers.values():
        layer.reset_parameters()
    assert_as_third(layers, released_3.run(released_3.layers()))


@pytest.mark.parametrize("method", released_3.METHODS)
def test_a_checkpoint_resumes_to_the_bank_that_it_would_have(tmp_path, no_report, method):
    run = fit(tmp_path, "--ckpt_path", THIRD / f"{method}.ckpt", "--trainer.max_epochs", 2)
    got, want = (fb.load(path).physical() for path in (run / "bank.json", THIRD / f"{method}-resumed.json"))
    assert_as_stored(got, want)


@pytest.mark.parametrize("name", ["aligned", "outgrown", "mel"])
def test_a_layer_file_opens_and_its_kernel_grows_unless_it_was_cut(third, name):
    layer = fb.load(THIRD / f"{name}.json")
    assert error(layer(released.sweep()), third["results"][name]) < 1e-4
    size = layer.bank.kernel_size
    layer.bank.raw_bandwidth.data -= 1
    assert (layer.bank.kernel_size > size) == (name != "outgrown")


@pytest.mark.parametrize("name", released_3.sources(THIRD))
def test_features_through_a_stored_file_are_recognised_as_done(tmp_path, capsys, name):
    out = shutil.copytree(THIRD / f"features-{name}", tmp_path / "out")
    assert main(released_3.features(*released_3.sources(THIRD)[name], out)) == 0
    assert "1 already there" in capsys.readouterr().out


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", released_3.sources(THIRD))
def test_features_are_recognised_though_another_torch_rounds_otherwise(tmp_path, capsys, monkeypatch, name, earlier):
    words = released_3.features(*released_3.sources(THIRD)[name], tmp_path / "out")
    if earlier:
        shutil.copytree(THIRD / f"features-{name}", tmp_path / "out")
    else:
        assert main(words) == 0
    sigmoid = torch.Tensor.sigmoid
    monkeypatch.setattr(torch.Tensor, "sigmoid", lambda x: sigmoid(x) * (1 + 2**-52))
    assert main(words) == 0
    assert "1 already there" in capsys.readouterr().out


def test_the_formats_that_came_with_the_start_open(tmp_path, no_report):
    folder = STORED / "4"
    stored, fresh = torch.load(folder / "frames.pt"), fb.Gammatonegram(fb.Gammachirp(8000, 5, f_min=300), n_fft=200)
    fresh.load_state_dict(stored["state"])
    for layer in (fresh, fb.load(folder / "gammatonegram.json"), torch.load(folder / "module.pt", weights_only=False)):
        assert error(layer(stored["input"]), stored["output"]) < 1e-4
    task = fb.training.FitBank.load_from_checkpoint(folder / "fit.ckpt")
    assert error(task.bank.kernels(), fb.load(folder / "bank.json").kernels()) < 1e-5
    assert summary(fit(tmp_path, "--ckpt_path", folder / "fit.ckpt", "--trainer.max_epochs", 2))["steps"] == 8
    resumed = fit(tmp_path, "--ckpt_path", folder / "newton.ckpt", "--trainer.max_steps", -1, "--model.steps", 5)
    assert summary(resumed)["steps"] == 5  # The learner knew that it had taken two.


def test_the_formats_that_came_with_exact_times_open(tmp_path, capsys):
    folder, fresh = STORED / "4", released_4_times.layers()
    stored = torch.load(folder / "times.pt", weights_only=False)
    fresh.load_state_dict(stored["state"])
    for name, want in stored["outputs"].items():
        for layer in (fresh[name], stored["model"][name], fb.load(folder / f"{name}.json")):
            assert error(layer(released.sweep()[..., :600]), want) < 1e-4
    out = shutil.copytree(folder / "envelopes", tmp_path / "out")
    assert main(released_4_times.envelopes(out)) == 0
    assert "1 already there" in capsys.readouterr().out
    assert main([*released_4_times.envelopes(out), "--overwrite"]) == 0
    assert error(*(torch.from_numpy(np.load(f / "synthetic-0.npy")) for f in (out, folder / "envelopes"))) < 1e-4
    assert json.loads((out / "frames.json").read_text())["frame_rate"] == 29.97
    assert fb.training.Classify.load_from_checkpoint(folder / "classify.ckpt").clip_seconds == 0.5
