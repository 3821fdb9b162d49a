import ctypes
import gc
import importlib.metadata
import importlib.util
import os
import platform
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # NumPy and torch read these as they load. Each worker has one core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read once, when the kernels are first imported.
if platform.libc_ver()[0] == "glibc":  # Keep freed memory: the float64 references spend half their time on fresh pages.
    ctypes.CDLL(None).mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
    ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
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
    from experiments.shared.speech import six_clips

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


def pytest_collection_finish():
    """Compilers and exporters make millions of objects, and each full collection would walk all of torch again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_unconfigure():
    gc.unfreeze()  # Triton reports what is never collected as a leak.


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
    monkeypatch.setattr("filterbank.training.callbacks.finish.Finish._write_report", lambda *args: None)


@pytest.fixture(scope="session", autouse=True)
def _triton_interpreter():
    if not os.environ.get("TRITON_INTERPRET") or importlib.util.find_spec("triton") is None:
        return
    from triton.runtime import interpreter

    # A launch patches the whole language, and so does each helper that the kernel calls. Once per file will do.
    patched, patch_language, launch = set(), interpreter._patch_lang, interpreter.GridExecutor.__call__

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh

    if importlib.metadata.version("triton").startswith("3.6."):  # It takes int() of arrays, which NumPy 2.4 refuses.
        original = interpreter._patch_lang_tensor

        def patch(tensor, scope):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = patch
