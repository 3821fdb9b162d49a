"""A run's outcome in plain sentences, for its closing words and the top of its report."""

import math
import statistics
from collections.abc import Collection
from pathlib import Path

from scipy import stats

from ...algorithms.pursuit import NOTABLE_OFFSET
from ..reconstruct import FitBank
from ..scoring import Metric
from .outcome import Outcome

_KEPT = {
    "trained": "The trained bank was kept.",
    "control": "The untrained control was kept, since training did not beat it.",
    "start": "The starting bank was kept, since nothing beat it.",
}


def closing(outcome: Outcome, folder: Path) -> str:
    """What the command prints at the end."""
    lines = [f"Stopped early: no new best in {outcome.patience} validations."] if outcome.patience else []
    for key, metric in outcome.shown.items():
        if key != "loss" and outcome.mean(key, "before") is not None:
            before, after = (outcome.by_file(key, when).values() for when in ("before", "after"))
            step = f" (step {outcome.best_step})" * (outcome.kept != "control")
            lines.append(
                f"Validation {metric.label}: {mean(before, metric)} before, {mean(after, metric)} after{step}."
            )
            count, least, most, _ = outcome.change(key)
            if count > 1 and least is not None and most is not None and not set(after) <= {0, 1}:
                span = f"from {metric.show(least)} to {metric.show(most)}"
                lines.append(f"Over the {count} held-out files, the change runs {span}.")
    last = f"{skipped_line(outcome.skipped)}Results are in {folder}; open report.html there."
    return "\n".join([*lines, *paragraphs(outcome), last])


def paragraphs(outcome: Outcome) -> list[str]:
    """The verdict and then each remark, for the closing words and for the top of the report."""
    return [" ".join(_verdict(outcome)), *_remarks(outcome)]


def skipped_line(skipped: dict[str, str]) -> str:
    return f"Skipped {len(skipped)} unreadable file{'s' * (len(skipped) > 1)}, named above.\n" if skipped else ""


def _verdict(outcome: Outcome) -> list[str]:
    """Which bank was kept, and how it compares with each of the others in what was monitored, or in accuracy."""
    task, kept = outcome.task, outcome.kept
    watched = task.monitor.removeprefix("val_")
    key = next(iter(task.shown), watched) if watched == "loss" and task.classes else watched
    metric, sign = task.metric(key), 1 if task.higher_is_better or key != watched else -1
    start = "the starting bank" if task.plan.laid_out else "the default bank"
    start = "the untrained model" if task.needs_checkpoint else start
    names = {"start": start, "control": "the untrained control", "trained": "the trained bank"}
    files = {
        name: outcome.by_file(key, "before" if name == "start" else name)
        for name in names
        if name in outcome.entrants and (name != "trained" or outcome.best_step)
    }
    own, lines = files.pop(kept), [_KEPT[kept].replace("bank", "model") if task.needs_checkpoint else _KEPT[kept]]
    where = "the held-out audio" if len(own) == 1 else f"the {len(own)} held-out files"
    if outcome.crossed:
        where = "the files left out"
        lines.append(
            f"Each of the {len(own)} files was left out of a trial fit in turn, and the bank was then fitted to all."
        )
    lines.append(f"On {where}, its mean {metric.label} is {mean(own.values(), metric)}.")
    for name, other in files.items():
        if leads := [sign * (own[file] - other[file]) for file in own if file in other]:
            lines.append(_compared(leads, names[name], metric))
    if not outcome.crossed and outcome.best_step:
        lines.append(
            "That is one file, and it also chose the best step, so the figures flatter; --data.val_path can give more."
            if len(own) == 1
            else "The same files chose the best step, so the figures flatter a little."
        )
    return lines


def _remarks(outcome: Outcome) -> list[str]:
    task, lines, flag = outcome.task, [], outcome.task.plan.length_flag
    if not outcome.stepped:
        limit = flag if outcome.stopped else "--trainer.max_epochs or --trainer.max_steps"
        lines.append(f"The run had already taken its last step; raise {limit} to go on.")
    if not isinstance(task, FitBank):
        advice = "train for longer, on more data, or with another --optimizer.lr"
        return lines + [f"Training gained nothing; {advice}."] * (not outcome.best_step)
    trained, by_snr = outcome.mean("snr_db", "trained"), task.monitor == "val_snr_db"
    if not outcome.best_step or (by_snr and trained < outcome.mean("snr_db", "before") + 0.05):
        advice = f"try more {flag}, more audio, or more of the quantities in --model.trainable"
        lines.append(f"Training gained {'next to ' * bool(outcome.best_step)}nothing; {advice}.")
    if chosen := task.plan.control:
        rival = outcome.mean("snr_db", "control")
        lines.append(f"The control is the best of a grid of untrained banks ({chosen}), and scores {rival:.2f} dB.")
        if by_snr and rival > outcome.mean("snr_db", "after"):
            lines.append("It was not kept, since it would undo what you froze or laid out. It is in control.json.")
        if rival >= trained:
            placing = "--model.scale auto, " * (task.hparams.get("scale") != "auto")
            lines.append(f"Training did not beat that; try {placing}more {flag} or more audio.")
    if (offset := outcome.mean("offset_share", "after") or 0) > NOTABLE_OFFSET:
        lines.append(f"A constant offset, {offset:.1%} of the energy, was left out of the coding and of the SNR.")
    return lines


def share(right: int, count: int) -> str:
    """A proportion, with its count and Wilson's 95% interval.

    >>> share(2, 2)
    '100.0% (2 of 2; 95% interval 34% to 100%)'
    """
    low, high = stats.binomtest(right, count).proportion_ci(method="wilson")
    return f"{right / count:.1%} ({right} of {count}; 95% interval {low:.0%} to {high:.0%})"


def mean(scores: Collection[float], metric: Metric) -> str:
    """Over files. A percentage of files that are each right or wrong comes with its count and interval."""
    if metric.unit == "%" and set(scores) <= {0, 1}:
        return share(round(sum(scores)), len(scores))
    return metric.show(statistics.fmean(scores))


def _compared(leads: list[float], other: str, metric: Metric) -> str:
    """A lead is called clear if Student's 95% interval for its mean leaves out zero."""
    mean, count = statistics.fmean(leads), len(leads)
    size = f"{100 * abs(mean):.1f} points" if metric.unit == "%" else metric.show(abs(mean))
    text = f"That is {size} {'better' if mean >= 0 else 'worse'} than {other}"
    if not any(leads):
        return f"That is the same as {other}."
    if count == 1:
        return f"{text}; one file can't show whether that is luck."
    margin = stats.t.ppf(0.975, count - 1) * statistics.stdev(leads) / math.sqrt(count)
    wins = sum(lead > 0 for lead in leads)
    spread = "more than their spread could explain" if abs(mean) > margin else "within their spread, so it may be luck"
    return f"{text}. It is ahead on {wins} of the {count} files, and the difference is {spread}."
