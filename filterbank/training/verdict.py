"""A run's outcome in plain sentences, for its closing words and the top of its report."""

import math
import statistics
from typing import Any

from scipy import stats

from .metrics import Metric

_KEPT = {
    "trained": "The trained bank was kept.",
    "control": "The untrained control was kept, since training did not beat it.",
    "start": "The starting bank was kept, since nothing beat it.",
}


def sentences(summary: dict[str, Any], task: Any) -> list[str]:
    """Which bank was kept, and how it compares with each of the others in what was monitored, or in accuracy."""
    watched = task.monitor.removeprefix("val_")
    key = next(iter(task.shown), watched) if watched == "loss" and task.classes else watched
    metric, higher_is_better = task.metric(key), task.higher_is_better or key != watched
    laid_out = any(
        task.hparams.get(name) is not None for name in ("f_min", "f_max", "center_freq", "bandwidth", "scale")
    )
    start = "the untrained model" if task.needs_checkpoint else "the starting bank" if laid_out else "the default bank"
    kept, names = summary["kept"], {"start": start, "control": "the untrained control", "trained": "the trained bank"}
    files = {
        name: {file: scores[key] for file, scores in summary[f"val_files_{when}"].items() if key in scores}
        for name, when in (("start", "before"), ("control", "control"), ("trained", "trained"))
        if f"val_files_{when}" in summary and (name != "trained" or summary["best_step"])
    }
    opening = _KEPT[kept].replace("bank", "model") if task.needs_checkpoint else _KEPT[kept]
    own, sign = files.pop(kept), 1 if higher_is_better else -1
    if summary["validation"] == "cross-validation":
        where = (
            f"Each of the {len(own)} files was left out of a trial fit in turn, and the bank was then fitted to all."
        )
        lines = [opening, f"{where} On the files left out, its mean {metric.label} is {_mean(own, metric)}."]
    else:
        where = "the held-out audio" if len(own) == 1 else f"the {len(own)} held-out files"
        lines = [opening, f"On {where}, its mean {metric.label} is {_mean(own, metric)}."]
    for name, other in files.items():
        if leads := [sign * (own[file] - other[file]) for file in own if file in other]:
            lines.append(_compared(leads, names[name], metric))
    if summary["validation"] != "cross-validation" and summary["best_step"]:
        lines.append(
            "That is one file, and it also chose the best step, so the figures flatter; --data.val_path can give more."
            if len(own) == 1
            else "The same files chose the best step, so the figures flatter a little."
        )
    return lines


def share(right: int, count: int) -> str:
    """A proportion, with its count and Wilson's 95% interval.

    >>> share(2, 2)
    '100.0% (2 of 2; 95% interval 34% to 100%)'
    """
    low, high = stats.binomtest(right, count).proportion_ci(method="wilson")
    return f"{right / count:.1%} ({right} of {count}; 95% interval {low:.0%} to {high:.0%})"


def shown(value: float, files: dict[str, dict[str, float]], key: str, metric: Metric) -> str:
    """A mean over files. A percentage of files that are each right or wrong comes with its count and interval."""
    scores = [file[key] for file in files.values() if key in file]
    if metric.unit == "%" and scores and set(scores) <= {0, 1}:
        return share(round(sum(scores)), len(scores))
    return metric.show(value)


def _mean(scores: dict[str, float], metric: Metric) -> str:
    return shown(statistics.fmean(scores.values()), {name: {"": s} for name, s in scores.items()}, "", metric)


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
