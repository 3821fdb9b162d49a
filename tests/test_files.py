"""Audio, tables, bank files and checkpoints, as people really have them."""

import contextlib
import csv
import io as streams
import json
import struct
import sys
import unicodedata
import zipfile

import numpy as np
import pytest
import soundfile
import torch
from helpers import ROOT, error, fit, python, uneven_bank, write_noise
from hypothesis import given, settings
from hypothesis import strategies as st

from filterbank import Events, Gammatone
from filterbank.core.files import read_text
from filterbank.io import audio, load_audio, load_events, resample, save_events
from filterbank.io.tables import write_table
from filterbank.training import Classify
from filterbank.training.checkpoints import read_checkpoint
from filterbank.training.data.labelled import read_labels

STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def test_every_format_loads_or_is_refused_in_one_line(real_data):
    for row in csv.DictReader((real_data / "formats/expected.csv").read_text().splitlines()):
        path = real_data / "formats" / row["file"]
        if row["error"] and path.suffix in (".m4a", ".flac"):  # libsndfile refuses these, and FFmpeg does not.
            assert load_audio(path)[0].any()
        elif row["error"]:
            with pytest.raises(ValueError, match=r"\A[^\n]*ffmpeg[^\n]*\Z") as refusal:
                load_audio(path)
            assert row["file"] in str(refusal.value)
        else:
            samples, rate = load_audio(path)
            assert (rate, samples.shape, samples.dtype) == (
                int(row["sample_rate"]),
                (int(row["frames"]),),
                torch.float32,
            )
            want = torch.from_numpy(soundfile.read(path, always_2d=True)[0].T)
            assert (load_audio(path, mono=False)[0] - want).abs().max() <= 1e-6 * max(1, want.abs().max())
            assert samples.norm() > 1.4 * want.mean(0).norm() or torch.allclose(
                samples.double(), want.mean(0), atol=1e-6
            )


