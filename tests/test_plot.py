"""Plots and the notebooks."""

import io
import itertools
from html.parser import HTMLParser

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from helpers import ROOT, torchaudio, uneven_bank
from matplotlib.figure import Figure

from filterbank import Events, Gammatone, plot
from filterbank.core import scales


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize("filters", [1, 5])
def test_each_plot_draws_on_its_axes_in_units_and_by_erb(filters):
    bank, audio = uneven_bank(filters), torch.randn(4000)
    events = Events(torch.tensor([-3, 900]), torch.tensor([0, filters - 1]), torch.tensor([1.0, -2.0]))
    for draw, x_unit, y_unit in [
        (lambda ax: plot.impulse_responses(bank, ax), "(s)", "(Hz)"),
        (lambda ax: plot.frequency_responses(bank, ax), "(Hz)", "(dB)"),
        (lambda ax: plot.cochleagram(bank, audio, ax), "(s)", "(Hz)"),
        (lambda ax: plot.events(bank, events, audio, ax), "(s)", "(Hz)"),
        (lambda ax: plot.parameters(bank, bank, "gain", ax), "(Hz)", "(dB)"),
    ]:
        ax = Figure().subplots()
        assert draw(ax) is ax
        ax.figure.savefig(io.BytesIO())
        assert ax.has_data()
        assert (ax.get_xlabel()[-len(x_unit) :], ax.get_ylabel()[-len(y_unit) :]) == (x_unit, y_unit)
        frequency = ax.xaxis if x_unit == "(Hz)" else ax.yaxis
        assert np.diff(frequency.get_transform().transform(scales.erb_space(100, 3000, 4).numpy()), 2) == pytest.approx(
            0, abs=1e-9
        )


def test_a_tone_shows_at_its_frequency_and_level_whatever_the_filters_order():
    bank, tone = Gammatone(8000, center_freq=[3000, 200, 1000]), 0.1 * torch.sin(torch.arange(4000) * torch.pi / 15)
    mesh = plot.cochleagram(
        Gammatone(8000, center_freq=[3000, 8000 / 30, 1000]), tone, Figure().subplots()
    ).collections[0]
    assert mesh.get_array()[:, -1].argmax() == 0
    assert mesh.get_array()[0, -1] == pytest.approx(-20, abs=0.1)
    page = Page(bank._repr_html_())
    assert {"3000", "200", "1000"} <= set(page.text)
    assert "img" in dict(page.tags)


@pytest.mark.slow
def test_notebooks_run(monkeypatch):
    """In one kernel, which is cleared between them, since starting one is a third of their time.

    `make docs` gives each a kernel of its own.
    """
    monkeypatch.delenv("MPLBACKEND")
    torchaudio()
    sources = ["import gc, torch._dynamo; gc.freeze(); gc.set_threshold(100_000)"]
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        sources += [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        sources += ["torch.set_grad_enabled(True)\n%reset -f"]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=300)
    client.comm_open_handlers.clear()  # Playing a widget's browser, it can miss the cell's end and wait out the timeout.
    client.execute(cwd=ROOT / "notebooks")
    kinds = {output.output_type for cell in client.nb.cells for output in cell.get("outputs", ())}
    assert "display_data" in kinds
    assert "error" not in kinds  # A slider's callback fails without stopping its cell.


def test_labels_keep_apart_and_events_stay_inside_their_axes():
    bank, figure = Gammatone(44100, 16), Figure((7, 2.5))
    left, right = figure.subplots(1, 2)
    plot.frequency_responses(bank, left)
    plot.events(bank, Events(torch.tensor([0, 90]), torch.tensor([0, 15]), torch.ones(2)), torch.randn(200), right)
    figure.draw_without_rendering()
    for labels in (left.get_xticklabels(), right.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert len(boxes) > 3
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert not right.child_axes
    wave = right.lines[0].get_window_extent()
    assert right.bbox.y0 < wave.y0 < wave.y1 < right.transData.transform((0, 60))[1]


def test_a_recording_may_have_torchaudio_s_shape():
    bank, audio = uneven_bank(), torch.randn(900)
    one, other = (plot.cochleagram(bank, x, Figure().subplots()).collections[0] for x in (audio, audio[None]))
    assert (one.get_array() == other.get_array()).all()
    with pytest.raises(ValueError, match="one recording"):
        plot.cochleagram(bank, audio.view(2, -1))
