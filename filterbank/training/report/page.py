"""A run's report, as one self-contained page."""

import itertools

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ... import plot
from ...algorithms.learning import PIECE
from ...bank import Gammatone, views
from ...drawing import confusion, page
from ...drawing.axes import new_figure
from .. import control
from ..reconstruct import FitBank
from . import coding, portrait, words
from .outcome import Outcome

_PLAYABLE = range(8000, 96001)  # The rates that the Web Audio standard has every browser take.


def html(outcome: Outcome) -> str:
    """Each heading and its HTML. One with nothing under it is left out."""
    task, bank, (means, files) = outcome.task, outcome.bank, _scores(outcome)
    course = f"Training was at its best at step {outcome.best_step} of {outcome.steps}."
    if outcome.crossed:
        course = (
            f"The trained bank is from the last of {outcome.best_step} steps. The table is from the trial fits. The "
            "curves, and the pictures further down, are from the final fit, on files that it was trained on."
        )
    course += " The changes are those of single files, from the starting bank to the one that was kept."
    learned, filters, coded = "", views.table(bank), ""
    if isinstance(task, FitBank) and (audio := _pieces(outcome, len(outcome.held_out))) is not None:
        used = portrait.use(bank, audio, task.events_per_second)
        learned, filters = page.paragraph(" ".join(portrait.sentences(bank, used))), portrait.table(bank, used)
    if isinstance(task, FitBank) and (audio := _pieces(outcome, 4)) is not None:
        rivals = {"control": task.plan.control.bank} if task.plan.control else {}
        coded = coding.section({"before": outcome.start, **rivals, "kept": bank}, audio, task.events_per_second)
    guesses = outcome.noted.get("label_and_guess")
    sections = {
        "Verdict": "".join(map(page.paragraph, words.paragraphs(outcome))),
        "What the bank learned": learned,
        "The bank": views.picture(bank) + filters,
        "Training": page.paragraph(course) + means + _curves(outcome),
        "Coding": coded,
        "Confusion": confusion.section(task.classes, guesses) if task.classes and guesses else "",
        "A stretch of the audio" if outcome.crossed else "A held-out stretch": _example(outcome),
        "What moved": _moves(outcome.start, bank),
        "Held-out files": files,
        "Skipped files": page.table(["Reason"], ([why] for why in outcome.skipped.values())) * bool(outcome.skipped),
    }
    return page.document("filterbank run", sections)


def _pieces(outcome: Outcome, most: int) -> Tensor | None:
    pieces = control.middles(outcome.bank, outcome.held_out[:most], 2 * PIECE)
    return pad_sequence(pieces, batch_first=True) if pieces else None


def _curves(outcome: Outcome) -> str:
    figure, axes = new_figure(len(outcome.shown))
    for ax, (key, metric) in zip(axes, outcome.shown.items(), strict=True):
        for column, label, colour in ((f"train_{key}", "training", "C1"), (f"val_{key}", "validation", "C0")):
            if rows := [row for row in outcome.history if column in row]:
                ax.plot([row["step"] for row in rows], [row[column] for row in rows], ".-", color=colour, label=label)
        ax.set_xlabel("Step")
        ax.set_ylabel(metric.heading, parse_math=False)
        ax.axvline(outcome.best_step, color="0.6", linestyle=":", label="best")
        ax.legend(frameon=False)
    return page.image(figure, "Loss and score against training step")


def _example(outcome: Outcome) -> str:
    if not outcome.held_out:
        return ""
    item, bank, task = outcome.held_out[0], outcome.bank, outcome.task
    figure, axes = new_figure(1 + isinstance(task, FitBank))
    plot.cochleagram(outcome.start, item.audio, axes[0])
    sounds, overlay, players = {"Target": item.audio}, "", ""
    text = f"From {item.name}. The cochleagram is the starting bank's. "
    if isinstance(task, FitBank):
        events, estimate = task.explain(bank, item)
        plot.events(bank, events, item.audio, axes[1])
        sounds |= {"Reconstruction": estimate, "Residual": item.audio - estimate}
        overlay, text = coding.overlay(item.audio, estimate, bank.sample_rate), text + "The rest is the kept bank's. "
    if bank.sample_rate in _PLAYABLE:
        gain = 0.9 / max(1e-30, *(float(sound.abs().max()) for sound in sounds.values()))
        players = "".join(page.player(name, gain * sound.numpy(), bank.sample_rate) for name, sound in sounds.items())
        text += "One gain is applied to all the sounds." * (len(sounds) > 1)
    else:
        text += f"There is nothing to play, since not every browser takes {bank.sample_rate} Hz."
    return page.paragraph(text) + players + page.image(figure, "Cochleagram and events of a held-out stretch") + overlay


def _scores(outcome: Outcome) -> tuple[str, str]:
    """Two tables: the means, with the spread of the change, and each file."""
    shown, contested = outcome.shown, "control" in outcome.entrants
    titles = {when: when for when in ("before", *["control", "trained"] * contested)}
    titles["after"] = "kept" if contested else "after"
    header = ["Validation", *map(str.title, titles.values()), "Smallest change", "Largest change", "S.d. of changes"]
    means = (
        [metric.heading, *(outcome.mean(key, when) for when in titles), *outcome.change(key)[1:]]
        for key, metric in shown.items()
    )
    columns = [
        (f"{shown[key].heading} {title}", outcome.by_file(key, when))
        for key in shown
        if key != "loss"
        for when, title in titles.items()
    ]
    files = ([name, *(column.get(name) for _, column in columns)] for name in outcome.scores["after"].files)
    return page.table(header, means), page.table(["File", *(heading for heading, _ in columns)], files)


def _moves(before: Gammatone, after: Gammatone) -> str:
    moved = [name for name in after.quantities if not torch.allclose(before.value(name), after.value(name), 1e-6, 1e-9)]
    figure, axes = new_figure(3, len(moved) // 3 + 1)
    coding.bandwidths(axes[0], after)
    for ax, name in itertools.zip_longest(axes[1:], moved):
        plot.parameters(before, after, name, ax) if name else ax.remove()
    return page.image(figure, "The bandwidths beside the ear's, and each quantity before and after training")
