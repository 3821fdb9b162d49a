"""Bank files and checkpoints: old, damaged or too large."""

import contextlib
import io as streams
import json
import struct
import sys
import zipfile

import numpy as np
import pytest
import torch
from helpers import ROOT, error, fit, python, uneven_bank, write_noise
from hypothesis import given
from hypothesis import strategies as st

from filterbank import Gammatone
from filterbank.io import load_events
from filterbank.training import Classify
from filterbank.training.checkpoints import read_checkpoint

STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@given(st.integers(0, 99), st.sampled_from(["peak", "energy", "none"]), st.booleans(), st.sampled_from([None, 32.0]))
def test_banks_read_back_equal(scratch, seed, norm, carrier, own_clock):
    bank = uneven_bank(norm=norm, carrier=carrier, samples_per_period=own_clock).freeze("phase")
    for leaf in bank.parameters():
        leaf.data += torch.randn(5, generator=torch.Generator().manual_seed(seed))
    bank.save(scratch / "a.json")
    loaded = Gammatone.load(scratch / "a.json")
    assert loaded.arguments() == bank.arguments() | {
        name: pytest.approx(row.tolist(), rel=1e-11) for name, row in bank.physical().items()
    }
    assert error(loaded.double().kernels(), bank.double().kernels()) < 1e-10


def test_stored_files_of_every_released_format_still_open(tmp_path, corpus, no_report):
    bank = Gammatone.load(STORED / "bank-1.json")
    assert (bank.sample_rate, bank.kernel_size, bank.norm, bank.trainable) == (8000, 300, "energy", ("order", "gain"))
    values = [bank.center_freq, bank.bandwidth, bank.order, bank.gain, bank.phase]
    assert error(torch.stack(values), torch.tensor([[500, 1500], [80, 190], [2.5, 5], [1, -0.5], [0, 1.0]])) < 1e-6
    for name in ("events-1.csv", "events-1.npz"):
        assert [part.tolist() for part in load_events(STORED / name, 16000)] == [[-8, 200], [1, 0], [0.5, -2]]
    run = fit(tmp_path, "--ckpt_path", STORED / "fit-1.ckpt", "--trainer.max_epochs", 2)
    assert json.loads((run / "summary.json").read_text())["steps"] == 4
    again = fit(tmp_path, "--config", STORED / "config-1.yaml", "--trainer.max_epochs", 2)
    # The checkpoint goes on in its own units, in which an order moves 4% more slowly than in a new run.
    assert error(*(Gammatone.load(folder / "bank.json").order for folder in (run, again))) < 5e-3


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_classifier_gives_its_stored_logits(version):
    task = Classify.load_from_checkpoint(STORED / f"classify-{version}.ckpt", weights_only=True)
    assert task.classes == ["high", "low"]
    logits = task(torch.sin(torch.arange(800.0) ** 2 / 900)[None], torch.tensor([800]))
    assert logits[0].tolist() == pytest.approx(json.loads((STORED / f"classify-{version}.json").read_text()), abs=1e-3)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_newer_damaged_and_pickled_files_are_refused(tmp_path):
    (tmp_path / "a.json").write_text((STORED / "bank-1.json").read_text().replace('version": 1', 'version": 9'))
    np.savez(tmp_path / "a.npz", **dict(np.load(STORED / "events-1.npz")) | {"format_version": 9})
    torch.save(read_checkpoint(STORED / "fit-1.ckpt") | {"filterbank": {"format_version": 9}}, tmp_path / "a.ckpt")
    np.savez(tmp_path / "b.npz", time=np.array([Trap()]), channel=[0])
    torch.save({"filterbank": Trap()}, tmp_path / "b.ckpt")
    whole = (STORED / "fit-1.ckpt").read_bytes()
    (tmp_path / "c.ckpt").write_bytes(whole[:-50])
    weights = read_checkpoint(STORED / "fit-1.ckpt")["state_dict"]["bank.raw_order"].numpy().tobytes()
    (tmp_path / "d.ckpt").write_bytes(whole.replace(weights, weights[::-1]))
    readers = {".json": Gammatone.load, ".npz": lambda path: load_events(path, 8000), ".ckpt": read_checkpoint}
    for path in tmp_path.iterdir():
        with pytest.raises(
            ValueError, match=f"{path.name} " + ("has format version 9.*upgrade" if path.stem == "a" else ".*damaged")
        ):
            readers[path.suffix](path)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    bank = uneven_bank()
    bank.save(tmp_path / "a.json")
    bank.raw_gain.data[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        bank.save(tmp_path / "a.json")
    assert Gammatone.load(tmp_path / "a.json").gain[0] == 1.5


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
def test_sizes_over_the_limits_are_refused_under_a_memory_cap(tmp_path):
    header = streams.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("time.npy", header.getvalue())
    write_noise(tmp_path / "huge.flac")
    with contextlib.closing((tmp_path / "huge.flac").open("r+b")) as file:
        file.seek(22)
        file.write(struct.pack(">I", 2**32 - 1))  # the low bits of the stream's length
    write_noise(tmp_path / "slow.wav", 40000, rate=1)
    code = """if True:
        import resource, soundfile, torch, filterbank as fb
        import filterbank.backends.cpu.runtime
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
        for case in [
            lambda: fb.Gammatone(16000, 10**9),
            lambda: fb.Gammatone(16000, kernel_size=10**10),
            lambda: fb.Gammatone(16000, 4000, kernel_size=10**6),
            lambda: fb.Gammatone(10**6, bandwidth=0.2),
            lambda: fb.Gammatone(10**12),
            lambda: fb.Analysis(fb.Gammatone(16000, 2000), engine="masked"),
            lambda: fb.Cochleagram(fb.Gammatone(16000), win_length=10**10),
            lambda: fb.matching_pursuit(fb.Gammatone(16000), torch.ones(9), 10**10),
            lambda: fb.matching_pursuit(fb.Gammatone(16000, 2000), torch.ones(9)),
            lambda: fb.matching_pursuit(fb.Gammatone(16000), torch.ones(1).expand(10**9)),
            lambda: fb.io.load_events("huge.npz", 16000),
            lambda: fb.io.load_audio("slow.wav", 192000),
        ]:
            try:
                case()
            except ValueError as error:
                print("over the limit of" in str(error))
        print(len(fb.io.load_audio("huge.flac")[0]) == 2000)
    """
    assert python("-c", code, cwd=tmp_path).split() == ["True"] * 13
