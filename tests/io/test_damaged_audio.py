"""Audio keeps its time: whatever has happened to a file, it gives the right sound at the right time, or is named."""

import functools
import struct
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import torch
from scipy import signal

from filterbank.io import audio, decoders, load_audio

RATE, SECONDS = 48000, 4
BY_SNDFILE = {
    "a.wav": "PCM_16", "float.wav": "FLOAT", "ima.wav": "IMA_ADPCM", "a.aiff": "PCM_24", "a.au": "PCM_16",
    "a.w64": "PCM_16", "a.rf64": "PCM_16", "a.caf": "PCM_16", "a.flac": "PCM_16", "a.ogg": "VORBIS",
    "opus.ogg": "OPUS", "a.mp3": "MPEG_LAYER_III",
}  # fmt: skip
BY_FFMPEG = {
    "a.m4a": "aac", "a.webm": "libopus", "a.mka": "flac", "alac.caf": "alac", "a.avi": "ac3", "a.ts": "mp2",
    "a.wma": "wmav2", "a.wv": "wavpack", "a.ac3": "ac3", "a.aac": "aac", "lavf.mp3": "libmp3lame",
}  # fmt: skip
NAMES = [*BY_SNDFILE, *BY_FFMPEG]


def sound(seconds=SECONDS, rate=RATE):
    """Noise that never repeats, so that any stretch of it shows where it came from."""
    noise = np.random.default_rng(0).normal(size=seconds * rate)
    return signal.lfilter([0.03], [1, -0.95], noise).astype(np.float32)


def write(path, samples, rate=RATE, codec=None, without=(0, 0), **tags):
    """``without`` is the span in seconds whose packets are left out."""
    if not (codec := codec or BY_FFMPEG.get(path.name)):
        with soundfile.SoundFile(path, "w", rate, 1, BY_SNDFILE[path.name]) as file:
            for name, text in tags.items() if file.format not in ("AU", "W64") else ():
                setattr(file, name, text)
            for block in np.array_split(samples, len(samples) // 2**15 + 1):
                file.write(block)
        return path
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, rate, layout="mono")
        stream.bit_rate = 96000
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        packets = [*stream.encode(frame), *stream.encode(None)]
        container.mux([p for p in packets if not without[0] <= (p.pts or 0) / rate < without[1]])
    return path


