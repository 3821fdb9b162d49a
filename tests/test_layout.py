"""What import-linter's contracts leave open."""

import graphlib

import grimp
import pytest
import torch

from filterbank import Analysis, Cochleagram, Equalizer, Gammatone, ops
from filterbank.backends.choice import Engine


def test_no_module_imports_itself_by_any_path():
    """Imports inside functions count, and so do those between a package and its own modules."""
    graph = grimp.build_graph("filterbank", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "filterbank.ops.energy.cpu" in imports["filterbank.ops.energy.op"]
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("operation", ["taps", "convolve", "energy", "pcen", "scatter", "haircell"])
def test_an_unknown_back_end_is_an_error(operation):
    with pytest.raises(ValueError, match=f"{operation} has no back end named 'abacus'"):
        getattr(ops, operation).op.load("abacus")


@pytest.mark.parametrize(
    ("operation", "call"),
    [
        (ops.energy, lambda bank, x: Cochleagram(bank)(x)),
        (ops.convolve, lambda bank, x: Analysis(bank)(x)),
        (ops.equalize, lambda bank, x: Equalizer(bank, hop_length=64, delay=8)(x, x.new_ones(1, 3, 2**20))),
    ],
)
def test_a_back_end_at_the_head_of_auto_is_asked_for_a_long_signal_off_the_cpu(monkeypatch, operation, call):
    class Asked(Exception):
        pass

    def load(name):
        raise Asked(name)

    monkeypatch.setitem(operation.ENGINES, "auto", Engine(("mine", *operation.ENGINES["auto"].backends)))
    monkeypatch.setattr(getattr(operation, "op", operation), "load", load)
    with pytest.raises(Asked, match="mine"):
        call(Gammatone(8000, 3).to("meta"), torch.empty(1, 2**26, device="meta"))
