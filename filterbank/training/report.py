"""A run's report, as one self-contained page."""

from typing import Any, NamedTuple

from torch import Tensor

from .. import plot
from ..bank import Gammatone, views
from ..core.events import Events
from ..drawing import page
from ..drawing.axes import new_figure
from .metrics import Metric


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
    shown: dict[str, Metric]
    example: Example | None


def _curves(history: list[dict[str, float]], shown: dict[str, Metric], best_step: int) -> str:
    figure, axes = new_figure(len(shown))
    for ax, (key, metric) in zip(axes, shown.items(), strict=True):
        for column, label, colour in ((f"train_{key}", "training", "C1"), (f"val_{key}", "validation", "C0")):
            if rows := [row for row in history if column in row]:
                ax.plot([row["step"] for row in rows], [row[column] for row in rows], ".-", color=colour, label=label)
        ax.set_xlabel("Step")
        ax.set_ylabel(metric.heading, parse_math=False)
    for ax in axes:
        ax.axvline(best_step, color="0.6", linestyle=":", label="best")
        ax.legend(frameon=False)
    return page.image(figure, "Loss and score against training step")


def _example(bank: Gammatone, example: Example) -> str:
    figure, axes = new_figure(1 if example.events is None else 2)
    plot.cochleagram(bank, example.audio, axes[0])
    sounds = {"Target": example.audio}
    if example.events is not None and example.estimate is not None:
        plot.events(bank, example.events, example.audio, axes[1])
        sounds |= {"Reconstruction": example.estimate, "Residual": example.audio - example.estimate}
    peak = max(1e-9, *(float(sound.abs().max()) for sound in sounds.values()))
    players = "".join(
        page.player(name, sound.numpy() * (0.9 / peak), bank.sample_rate) for name, sound in sounds.items()
    )
    note = page.paragraph(f"From {example.name}, with the best bank. One gain is applied to all the sounds.")
    return note + players + page.image(figure, "Cochleagram and events of a held-out stretch")


def run_html(outcome: Outcome) -> str:
    before, after, history, summary, shown, example = outcome
    overall = page.table(
        ["Validation", "Before", "After"],
        ([metric.heading, summary[f"val_{k}_before"], summary[f"val_{k}_after"]] for k, metric in shown.items()),
    )
    columns = [(key, when) for key in shown if key != "loss" for when in ("before", "after")]
    rows = (
        [name, *(summary[f"val_files_{when}"].get(name, {}).get(key, "") for key, when in columns)]
        for name in summary["val_files_after"]
    )
    figure, axes = new_figure(3, 2)
    for ax, name in zip(axes, after.quantities, strict=False):
        plot.parameters(before, after, name, ax)
    axes[-1].remove()
    step = summary["best_step"]
    curves = _curves(history, shown, step)
    sections = {
        "Training": f"<p>The best bank is from step {step} of {summary['steps']}.</p>{overall}{curves}",
        "Listen": _example(after, example) if example else "",
        "The bank": views.html(after),
        "What moved": page.image(figure, "Each quantity before and after training"),
        "Held-out files": page.table(["File", *(f"{shown[key].heading} {when}" for key, when in columns)], rows),
        "Skipped files": summary["skipped"] and page.table(["Reason"], ([why] for why in summary["skipped"].values())),
    }
    return page.document("filterbank run", sections)
