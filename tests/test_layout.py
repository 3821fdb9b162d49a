"""What import-linter's contracts leave open."""

import graphlib

import grimp
import pytest

from filterbank import ops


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
