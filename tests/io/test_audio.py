"""Audio is read rightly or named, whatever its header and its decoder's seeks say."""

import functools
import os
import struct
import types
import warnings

import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import error, write_noise
from hypothesis import given, settings
from hypothesis import strategies as st

from filterbank import losses
from filterbank.io import audio, load_audio, stretches


def tone(seconds, rate=44100):
    return (0.5 * np.sin(2 * np.pi * 440 / rate * np.arange(seconds * rate))).astype(np.float32)


def test_a_long_variable_rate_mp3_has_no_dropout(tmp_path):
    soundfile.write(tmp_path / "a.mp3", tone(30), 44100, bitrate_mode="VARIABLE", compression_level=0.9)
    want = torch.from_numpy(soundfile.read(tmp_path / "a.mp3", dtype="float32")[0])
    assert (load_audio(tmp_path / "a.mp3")[0] - want).abs().max() < 1e-6
    for start in (7777, 2**20 - 100, 2**20 + 99999):
        assert (audio.read_segment(tmp_path / "a.mp3", 44100, start, 5000) - want[start:][:5000]).abs().max() < 1e-6


@pytest.mark.parametrize("opening", [0.3, 0.0])
def test_an_mp3_that_lost_its_first_frame_is_read_whole(tmp_path, opening):
    """Its length is then guessed from its first bit rate: too short after a loud start, and too long after silence."""
    samples = np.concatenate([opening * np.random.default_rng(0).uniform(-1, 1, 44100), tone(9)])
    soundfile.write(path := tmp_path / "a.mp3", samples, 44100, bitrate_mode="VARIABLE", compression_level=0)
    data = path.read_bytes()
    path.write_bytes(data[data.index(b"\xff\xfb", data.index(b"Xing")) :])
    assert abs(soundfile.info(path).duration - 10) > 2
    whole = load_audio(path)[0]
    assert len(whole) == audio.audio_info(path)[0] == pytest.approx(441000, abs=3000)
    assert whole[400000:430000].std().item() == pytest.approx(0.5**1.5, rel=0.02)


@pytest.mark.parametrize(
    ("name", "marker", "offset", "form", "claim"),
    [
        ("a.wav", b"data", 4, "<I", 8000),
        ("a.aiff", b"SSND", 4, ">I", 8008),
        ("a.au", b".snd", 8, ">I", 8000),
        ("a.flac", b"fLaC", 22, ">I", 4000),
        ("a.mp3", b"Xing", 8, ">I", 9),
    ],
)
def test_a_header_that_claims_too_little_gives_the_audio_or_names_the_file(tmp_path, name, marker, offset, form, claim):
    soundfile.write(path := tmp_path / name, 0.1 * np.random.default_rng(0).normal(size=80000), 8000)
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, data.index(marker) + offset, claim)
    path.write_bytes(data)
    assert soundfile.info(path).frames < 8000
    with warnings.catch_warnings(record=True, action="always") as said:
        length = len(load_audio(path)[0])
    assert length > 78000 or any(name in str(note.message) for note in said)


@pytest.mark.filterwarnings("error")
def test_tags_after_the_audio_raise_no_doubt(tmp_path):
    want = write_noise(path := tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + b"LIST" + struct.pack("<I", 9000) + bytes(9000))
    assert torch.equal(load_audio(path)[0], want)


def test_channels_that_cancel_can_be_kept_apart(tmp_path):
    left = tone(1, 8000)
    soundfile.write(tmp_path / "a.wav", np.stack([left, -left], 1), 8000, "FLOAT")
    assert torch.equal(load_audio(tmp_path / "a.wav", mono=False)[0], torch.from_numpy(np.stack([left, -left])))
    both = load_audio(tmp_path / "a.wav", 11025, mono=False)[0]
    assert both.shape == (2, 11025)
    assert error(both[0, 200:-200], torch.from_numpy(tone(1, 11025)[200:-200])) < 1e-3


def write_m4a(path, samples, rate):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_m4a_is_read_in_step(tmp_path):
    write_m4a(tmp_path / "a.m4a", tone(2), 44100)
    assert losses.snr(load_audio(tmp_path / "a.m4a")[0][2000:80000], torch.from_numpy(tone(2)[2000:80000])) > 25


def test_a_playlist_is_not_followed(tmp_path):
    write_m4a(tmp_path / "real.m4a", tone(1), 44100)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile real.m4a\n")
    with pytest.raises(ValueError, match=r"a\.m4a can't be read"):
        load_audio(tmp_path / "a.m4a")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("formats"), np.random.default_rng(0)
    samples = (0.1 * random.normal(size=96000) * (np.arange(96000) % 9000 < 7000) + tone(12, 8000)).astype(
        np.float32
    ) / 2

    @functools.cache
    def whole(kind):
        name, _, subtype = kind.partition(":")
        path = folder / f"{subtype or 'a'}.{name.lower()}"
        if name == "M4A":
            write_m4a(path, samples, 8000)
        elif subtype:
            soundfile.write(path, samples, 8000, subtype)
        else:
            audio.save_audio(path, torch.from_numpy(samples), 8000)
        return path, *load_audio(path)

    return whole


WRITABLE = sorted(set(soundfile.available_formats()) - {"RAW", "SD2"})


@pytest.mark.parametrize("kind", [*WRITABLE, "OGG:OPUS", "WAV:IMA_ADPCM", "WAV:GSM610", "CAF:ALAC_16", "M4A"])
@given(start=st.integers(0, 95000), count=st.integers(1, 20000))
@settings(max_examples=8)
def test_any_segment_is_that_stretch_of_a_whole_read(written, kind, start, count):
    path, whole, rate = written(kind)
    assert len(whole) == audio.audio_info(path)[0] >= 96000
    assert torch.equal(audio.read_segment(path, rate, start, count), whole[start : start + count])


def test_compressed_audio_is_read_from_its_start_where_the_disk_is_nearly_full(tmp_path, monkeypatch):
    monkeypatch.setattr(stretches.shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=1000))
    write_m4a(path := tmp_path / "a.m4a", tone(2), 44100)
    size = stretches._store(os.getpid())[0].seek(0, os.SEEK_END)
    assert torch.equal(audio.read_segment(path, 44100, 50000, 999), load_audio(path)[0][50000:50999])
    assert stretches._store(os.getpid())[0].seek(0, os.SEEK_END) == size
