import importlib.metadata
import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read once, when the kernels are first imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for subprocesses
    torch.set_num_threads(1)
os.environ.setdefault("MPLBACKEND", "Agg")
collect_ignore = ["stand_in.py"]  # It changes torch for good, so it runs only in a process of its own.

try:
    import hypothesis
except ImportError:  # The parity suite alone runs without it.
    pass
else:
    hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
    hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _poisoned_buffers(monkeypatch):
    """NaN, or -1, in each buffer that a CPU kernel is given to fill, so that anything left unwritten shows."""
    from filterbank.backends.cpu import runtime

    poisoned = lambda shape, dtype: np.full(shape, -1 if np.dtype(dtype).kind == "i" else np.nan, dtype)  # noqa: E731
    monkeypatch.setattr(runtime, "_allocate", poisoned)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FILTERBANK_TEST_DATA"):
        pytest.skip("needs real recordings: set FILTERBANK_TEST_DATA as data/README.md describes")
    return Path(os.environ["FILTERBANK_TEST_DATA"])


@pytest.fixture(scope="session")
def clips(real_data):
    from experiments.speech import six_clips

    return six_clips()


@pytest.fixture
def threads():
    """Lets a test set torch's thread count."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def pytest_collection_modifyitems(items):
    """`make gpu-check` shares the tests among processes, since compiling kernels is most of their time."""
    if shard := os.environ.get("FILTERBANK_TEST_SHARD"):
        index, count = map(int, shard.split("/"))
        items[:] = items[index::count]


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from helpers import write_noise

    folder = tmp_path_factory.mktemp("corpus")
    for index in range(5):
        write_noise(folder / f"take {index}.wav", 0.2 + 0.03 * index, seed=index)
    return folder


@pytest.fixture
def no_report(monkeypatch):
    """Skip drawing the report, which is most of a tiny run's time."""
    monkeypatch.setattr("filterbank.training.run.Run._write_report", lambda *args: None)


@pytest.fixture(scope="session", autouse=True)
def _interpreter_loop_bounds():
    """Triton 3.6's interpreter takes int() of one-element arrays, which NumPy 2.4 refuses."""
    if not os.environ.get("TRITON_INTERPRET") or importlib.util.find_spec("triton") is None:
        return
    if importlib.metadata.version("triton").startswith("3.6."):
        from triton.runtime import interpreter

        original = interpreter._patch_lang_tensor

        def patch(tensor, scope):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = patch
