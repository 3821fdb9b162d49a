"""What keeps the package working when torch, Numba, Triton or the platform is another."""

import importlib
import operator
import os
import shutil

import pytest
import torch
from helpers import ROOT, error, needs_triton, python, results, uneven_bank
from torch import nn

from filterbank import Analysis, Cochleagram, Events, Synthesis, detached
from filterbank.backends.cpu import runtime, sources
from filterbank.core import private_torch
from filterbank.export import export_layer


def ordinary_calls():
    bank, x = uneven_bank(), torch.randn(2, 400, generator=torch.Generator().manual_seed(0))
    layer, time = Cochleagram(bank), torch.arange(0, 400, 50)
    view, foreign = detached(layer), detached(nn.Sequential(layer, nn.Tanh()))
    found = results(lambda x: layer(x) * view(x) + foreign(x), x, list(layer.parameters()))
    found += results(Analysis(bank), x, list(bank.parameters()))
    found.append(Synthesis(bank)(Events(time, time % 5, x[0, :8]), length=400))
    with torch.no_grad():
        state = view.step(x[:, :150])[1]
        bank.raw_gain *= 2
        return [*found, view.step(x[:, 150:], state)[0]]


@pytest.fixture
def hide(monkeypatch):
    """Look torch's private names up again while one is gone. Torch itself needs it, so it is then put back."""

    def without(path):
        owner, _, name = f"torch.{path}".rpartition(".")
        with monkeypatch.context() as patch:
            patch.delattr(importlib.import_module(owner), name, raising=False)
            importlib.reload(private_torch)

    before = dict(vars(private_torch))
    yield without
    vars(private_torch).update(before)


@pytest.mark.parametrize(
    ("path", "flag"),
    [
        ("compiler._is_exporting_flag", "_SEES_EXPORT"),
        ("_C._are_functorch_transforms_active", "_SEES_TRANSFORMS"),
        ("autograd.forward_ad._current_level", "_SEES_TRANSFORMS"),
        ("_C._len_torch_dispatch_stack", "_SEES_DISPATCH_MODES"),
        ("_assert_async", "_ASSERTS_ON_DEVICE"),
    ],
)
def test_ordinary_calls_are_right_without_a_private_name_of_torch(hide, path, flag):
    want = ordinary_calls()
    hide(path)
    assert operator.attrgetter(flag)(private_torch) is False
    assert max(map(error, ordinary_calls(), want)) < 2e-3
    assert private_torch.assert_on_device(torch.tensor(True), "") == (path != "_assert_async")


def test_ordinary_calls_are_right_without_a_module_s_tables_or_torch_s_threads(monkeypatch, threads):
    threads(2)
    want = ordinary_calls()
    monkeypatch.setattr(private_torch, "HAS_TABLES", False)
    monkeypatch.delattr(torch._C, "__file__")
    monkeypatch.setattr(runtime, "_openmp", private_torch.openmp())
    assert runtime._openmp is None
    assert max(map(error, ordinary_calls(), want)) < 1e-6


def test_a_state_dict_loads_though_torch_never_calls_the_private_methods(monkeypatch):
    for name in ("_load_from_state_dict", "_save_to_state_dict"):
        monkeypatch.delattr(private_torch.SeesStateDicts, name)
    old, new = (Cochleagram(uneven_bank(bandwidth=width), align=True) for width in (20.0, 200.0))
    assert old.advances != new.advances
    new.load_state_dict(old.state_dict())
    x = torch.randn(4000)
    assert torch.equal(new(x), old(x))
    assert new.bank.kernel_size == old.bank.kernel_size


@pytest.mark.slow
def test_a_layer_exports_without_the_private_names(tmp_path, hide, monkeypatch):
    hide("compiler._is_exporting_flag")
    monkeypatch.setattr(private_torch, "importlib", None)
    assert export_layer(Cochleagram(uneven_bank(2, f_min=900), compression="log"), tmp_path / "a.pt2") < 1e-4


def test_a_kernel_runs_without_numba_s_private_cache(monkeypatch):
    monkeypatch.delattr("numba.core.caching.FunctionCache")
    double = runtime.kernel(lambda x: 2 * x)
    assert double(21) == 42
    assert double.stats.cache_path is None


def test_a_kernel_s_cache_follows_its_own_sources_and_no_others(tmp_path):
    def fingerprints(name, changed=None):
        package = shutil.copytree(ROOT / "filterbank", tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        if changed:
            (package / changed).write_text((package / changed).read_text() + "# another\n")
        return [sources.fingerprint(package / f"ops/{path}.py") for path in ("energy/cpu/kernels", "haircell/cpu")]

    before = fingerprints("before")
    for changed, want in [
        ("ops/energy/sections.py", [True, False]),
        ("ops/energy/cpu/cascade.py", [True, False]),
        ("backends/cpu/simd.py", [True, True]),
        ("ops/pursuit/cpu.py", [False, False]),
    ]:
        assert list(map(operator.ne, fingerprints(changed.replace("/", "-"), changed), before)) == want, changed


@needs_triton
@pytest.mark.slow
def test_triton_compiles_again_when_a_constant_of_the_design_changes():
    code = """if True:
        import importlib
        from filterbank.ops.energy import sections
        from filterbank.ops.energy.triton import design
        for change in (1, 1, 2):
            sections.ROUNDING *= change
            print(importlib.reload(design).design.cache_key.replace(" ", ""))
    """
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    first, same, changed = python("-c", code, env=env).split()
    assert first == same != changed


def test_the_tests_are_collected_without_posix_signals(monkeypatch):
    for name in ("signal.SIGKILL", "os.killpg", "os.setsid", "os.fork"):
        monkeypatch.delattr(name, raising=False)
    for path in (ROOT / "tests").rglob("test_*.py"):
        if "signal" in (text := path.read_text("utf-8")):
            names = {"__name__": "collected", "__file__": str(path)}
            exec(compile(text, path, "exec"), names)
            assert any(name.startswith("test_") for name in names)
