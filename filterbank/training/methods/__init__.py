"""The ways in which ``FitBank`` moves a bank. To add one, subclass one in ``gradient.py`` and list it here."""

import warnings
from typing import Any

from .gradient import ByGradient
from .newton import ByNewton

METHODS: dict[str, type[ByGradient]] = {
    method.name: method for method in (ByNewton, ByGradient)
}  # as "auto" tries them


def preferred(task: Any, base: type, clipping: float | None = None, trained_by: str | None = None) -> type[ByGradient]:
    """The method that the task names; or else the first that suits it, starting with that of a loaded checkpoint."""
    if task.method != "auto":
        return METHODS[task.method]
    tried = (METHODS[name] for name in (trained_by, *METHODS) if name)
    return next(method for method in tried if not any(method.obstacles(task, base, clipping).values()))


def choose(task: Any, base: type, trained_by: str | None) -> type[ByGradient]:
    """That method, if it can run this fit. ``base`` is ``FitBank``."""
    method = preferred(task, base, clipping := task.trainer.gradient_clip_val, trained_by)
    for obstacle in (name for name, present in method.obstacles(task, base, clipping).items() if present):
        raise ValueError(f'method "{method.name}" can\'t be used with {obstacle}; leave one of the two out')
    if task.trainer.ckpt_path and trained_by not in (None, method.name):
        raise ValueError(
            f'the checkpoint was trained by method "{trained_by}", and these settings ask for "{method.name}"; '
            "leave them out, or start a new run from that run's bank with --bank bank.json"
        )
    if method is ByGradient and task.steps != base.steps:  # type: ignore[attr-defined]
        warnings.warn('steps is for method "newton" alone; limit this run by --trainer.max_steps', stacklevel=2)
    return method
