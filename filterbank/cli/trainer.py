"""Lightning's own options: the few that can't work with a run, and what the others need in order to."""

from typing import Any

from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.plugins.io import CheckpointIO

from ..training.callbacks.finish import Finish
from ..training.checkpoints import SafeCheckpoints, read_checkpoint

_FREEZE = "use filterbank.training.FreezeSchedule"


def make_trainer(options: dict[str, Any], task: Any, extras: list[Any], bar: callbacks.ProgressBar) -> Trainer:
    """A trainer with these ``extras`` among its callbacks, and this ``bar`` unless the options choose another or none.

    An option that would fail later, or leave a run that can't be resumed, is a ``ValueError`` that names it.
    """
    chosen, plugins = _listed(options["callbacks"]), _listed(options["plugins"])
    for callback in chosen:
        if reason := _fault(callback, task):
            raise ValueError(f"the callback {type(callback).__name__} can't be used: {reason}")
        if isinstance(callback, callbacks.SpikeDetection):  # It resumes into an attribute that it lacks.
            vars(callback).setdefault("running", callback.running_mean)
    for plugin in plugins:
        if isinstance(plugin, CheckpointIO):
            raise ValueError(f"the plugin {type(plugin).__name__} can't be used: a run writes its own checkpoints")
    if options["overfit_batches"]:
        raise ValueError(
            "--trainer.overfit_batches can't be used; train on a few files, with a copy as --data.val_path"
        )
    if options["limit_train_batches"] == 0 and any(isinstance(extra, Finish) for extra in extras):
        raise ValueError("--trainer.limit_train_batches 0 would train nothing; use `filterbank validate`")

    bars = [callback for callback in chosen if isinstance(callback, callbacks.ProgressBar)]
    chosen = [callback for callback in chosen if callback not in bars] + extras
    if options["enable_progress_bar"] is not False:
        chosen += bars or [bar]
    if any(isinstance(callback, callbacks.Checkpoint) for callback in chosen):
        options = options | {"enable_checkpointing": True}
    given: dict[str, Any] = options | {"callbacks": chosen, "plugins": [*plugins, SafeCheckpoints()]}
    trainer = Trainer(**given)
    if "MultiProcessing" in type(trainer.strategy.launcher).__name__:
        name = options["strategy"] if isinstance(options["strategy"], str) else type(options["strategy"]).__name__
        raise ValueError(f"the strategy {name} can't be used, since it would leave the results in a child; use ddp")
    return trainer


def without_finder(chosen: Any, data: Any, checkpoint: str) -> list[Any]:
    """A resumed run keeps the batch size that was found. Finding it again would lose the epoch and the optimiser."""
    kept = [callback for callback in _listed(chosen) if not isinstance(callback, callbacks.BatchSizeFinder)]
    if len(kept) < len(_listed(chosen)):
        data.batch_size = (
            read_checkpoint(checkpoint).get(type(data).__qualname__, {}).get("batch_size", data.batch_size)
        )
    return kept


def _fault(callback: Any, task: Any) -> str:
    if type(callback) is callbacks.BaseFinetuning:
        return f"it is only a base class; {_FREEZE}"
    if isinstance(callback, callbacks.BackboneFinetuning) and not hasattr(task, "backbone"):
        return f"the task has no backbone; {_FREEZE}"
    if isinstance(callback, callbacks.LearningRateFinder) and not {"lr", "learning_rate"} & {*dir(task), *task.hparams}:
        return "the rate belongs to the optimiser here; try some values of --optimizer.lr"
    if isinstance(callback, callbacks.ModelPruning):
        return "it renames weights, so the run's checkpoints would not load; prune the trained model from Python"
    return ""


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
