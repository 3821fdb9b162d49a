"""Programs written against an earlier release keep working, and what it stored keeps opening."""

import importlib
import json
import shutil

import numpy as np
import pytest
import released
import released_2
import torch
from helpers import ROOT, error, needs_torchscript

from filterbank import Events
from filterbank.cli import main

STORED = ROOT / "tests/stored"
RELEASES = pytest.mark.parametrize(("version", "release"), [(1, released), (2, released_2)], ids=["1", "2"])
# A default that was improved on purpose. Stored configs name the old value, and so keep it.
NEW_DEFAULTS = {("filterbank.training.LabelledFolder", "max_seconds"): "None"}
pytestmark = pytest.mark.filterwarnings("ignore:.*too thin to invert")


def assert_as_stored(got, want):
    """The recursion promises 1e-3 in values and 1e-2 in gradients. It is held ten times closer to its own past."""
    assert got.keys() == want.keys()
    errors = {name: error(got[name], want[name]) for name in want}
    assert {name: e for name, e in errors.items() if not e <= (1e-3 if "gradient" in name else 1e-4)} == {}


@RELEASES
def test_outputs_and_gradients_are_as_released(version, release):
    assert_as_stored(release.outputs(), torch.load(STORED / f"outputs-{version}.pt"))


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_name_takes_its_released_arguments(version):
    """Each file has the names that its release added or changed."""
    now = released.surface()
    for name, old in json.loads((STORED / f"surface-{version}.json").read_text()).items():
        assert name in now
        if old is not None:
            old = [[own, kind, NEW_DEFAULTS.get((name, own), default)] for own, kind, default in old]
            assert [argument for argument in old if argument not in now[name]] == [], name
            placed = [argument for argument in old if argument[1] == "POSITIONAL_OR_KEYWORD"]
            assert now[name][: len(placed)] == placed, name
            assert all(default is not None for _, _, default in (a for a in now[name] if a not in old)), name


@pytest.mark.parametrize(
    "path",
    [
        "bank.Gammatone",
        "detach.detached",
        "events.Events",
        "identification.identify",
        "inversion.invert_cochleagram",
        "pursuit.matching_pursuit",
    ],
)
def test_released_module_paths_resolve(path):
    module, name = path.split(".")
    assert getattr(importlib.import_module(f"filterbank.{module}"), name) is getattr(released.fb, name)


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
    with torch.no_grad():
        assert error(model["front"].step(released.sweep()[130:], whole["stream"])[0], want["front"][:, 3:]) < 1e-4
    assert type(whole["events"]) is Events
    assert "in 1 steps" in str(whole["report"])
    fit, classify = whole["tasks"]
    assert fit.synthesis.bank is fit.bank
    assert error(classify(released.sweep()[None], torch.tensor([400])), whole["logits"]) < 1e-3


def test_the_second_release_s_pickles_load_and_their_streams_go_on():
    whole = torch.load(STORED / "module-2.pt", weights_only=False)
    model, want = whole["model"], torch.load(STORED / "state-2.pt")["results"]
    got = released_2.run(model)
    assert_as_stored(got, want)
    assert not got["view"].requires_grad
    assert model["view"].bank.raw_gain is model["aligned"].bank.raw_gain
    for (name, _), state in whole["streams"].items():
        first, rest = released_2.halves(name)
        for grad in (False, True):
            with torch.set_grad_enabled(grad):
                start, out = model[name].step(*first)[0].size(-1), model[name].step(*rest, state.detach())[0]
            assert out.size(-1) >= 6
            assert error(out, want[name][..., start : start + out.size(-1)]) < 1e-4, name
    assert len(whole["report"].latency) == 6
    fit, classify = whole["tasks"]
    assert fit.synthesis.bank is fit.bank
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
    assert main([*command, "--overwrite"]) == 0
    assert error(*(torch.from_numpy(np.load(f / "synthetic-0.npy")) for f in (out, STORED / "features-1"))) < 1e-4
