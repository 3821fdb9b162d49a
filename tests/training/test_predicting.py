"""``predict`` with a classifier hears the whole of each recording."""

import csv

import pytest
import soundfile
import torch
from helpers import fit

from filterbank.io.audio import save_audio
from filterbank.training import windows

RATE = 8000


def call(hz, seconds):
    t = torch.arange(round(seconds * RATE)) / RATE
    return 0.2 * torch.sin(2 * torch.pi * hz * t) * torch.sin(15 * t) ** 2 + 0.01 * torch.randn(len(t))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    torch.manual_seed(0)
    for index in range(12):
        save_audio(
            folder / ("low", "$high$")[index % 2] / f"{index}.wav", call((400, 2500)[index % 2] + 9 * index, 1), RATE
        )
    flags = "--model", "Classify", "--data", "LabelledFolder", "--model.n_filters", 6, "--model.compression", "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("filterbank.training.callbacks.finish.Finish._write_report", lambda *args: None)
        return fit(folder, *flags, "--data.path", folder, "--trainer.max_epochs", 12) / "checkpoints/best.ckpt"


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_classes_and_silence_are_in_their_places(checkpoint, tmp_path, capsys):
    recordings = {
        "both": [call(420, 3), torch.zeros(2 * RATE), call(2550, 2.3)],
        "early": [call(2550, 0.6), torch.zeros(25 * RATE)],
        "silent": [torch.randint(-1, 2, (3 * RATE,)) / 32768 + 0.01],
    }
    for name, parts in recordings.items():
        save_audio(tmp_path / f"in/{name}.wav", torch.cat(parts), RATE)
    soundfile.write(
        tmp_path / "in/spoilt.wav", torch.cat([call(400, 30), torch.tensor([torch.nan])]).numpy(), RATE, "FLOAT"
    )
    run = fit(tmp_path, "--ckpt_path", checkpoint, "--data.path", tmp_path / "in", command="predict")
    rows = table(run / "windows.csv")
    assert list(rows[0]) == ["file", "start", "end", "label", "$high$", "low"]
    both = [row for row in rows if row["file"].endswith("both.wav")]
    assert [row["label"] for row in both] == ["low"] * 3 + [""] * 2 + ["$high$"] * 2
    assert [(float(row["start"]), float(row["end"])) for row in both] == [(k, k + 1) for k in range(6)] + [(6, 7.3)]
    assert both[3]["low"] == ""
    whole = table(run / "predictions.csv")
    assert [row["label"] for row in whole] == ["low", "$high$", ""]
    sounding = [(float(row["end"]) - float(row["start"]), float(row["low"])) for row in both if row["label"]]
    assert float(whole[0]["probability"]) == pytest.approx(sum(a * b for a, b in sounding) / 5.3, abs=1e-3)
    assert (run / "windows.png").stat().st_size > 5000
    assert "Skipped 1 unreadable file" in capsys.readouterr().out
    flags = "--data.path", tmp_path / "in/both.wav", "--data.window_seconds", 3.65
    assert len(table(fit(tmp_path, "--ckpt_path", checkpoint, *flags, command="predict") / "windows.csv")) == 2


def test_the_tail_of_a_neighbour_s_sound_is_not_classified():
    audio = torch.cat([torch.randn(40), torch.zeros(RATE)])
    assert [len(windows.sound_in(audio, RATE, has_neighbours)) for has_neighbours in (True, False)] == [0, 40]


@pytest.mark.parametrize("length", [1, 9, 10, 14, 15, 47])
def test_windows_cover_a_recording_once(length):
    found = list(windows.cut(torch.arange(length).split(4), 10))
    assert torch.cat([audio for _, audio in found]).tolist() == list(range(length))
    assert [start for start, _ in found] == list(range(0, max(length - 4, 1), 10))
