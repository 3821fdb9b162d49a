"""Programs written against version 1 keep working, and what it stored keeps opening."""

import importlib
import json
import shutil

import numpy as np
import pytest
import released
import torch
from helpers import ROOT, error

from filterbank import Events
from filterbank.cli import main

STORED = ROOT / "tests/stored"
pytestmark = pytest.mark.filterwarnings("ignore:.*too thin to invert")


def assert_as_stored(got, want):
    """The recursion promises 1e-3 in values and 1e-2 in gradients. It is held ten times closer to its own past."""
    assert got.keys() == want.keys()
    errors = {name: error(got[name], want[name]) for name in want}
    assert {name: e for name, e in errors.items() if not e <= (1e-3 if "gradient" in name else 1e-4)} == {}


def test_outputs_and_gradients_are_as_released():
    assert_as_stored(released.outputs(), torch.load(STORED / "outputs-1.pt"))


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_name_takes_its_released_arguments(version):
    """Each file has the names that its release added or changed."""
    now = released.surface()
    for name, old in json.loads((STORED / f"surface-{version}.json").read_text()).items():
        assert name in now
        if old is not None:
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


def test_a_released_state_dict_loads():
    stored, model = torch.load(STORED / "state-1.pt"), released.model()
    model.load_state_dict(stored["state"])
    assert_as_stored(released.run(model), stored["results"])


def test_modules_saved_whole_load_and_their_views_stay_detached():
    whole = torch.load(STORED / "module-1.pt", weights_only=False)
    model, want = whole["model"], torch.load(STORED / "state-1.pt")["results"]
    got = released.run(model)
    assert_as_stored(got, want)
    assert {name for name, out in got.items() if not out.requires_grad} == {"view", "foreign view", "loss"}
    assert model["view"].bank.raw_gain is model["front"].bank.raw_gain
    assert error(torch.jit.script(model["front"])(released.sweep()), want["front"]) < 1e-3
    with torch.no_grad():
        assert error(model["front"].step(released.sweep()[130:], whole["stream"])[0], want["front"][:, 3:]) < 1e-4
    assert type(whole["events"]) is Events
    assert "in 1 steps" in str(whole["report"])
    fit, classify = whole["tasks"]
    assert fit.synthesis.bank is fit.bank
    assert error(classify(released.sweep()[None], torch.tensor([400])), whole["logits"]) < 1e-3


def test_a_released_features_folder_is_recognised_and_reproduced(tmp_path, capsys):
    out = shutil.copytree(STORED / "features-1", tmp_path / "out")
    command = ["features", str(ROOT / "data/speech/synthetic-0.flac"), "--n_filters", "4", "--out", str(out)]
    assert main(command) == 0
    assert "1 already there" in capsys.readouterr().out
    assert main([*command, "--overwrite"]) == 0
    assert error(*(torch.from_numpy(np.load(f / "synthetic-0.npy")) for f in (out, STORED / "features-1"))) < 1e-4
