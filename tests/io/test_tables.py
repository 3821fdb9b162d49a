"""Tables of events and labels, as people really save them."""

import csv
import unicodedata

import pytest
import torch
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from filterbank import Events, Gammatone
from filterbank.core.files import read_text
from filterbank.io import load_events, save_events
from filterbank.io.tables import write_table
from filterbank.training.data.labelled import read_labels

STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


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
    ("label", "encoding"),
    [
        ("Ž°°\xa0", "cp1252"),
        ("\xa0", "cp1252"),
        ("🐦a🐦🐦🐦" * 9, "utf-32"),
        ("é\xa0€ßc€µ€ Ž°€" * 9, "utf-16-be"),
        ("b", "utf-16-be"),
    ],
)
def test_a_short_or_odd_table_is_neither_misread_nor_refused(scratch, label, encoding):
    (scratch / "a.csv").write_bytes((text := f"file,label\na0.wav,x{label}\n").encode(encoding))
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