def test_folders_are_searched_as_people_keep_them(tmp_path):
    for name in ("b/Été 1.WAV", "b/c/x.Flac", ".hidden/a.wav", "b/._x.wav"):
        write_noise(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    found = audio.find_audio(tmp_path)
    assert found == [str(tmp_path / "b/c/x.Flac"), str(tmp_path / "b/Été 1.WAV")]
    assert [len(load_audio(path)[0]) for path in found] == [2000, 2000]


def test_a_header_that_says_no_data_is_never_an_empty_success(tmp_path):
    want = write_noise(tmp_path / "a.wav")
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[data.index(b"data") + 4 : data.index(b"data") + 8] = bytes(4)
    (tmp_path / "a.wav").write_bytes(data)
    try:
        assert torch.equal(load_audio(tmp_path / "a.wav")[0], want)
    except ValueError as refusal:
        assert "a.wav holds no samples" in str(refusal)


@pytest.mark.parametrize("scipy", [False, True])
@pytest.mark.parametrize(("source", "target"), [(44100, 16000), (8000, 11025), (44101, 16000)])
def test_resampling_is_accurate_and_the_same_in_pieces(tmp_path, monkeypatch, scipy, source, target):
    tone = lambda rate: torch.sin(2 * torch.pi * 1000 / rate * torch.arange(3 * rate, dtype=torch.float64))  # noqa: E731
    audio.save_audio(tmp_path / "a.wav", tone(source), source)
    monkeypatch.setattr("filterbank.io.decoders.BLOCK", 30011)
    for cache in (resample._torchaudio, resample._resampler):
        cache.cache_clear()
    if scipy:
        monkeypatch.setitem(sys.modules, "torchaudio", None)
        with pytest.warns(UserWarning, match="SciPy resamples") as said:
            for _ in range(2):
                resample._torchaudio()
        assert len(said) == 1
    whole = load_audio(tmp_path / "a.wav", target)[0]
    assert error(whole[200:-200], tone(target)[200:-200]) < 1e-4
    for start in (0, 12345, 3 * target - 100):
        assert error(audio.read_segment(tmp_path / "a.wav", target, start, 777), whole[start : start + 777]) < 1e-5
    for cache in (resample._torchaudio, resample._resampler):
        cache.cache_clear()


CLEAN = "time,channel,amplitude\n0.125,0,1.5\n0.5,2,-0.25\n0.5,2,-0.25\n12.75,1,1\n"
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "a mark and old line ends": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "aligned with spaces": CLEAN.replace(",", "    ").encode(),
    "titles and gaps": ("sep=,\nÉvents by time and channel\n,,\n" + CLEAN.replace("\n", "\n,,\n\n")).encode("cp1252"),
    "shuffled, with extras": b'Note, AMPLITUDE ,Channel,Time (ms)\n"a, b",1,1.0,12750\n,-.25,2,500\n,"1.5",0,125\n,-25e-2,2,500\n',
    "quoted decimal commas": b'time,channel,amplitude\n"0,125",0,"1,5"\n"0,5",2,"-0,25"\n"0,5",2,"-0,25"\n"12,75",1,1\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_they_are_saved(scratch, form):
    (scratch / "a.csv").write_bytes(SAVED[form])
    got = [part.tolist() for part in load_events(scratch / "a.csv", 1000)]
    assert got == [[125, 500, 500, 12750], [0, 2, 2, 1], [1.5, -0.25, -0.25, 1]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("rows_before", [0, 30000])
@given(st.text("abc é\u00a0ß€œŽ\u2019\u2013µ°", min_size=1, max_size=12))
@settings(max_examples=8)
def test_text_reads_the_same_in_every_encoding(scratch, encoding, rows_before, label):
    text = "file,label\n" + "take.wav,dog\n" * rows_before + f"a.wav,x{label}x\n"
    (scratch / "a.csv").write_bytes((text + "\x1a").encode(encoding))
    assert read_text(scratch / "a.csv", 2**24) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,channel\n0,5,1\n", "line 2: 3 values under 2 headings"),
        ('time,channel\n\n"1,234",1\n', "line 3: the comma in '1,234'"),
        ("time;channel\n0,5;1\n0.25;1\n", "line 3: .* different decimal marks"),
        ("time,channel\n1,1.5\n", "line 2: channel is 1.5"),
        ("time,channel\nnan,1\n", "line 2: time is 'nan'"),
        ("time,channel,amplitude\n1,1,\n", "line 2: amplitude is empty"),
        ("time (samples),channel\n1,1\n", "convert it to seconds"),
        ("time,channel,Time\n1,1,2\n", "two columns mean time"),
        ('time,channel,note\n1,1,"open\n2,1,x\n', "unclosed quote"),
        ("0.5,1\n", "no header row"),
        ("time,channel,note\n" + "0.5,1,first\n" * 20 + "1,1,x\0\n", "not a text file"),
    ],
)
def test_ambiguous_tables_name_the_line_and_the_cause(scratch, text, message):
    (scratch / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        load_events(scratch / "a.csv", 1000)


def mutated(data, edits):
    data = bytearray(data)
    for place, cut, new in edits:
        place %= len(data) + 1
        data[place : place + cut] = new
    return bytes(data)


TOKENS = st.sampled_from(
    [b",", b";", b'"', b"\n", b"-", b".", b"e999", b"9" * 400, b"null", b"true", b"[", b"{}", b"NaN"]
)
EDITS = st.lists(
    st.tuples(st.integers(0, 2000), st.integers(0, 6), st.binary(max_size=4) | TOKENS), min_size=1, max_size=3
)


@settings(max_examples=400)
@given(st.sampled_from(["events-1.csv", "events-1.npz", "bank-1.json", "labels.csv"]), EDITS)
def test_any_damage_gives_a_value_or_an_error_that_names_the_file(scratch, name, edits):
    whole = b"file,label\na.wav,yes\nb.wav,no\n" if name == "labels.csv" else (STORED / name).read_bytes()
    (path := scratch / name).write_bytes(mutated(whole, edits))
    try:
        if name == "bank-1.json":
            assert Gammatone.load(path).order.isfinite().all()
        elif name == "labels.csv":
            assert all(read_labels(path).values())
        else:
            assert load_events(path, 8000).amplitude.isfinite().all()
    except ValueError as refusal:
        assert name in str(refusal)


@given(
    st.lists(
        st.tuples(
            st.integers(-(10**4), 10**9), st.integers(0, 99), st.floats(width=32, allow_nan=False, allow_infinity=False)
        )
    ),
    st.integers(1, 192000),
    st.sampled_from([".csv", ".npz"]),
)
def test_events_read_back_equal(scratch, rows, rate, suffix):
    columns = [[row[index] for row in sorted(rows)] for index in range(3)]
    events = Events(
        *(torch.tensor(c, dtype=kind) for c, kind in zip(columns, (torch.long, torch.long, torch.float32), strict=True))
    )
    save_events(scratch / f"a{suffix}", events, rate, length=5)
    assert [part.tolist() for part in load_events(scratch / f"a{suffix}", rate)] == columns


@given(
    st.text(
        st.characters(codec="utf-8", exclude_categories=["Cc", "Z", "Cf"]) | st.sampled_from("=+-@',\""), min_size=1
    )
)
def test_labels_stay_text_and_read_back_equal(scratch, label):
    write_table(scratch / "a.csv", ["file", "label"], [["a.wav", label]])
    assert list(csv.reader((scratch / "a.csv").read_text("utf-8").split("\n")))[1][1][0] not in "=+-@"
    assert read_labels(scratch / "a.csv") == {"a.wav": unicodedata.normalize("NFC", label)}


def test_two_spellings_of_a_label_are_caught(scratch):
    (scratch / "a.csv").write_text("file,label\na.wav,dog\nb.wav,Dog\n")
    with pytest.raises(ValueError, match="line 3: 'Dog' and 'dog'"):
        read_labels(scratch / "a.csv")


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
