"""Self-contained HTML: a run's report, and a bank's view in Jupyter. All text from outside is escaped."""

import base64
import html
import io
import wave
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from torch import Tensor

from . import plot
from .bank import QUANTITIES, Gammatone
from .events import Events

_STYLE = """body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;color:#222}
table{border-collapse:collapse}td,th{padding:.15em .9em;text-align:right;border-bottom:1px solid #ddd}
td:first-child,th:first-child{text-align:left;overflow-wrap:anywhere}figure{display:inline-block;margin:0 1em .5em 0}"""


class Example(NamedTuple):
    """A held-out stretch to show, with its events and reconstruction if the task has them."""

    name: str
    audio: Tensor
    events: Events | None = None
    estimate: Tensor | None = None


class Outcome(NamedTuple):
    """What a run found. ``shown`` has a ``Metric`` for "loss" and for each of the task's own."""

    before: Gammatone
    after: Gammatone
    history: list[dict[str, float]]
    summary: dict[str, Any]
    shown: dict[str, Any]
    example: Example | None


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (f"{cell:.{5 if abs(cell) >= 1e4 else 4}g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _figure(columns: int, rows: int = 1) -> tuple[Figure, Any]:
    figure = Figure((11, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).flatten()


def _image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{description}" style="max-width:100%" src="data:image/png;base64,{data}">'


def _player(caption: str, audio: Tensor, sample_rate: int) -> str:
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((audio * 32767).round().short().numpy().tobytes())
    source = f"data:audio/wav;base64,{base64.b64encode(sound.getvalue()).decode()}"
    return f'<figure><figcaption>{caption}</figcaption><audio controls src="{source}"></audio></figure>'


def bank_figure(bank: Gammatone) -> Figure:
    figure, (left, right) = _figure(2)
    plot.impulse_responses(bank, left)
    plot.frequency_responses(bank, right)
    return figure


def audio_figure(bank: Gammatone, audio: Tensor) -> Figure:
    figure, (ax,) = _figure(1)
    plot.cochleagram(bank, audio, ax)
    return figure


def bank_html(bank: Gammatone) -> str:
    columns = [getattr(bank, name).tolist() for name in QUANTITIES]
    header = ["Filter", "Centre (Hz)", "Bandwidth (Hz)", "Order", "Gain", "Phase (rad)"]
    table = _table(header, zip(range(bank.n_filters), *columns, strict=True))
    picture = _image(bank_figure(bank), "Impulse and frequency responses")
    return f'<p>{html.escape(bank.extra_repr())}</p>{picture}<div style="max-height:18em;overflow:auto">{table}</div>'


def _curves(history: list[dict[str, float]], shown: dict[str, Any], best_step: int) -> str:
    figure, axes = _figure(len(shown))
    for ax, (key, metric) in zip(axes, shown.items(), strict=True):
        for column, label, colour in ((f"train_{key}", "training", "C1"), (f"val_{key}", "validation", "C0")):
            if rows := [row for row in history if column in row]:
                ax.plot([row["step"] for row in rows], [row[column] for row in rows], ".-", color=colour, label=label)
        ax.set_xlabel("Step")
        ax.set_ylabel(metric.heading, parse_math=False)
    for ax in axes:
        ax.axvline(best_step, color="0.6", linestyle=":", label="best")
        ax.legend(frameon=False)
    return _image(figure, "Loss and score against training step")


def _example(bank: Gammatone, example: Example) -> str:
    figure, axes = _figure(1 if example.events is None else 2)
    plot.cochleagram(bank, example.audio, axes[0])
    sounds = {"Target": example.audio}
    if example.events is not None and example.estimate is not None:
        plot.events(bank, example.events, example.audio, axes[1])
        sounds |= {"Reconstruction": example.estimate, "Residual": example.audio - example.estimate}
    peak = max(1e-9, *(float(sound.abs().max()) for sound in sounds.values()))
    players = "".join(_player(name, sound * (0.9 / peak), bank.sample_rate) for name, sound in sounds.items())
    note = f"<p>From {html.escape(example.name)}, with the best bank. One gain is applied to all the sounds.</p>"
    return note + players + _image(figure, "Cochleagram and events of a held-out stretch")


def run_html(outcome: Outcome) -> str:
    before, after, history, summary, shown, example = outcome
    overall = _table(
        ["Validation", "Before", "After"],
        ([metric.heading, summary[f"val_{k}_before"], summary[f"val_{k}_after"]] for k, metric in shown.items()),
    )
    columns = [(key, when) for key in shown if key != "loss" for when in ("before", "after")]
    rows = (
        [name, *(summary[f"val_files_{when}"].get(name, {}).get(key, "") for key, when in columns)]
        for name in summary["val_files_after"]
    )
    figure, axes = _figure(3, 2)
    for ax, name in zip(axes, QUANTITIES, strict=False):
        plot.parameters(before, after, name, ax)
    axes[-1].remove()
    step = summary["best_step"]
    curves = _curves(history, shown, step)
    sections = {
        "Training": f"<p>The best bank is from step {step} of {summary['steps']}.</p>{overall}{curves}",
        "Listen": example and _example(after, example),
        "The bank": bank_html(after),
        "What moved": _image(figure, "Each quantity before and after training"),
        "Held-out files": _table(["File", *(f"{shown[key].heading} {when}" for key, when in columns)], rows),
        "Skipped files": summary["skipped"] and _table(["Reason"], ([why] for why in summary["skipped"].values())),
    }
    body = "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>filterbank run</title><style>{_STYLE}</style>"
    return f'<!doctype html><html lang="en"><head>{head}</head><body><h1>filterbank run</h1>{body}</body></html>'
