"""The layers run wherever Numba can't compile or cache."""

import errno
import json
import os
import zipfile

import pytest
import torch
from helpers import ROOT, python

from filterbank.backends.cpu import runtime

EVERY_LAYER = """
import json, sys, warnings
{before}
import torch, filterbank as fb
torch.manual_seed(0)
bank, x = fb.Gammatone(8000, 4, f_min=900), torch.randn(400)
cell, equalizer = fb.HairCell(8000), fb.Equalizer(bank, hop_length=40, delay=20)
front, bands = fb.Cochleagram(bank), fb.Analysis(bank)(x)
outs = [front(x), cell(bands), fb.Synthesis(bank)(fb.matching_pursuit(bank, x, 3), length=400), fb.Ear(8000, level=80)(x)]
outs.append(fb.CochleagramLoss(bank)(x.clone().requires_grad_(), x.flip(0)))
with torch.no_grad():
    outs += [front.step(x)[0], fb.Analysis(bank).step(x[:50])[0], equalizer.step(x, torch.ones(4, 10))[0]]
sum(out.sum() for out in outs).backward()
found = [float(out.detach().norm()) for out in (*outs, bank.raw_order.grad)]
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.parametrize("before", ["import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", "sys.modules['numba'] = None"])
def test_the_layers_run_where_numba_cannot_compile(before):
    with torch.random.fork_rng():
        exec(EVERY_LAYER.format(before=""), here := {})
    assert json.loads(python("-c", EVERY_LAYER.format(before=before))) == pytest.approx(here["found"], rel=1e-2)


SMALL_KERNEL = "import sys; sys.path.insert(0, sys.argv[1]); from filterbank.backends.cpu import trial; print(trial.passes(), trial.__file__)"


@pytest.mark.slow
def test_a_kernel_compiles_from_a_zip_and_past_a_damaged_cache(tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for path in (ROOT / "filterbank").rglob("*.py"):
            archive.write(path, path.relative_to(ROOT))
    assert python("-c", SMALL_KERNEL, tmp_path / "app.zip", cwd=tmp_path).startswith(f"True {tmp_path}")
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for pattern, kept in (("none", 0), ("*.nbi", 0), ("*.nbc", 100)):
        for path in (damaged := list((tmp_path / "cache").rglob(pattern))):
            path.write_bytes(path.read_bytes()[:kept])
        assert python("-c", SMALL_KERNEL, ROOT, env=env).startswith("True")
        assert pattern == "none" or damaged[0].stat().st_size > kept


def test_a_kernel_runs_though_its_cache_cannot_be_written(monkeypatch):
    tried = []

    def full(*args):
        tried.append(args)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full)
    assert runtime.kernel(lambda x: x + 1)(2) == 3
    assert tried
