"""Audio files and folders, as people really have them."""

import csv
import sys

import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import error, write_noise

from filterbank.io import audio, load_audio, resample
from filterbank.io.audio import read_segment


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


@pytest.mark.parametrize("rate", [44100, 48000])
def test_resampling_meets_few_lengths_since_torch_keeps_a_kernel_for_each(monkeypatch, rate):
    lengths, real = set(), resample._resampler
    monkeypatch.setattr(resample, "_resampler", lambda *rates: lambda x: lengths.add(len(x)) or real(*rates)(x))
    blocks = [np.ones(size, np.float32) for size in range(3000, 4000, 37)]
    resampler = resample.Resampler(rate, 16000)
    assert sum(map(len, resampler.stream(blocks, 3000))) == resampler.length(sum(map(len, blocks)))
    assert len(lengths) <= 3  # the first piece's, the last one's, and that of all between


def tone(hz, count, rate):
    return 0.3 * np.sin(2 * np.pi * hz / rate * np.arange(count)).astype(np.float32)


def encode(path, codec, tracks, rate, layout="mono", default=0):
    with av.open(str(path), "w") as file:
        streams = [file.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default if number == default else 0
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples), format="fltp", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return path


def pitch(audio, rate):
    return (torch.fft.rfft(audio).abs().argmax(-1) * rate / audio.size(-1)).round(decimals=-1).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "count"), [("a.wav", 4000), ("a.wav", 600_000), ("a.ogg", 40000)])
@pytest.mark.parametrize("right", [-1, -0.7, 0.5])
def test_channels_that_would_cancel_keep_their_sound(tmp_path, name, count, right):
    left = tone(440, count, 8000)
    soundfile.write(tmp_path / name, np.stack([left, right * left], 1), 8000)
    audio = load_audio(tmp_path / name)[0]
    assert min(error(sign * audio, torch.from_numpy(left) * (1 + abs(right)) / 2) for sign in (1, -1)) < 0.05
    assert torch.equal(read_segment(tmp_path / name, 8000, 1000, 500), audio[1000:1500])


def test_a_header_that_claims_a_little_too_little_is_named(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(440, 80000, 8000), 8000)
    data = path.read_bytes()
    place = data.index(b"data") + 4
    path.write_bytes(data[:place] + (2 * 76800).to_bytes(4, "little") + data[place + 4 :])
    with pytest.warns(UserWarning, match="goes on for 6,400 bytes after the 9.6 s"):
        load_audio(path)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mka", "flac")])
def test_the_default_track_is_the_one_that_is_read(tmp_path, name, codec):
    path = encode(tmp_path / name, codec, [tone(hz, 16000, 16000) for hz in (300, 1000)], 16000, default=1)
    assert pitch(*load_audio(path)) == 1000


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "libopus"), ("a.flac", "flac"), ("a.m4a", "aac")])
def test_surround_sound_has_one_order_of_channels(tmp_path, name, codec):
    pitches = [300, 400, 500, 60, 700, 800]
    path = encode(tmp_path / name, codec, [np.stack([tone(hz, 48000, 48000) for hz in pitches])], 48000, "5.1")
    assert pitch(*load_audio(path, mono=False)) == pitches


def test_an_m4a_has_the_length_that_it_states(tmp_path):
    audio = load_audio(path := encode(tmp_path / "a.m4a", "aac", [tone(440, 176400, 44100)], 44100))[0]
    assert len(audio) == 176400
    assert error(read_segment(path, 44100, 175000, 9000), audio[175000:]) < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.wav", "libmp3lame", 44100),
        ("a.mka", "libmp3lame", 44100),
        ("a.mka", "libmp3lame", 8000),
        ("a.wav", "g722", 16000),
        ("a.wav", "ac3", 48000),
    ],
)
def test_compressed_audio_in_an_unusual_container_is_read_without_a_word(tmp_path, name, codec, rate):
    audio = load_audio(path := encode(tmp_path / name, codec, [tone(1000, 3 * rate, rate)], rate))[0]
    assert 0 <= len(audio) - 3 * rate < 2500
    assert pitch(audio, rate) == 1000
    assert error(read_segment(path, rate, 2 * rate, 500), audio[2 * rate :][:500]) < 0.05
