"""A run's report."""

import base64
import io
import re
import shlex
from html.parser import HTMLParser

import numpy as np
import soundfile
from helpers import ROOT, SMALL, fit, refusal, write_noise

from filterbank.drawing import confusion


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_is_whole_and_names_stay_text(tmp_path):
    write_noise(tmp_path / "data/<i>a&b.wav", 1)
    (tmp_path / "data/<b>.wav").write_text("broken")
    page = Page(
        (fit(tmp_path, "--data.path", tmp_path / "data", *SMALL, "--trainer.max_steps", 2) / "report.html").read_text()
    )
    assert not {"i", "b", "script", "link"} & set(dict(page.tags))
    assert str(tmp_path / "data/<i>a&b.wav") in page.text
    assert all(attrs["src"].startswith("data:") for _, attrs in page.tags if "src" in attrs)
    sounds = [base64.b64decode(attrs["src"].partition(",")[2]) for tag, attrs in page.tags if tag == "audio"]
    target, reconstruction, residual = (soundfile.read(io.BytesIO(sound))[0] for sound in sounds)
    assert abs(target - reconstruction - residual).max() < 1e-4 < abs(reconstruction).max()


def test_the_manuals_own_task_trains_reports_resumes_and_predicts(tmp_path, corpus, monkeypatch, capsys):
    section = (ROOT / "docs/guides/classify.md").read_text().partition("## A task of your own")[2]
    code, command = re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)[:2]
    (tmp_path / "denoise.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    run = fit(tmp_path, *shlex.split(command)[4:], "--data.path", corpus, *SMALL)
    assert "Validation RMS error: " in capsys.readouterr().out
    assert {"RMS error", "RMS error before", "RMS error after"} <= set(Page((run / "report.html").read_text()).text)
    last = run / "checkpoints/last.ckpt"
    assert "--model.noise is 0.5" in refusal(capsys, "fit", "--ckpt_path", last, "--model.noise", 0.5)
    made = fit(tmp_path, "--ckpt_path", last, command="predict") / "predictions"
    assert np.load(made / "take 0.wav.npy").shape == (1600,)


def test_short_class_names_head_the_confusion_matrix():
    assert Page(confusion.section(["0", "<b"], [(0, 1)])).text[1:] == ["Label", "0", "<b", "0", "1", "<b"]
    assert Page(confusion.section(["0", "long"], [(0, 1)])).text[1:] == ["Label", "1", "2", "1. 0", "1", "2. long"]


def test_a_rate_that_cannot_be_played_gets_no_player(tmp_path):
    write_noise(tmp_path / "a.wav", 3, rate=1000)
    run = fit(tmp_path, "--data.path", tmp_path / "a.wav", "--model.n_filters", 3, "--model.steps", 1)
    page = Page((run / "report.html").read_text())
    assert "audio" not in dict(page.tags)
    assert {"Coding", "Control"} <= set(page.text)
