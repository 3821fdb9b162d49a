"""A run's report, as one self-contained page."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import plot
from ..bank import Gammatone, views
from ..core.events import Events
from ..drawing import page
from ..drawing.axes import new_figure
from . import coding_report
from .metrics import Metric

_PLAYABLE = range(8000, 96001)  # The rates that the Web Audio standard has every browser take.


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


def _example(before: Gammatone, bank: Gammatone, example: Example) -> str:
    figure, axes = new_figure(1 if example.events is None else 2)
    plot.cochleagram(before, example.audio, axes[0])
    sounds, overlay = {"Target": example.audio}, ""
    if example.events is not None and example.estimate is not None:
        plot.events(bank, example.events, example.audio, axes[1])
        sounds |= {"Reconstruction": example.estimate, "Residual": example.audio - example.estimate}
        overlay = coding_report.overlay(example.audio, example.estimate, bank.sample_rate)
    text, players = f"From {example.name}. The cochleagram is the starting bank's. ", ""
    text += "The rest is the kept bank's. " * bool(overlay)
    if bank.sample_rate in _PLAYABLE:
        gain = 0.9 / max(1e-30, *(float(sound.abs().max()) for sound in sounds.values()))
        players = "".join(page.player(name, gain * sound.numpy(), bank.sample_rate) for name, sound in sounds.items())
        text += "One gain is applied to all the sounds." * (len(sounds) > 1)
    else:
        text += f"There is nothing to play, since not every browser takes {bank.sample_rate} Hz."
    return page.paragraph(text) + players + page.image(figure, "Cochleagram and events of a held-out stretch") + overlay


def _scores(summary: dict[str, Any], shown: dict[str, Metric]) -> tuple[str, str]:
    """Two tables: the means, with the spread of the change, and each file."""
    whens = ["before", *["control", "trained"] * ("val_files_control" in summary), "after"]
    titles = {when: when for when in whens} | {"after": "kept" if len(whens) > 2 else "after"}
    changes = ["Smallest change", "Largest change", "S.d. of changes"]
    header = ["Validation", *(title.title() for title in titles.values()), *changes]
    means = (
        [
            metric.heading,
            *(summary.get(f"val_{key}_{when}") for when in whens),
            *(summary[f"val_{key}_change"][part] for part in ("min", "max", "sd")),
        ]
        for key, metric in shown.items()
    )
    columns = [(key, when) for key in shown if key != "loss" for when in whens]
    files = (
        [name, *(summary[f"val_files_{when}"].get(name, {}).get(key) for key, when in columns)]
        for name in summary["val_files_after"]
    )
    return page.table(header, means), page.table(
        ["File", *(f"{shown[k].heading} {titles[w]}" for k, w in columns)], files
    )


def _moves(before: Gammatone, after: Gammatone) -> str:
    moved = [name for name in after.quantities if not torch.allclose(before.value(name), after.value(name), 1e-6, 1e-9)]
    figure, axes = new_figure(3, len(moved) // 3 + 1)
    coding_report.bandwidths(axes[0], after)
    for ax, name in itertools.zip_longest(axes[1:], moved):
        plot.parameters(before, after, name, ax) if name else ax.remove()
    return page.image(figure, "The bandwidths beside the ear's, and each quantity before and after training")


def run_html(
    outcome: Outcome,
    verdict: list[str],
    remarks: list[str],
    portrait: tuple[list[str], str] | None,
    own: dict[str, str],
) -> str:
    """``portrait`` and the sections of its ``own`` are the task's."""
    before, after, history, summary, shown, example = outcome
    step, (means, files) = summary["best_step"], _scores(summary, shown)
    course = f"Training was at its best at step {step} of {summary['steps']}."
    if crossed := summary["validation"] == "cross-validation":
        course = (
            f"The trained bank is from the last of {step} steps. The table is from the trial fits. The curves, and the "
            "pictures further down, are from the final fit, on files that it was trained on."
        )
    course += " The changes are those of single files, from the starting bank to the one that was kept."
    learned, filters = portrait or ([], views.table(after))
    sections = {
        "Verdict": "".join(map(page.paragraph, [" ".join(verdict), *remarks])),
        "What the bank learned": page.paragraph(" ".join(learned)) if learned else "",
        "The bank": views.picture(after) + filters,
        "Training": page.paragraph(course) + means + _curves(history, shown, step),
        **own,
        "A stretch of the audio" if crossed else "A held-out stretch": _example(before, after, example)
        if example
        else "",
        "What moved": _moves(before, after),
        "Held-out files": files,
        "Skipped files": summary["skipped"] and page.table(["Reason"], ([why] for why in summary["skipped"].values())),
    }
    return page.document("filterbank run", sections)
