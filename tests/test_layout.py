"""What import-linter's contracts leave open."""

import graphlib
import inspect

import grimp
import pytest
import torch

from filterbank import Analysis, Cochleagram, Equalizer, Gammatone, ops
from filterbank.backends import choice


@pytest.mark.parametrize(
    ("package", "known"), [("filterbank", "ops.energy.cpu.stream"), ("experiments", "examples.denoiser")]
)
def test_no_module_imports_itself_by_any_path(package, known):
    """Imports inside functions count, and so do those between a package and its own modules."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert any(f"{package}.{known}" in found for found in imports.values())  # It is imported only inside functions.
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("operation", ["taps", "convolve", "energy", "pcen", "scatter", "haircell"])
def test_each_back_end_has_the_functions_of_its_protocol(operation):
    op = getattr(ops, operation).op
    wanted = {name: inspect.signature(f) for name, f in vars(op.Backend).items() if not name.startswith("_")}
    for name in {name for names in op.ENGINES.values() for name in names if choice.HAS_TRITON or "triton" not in name}:
        for function, signature in wanted.items():
            inspect.signature(getattr(op.DISPATCH.load(name), function)).bind(
                **dict.fromkeys(list(signature.parameters)[1:])
            )


@pytest.mark.parametrize(
    ("operation", "call"),
    [
        (ops.energy.op, lambda bank, x: Cochleagram(bank)(x)),
        (ops.convolve.op, lambda bank, x: Analysis(bank)(x)),
        (ops.equalize.whole, lambda bank, x: Equalizer(bank, hop_length=64, delay=8)(x, x.new_ones(1, 3, 2**20))),
    ],
)
def test_a_back_end_at_the_head_of_auto_is_asked_for_a_long_signal_off_the_cpu(monkeypatch, operation, call):
    class Asked(Exception):
        pass

    def load(name):
        raise Asked(name)

    monkeypatch.setitem(operation.ENGINES, "auto", ("mine", *operation.ENGINES["auto"]))
    monkeypatch.setattr(operation.DISPATCH, "load", load)
    with pytest.raises(Asked, match="mine"):
        call(Gammatone(8000, 3).to("meta"), torch.empty(1, 2**26, device="meta"))