def read(path):
    """The samples, or ``None``; and what was said of the file."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            samples = load_audio(path, RATE)[0].numpy()
        except ValueError as refusal:
            return None, [str(refusal)]
    return samples, sorted({str(note.message) for note in said})


def lag(got, want, at):
    """By how many samples the tenth of a second at ``at`` s has moved."""
    piece = want[round(at * RATE) :][: RATE // 10]
    return int(signal.correlate(got.clip(-1, 1), piece, "valid").argmax()) - round(at * RATE)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")

    @functools.cache
    def made(name):
        path = write(folder / name, sound(), title="Été", comment="A long note. " * 60)
        return path.read_bytes(), *read(path)

    return made


@pytest.mark.parametrize("name", NAMES)
def test_a_whole_file_is_read_without_a_word(whole, name):
    _, samples, said = whole(name)
    assert said == []
    assert len(samples) == pytest.approx(SECONDS * RATE, abs=4096)
    assert lag(samples, sound(), 0.5) == lag(samples, sound(), 3.5)


def harmed(data, how, random):
    place, size = int(random.integers(len(data) // 5, 4 * len(data) // 5)), len(data) // 20
    return {
        "flipped": data[:place] + bytes([data[place] ^ 0xFF]) + data[place + 1 :],
        "garbled": data[:place] + random.bytes(26) + data[place + 26 :],
        "zeroed": data[:place] + bytes(size) + data[place + size :],
        "cut": data[:place],
        "joined": data + data,
        "padded": data + bytes(size),
    }[how]


@pytest.mark.parametrize("how", ["flipped", "garbled", "zeroed", "cut", "joined", "padded"])
@pytest.mark.parametrize("name", NAMES)
def test_a_harmed_file_keeps_its_time_or_is_named_once(whole, tmp_path, name, how):
    data, want, _ = whole(name)
    for seed in range(1 if how in ("joined", "padded") else 3):
        (path := tmp_path / f"{seed}-{name}").write_bytes(harmed(data, how, np.random.default_rng(seed)))
        got, said = read(path)
        if said:
            assert len(said) == 1
            assert path.name in said[0]
        elif how == "cut" and path.suffix in (".ts", ".ac3", ".aac"):  # These never said how long they were.
            assert lag(got, want, 0.3) == 0
        else:
            assert len(got) == pytest.approx(len(want) * (1 + (how == "joined")), abs=0.06 * RATE)
            assert [lag(got[: len(want)], want, at) for at in (0.2, 3.7)] == [0, 0]


@pytest.mark.parametrize(("name", "how"), [("a.ogg", "flipped"), ("opus.ogg", "flipped"), ("a.webm", "zeroed")])
def test_a_hole_is_filled_with_silence(tmp_path, name, how):
    want = read(write(path := tmp_path / name, sound(10)))[0]
    path.write_bytes(harmed(path.read_bytes(), how, np.random.default_rng(11)))  # about three tenths of the way in
    got, (said,) = read(path)
    assert name in said
    assert len(got) == pytest.approx(len(want), abs=0.03 * RATE)
    assert abs(lag(got, want, 9.5)) < 0.03 * RATE
    with warnings.catch_warnings(action="ignore"):
        assert audio.audio_info(path)[0] == len(got)


@pytest.mark.parametrize("name", ["a.webm", "a.m4a"])
def test_missing_packets_leave_their_time_empty(tmp_path, name):
    got, (said,) = read(write(tmp_path / name, sound(7), without=(2, 5)))
    assert "silence stands there" in said
    assert len(got) == pytest.approx(7 * RATE, abs=2048)
    assert abs(lag(got, sound(7), 6)) <= RATE // 1000
    assert not got[round(2.1 * RATE) : round(4.9 * RATE)].any()


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_half_a_file_is_read_with_a_warning(whole, tmp_path, name):
    data, want, _ = whole(name)
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    got, (said,) = read(tmp_path / name)
    assert name in said
    assert np.abs(got[:RATE] - want[:RATE]).max() < 1e-5


@pytest.mark.parametrize("name", ["a.ogg", "opus.ogg", "a.mp3", "a.aac", "a.ts"])
@pytest.mark.parametrize("longer", [0, 1])
def test_a_stream_that_changes_is_read_to_its_end_or_named(tmp_path, name, longer):
    parts = [write(tmp_path / name, sound(s, rate), rate).read_bytes() for s, rate in ((1, RATE), (1 + longer, 24000))]
    (tmp_path / name).write_bytes(b"".join(parts))
    got, said = read(tmp_path / name)
    assert name in said[0] if said else len(got) == pytest.approx((2 + longer) * RATE, rel=0.1)


def test_a_damaged_frame_of_an_m4a_is_passed_over_whatever_ffmpeg_calls_it(whole, tmp_path):
    data, want, _ = whole("a.m4a")
    warned = 0
    for seed in range(60):
        (path := tmp_path / f"{seed}.m4a").write_bytes(harmed(data, "garbled", np.random.default_rng(seed)))
        got, said = read(path)
        assert got is not None, said
        assert (len(got), lag(got, want, 3.7)) == (len(want), 0)
        warned += bool(said)
    assert warned > 20


@pytest.mark.parametrize("chunk", [b"LIST", b"id3 ", b"_PMX", b"(c) ", b"iXML"])
@pytest.mark.parametrize("name", ["a.wav", "float.wav", "ima.wav"])
def test_a_wav_with_much_metadata_raises_no_doubt(tmp_path, name, chunk):
    data = write(path := tmp_path / name, sound(1)).read_bytes()
    data += chunk + struct.pack("<I", 60000) + np.random.default_rng(0).bytes(60000)
    path.write_bytes(data[:4] + struct.pack("<I", len(data) - 8) + data[8:])
    assert read(path)[1] == []


@pytest.mark.parametrize("name", ["opus.ogg", "a.mp3", "lavf.mp3", "a.ac3", "a.m4a", "a.webm"])
def test_a_late_segment_is_not_decoded_from_the_start(tmp_path, monkeypatch, name):
    want = load_audio(path := write(tmp_path / name, sound(12)))[0]
    own_noise = 0.25 if name in ("a.ac3", "a.m4a") else 1e-3  # These decoders fill quiet bands with random noise.
    audio.audio_info(path)
    decoded, blocks = [], decoders.Source.blocks
    monkeypatch.setattr(decoders.Source, "blocks", lambda *args: (decoded.append(len(b)) or b for b in blocks(*args)))
    for start in (200_001, 333_333, 480_000, len(want) - 16384):
        decoded.clear()
        got = audio.read_segment(path, RATE, start, 16384)
        assert sum(decoded) < 100_000, start
        assert torch.dist(got, want[start:][:16384]) < own_noise * got.norm()


def test_a_late_segment_of_16_khz_opus_from_ffmpeg_is_not_decoded_again(tmp_path, monkeypatch):
    with av.open(str(path := tmp_path / "speech.opus"), "w") as file:
        stream = file.add_stream("libopus", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(0.1 * torch.randn(1, 320_000).numpy(), "fltp", "mono")
        frame.sample_rate = 16000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    want = load_audio(path)[0][290_000:300_000]
    audio.audio_info(path)
    starts, blocks = [], decoders.Source.blocks
    monkeypatch.setattr(decoders.Source, "blocks", lambda *args: starts.append(args[1]) or blocks(*args))
    assert torch.equal(audio.read_segment(path, 16000, 290_000, 10_000), want)
    assert not starts
