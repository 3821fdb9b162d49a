"""The classifier in a checkpoint, for the commands that use it without a trainer."""

from ..core.files import PathLike
from .checkpoints import KEY, read_checkpoint
from .classify import Classify


def load_classifier(path: PathLike) -> Classify:
    checkpoint = read_checkpoint(path)
    if (name := checkpoint[KEY].get("task")) != f"{Classify.__module__}.{Classify.__qualname__}":
        raise ValueError(f"{path} is a checkpoint of {name}, not of Classify; give that run's bank.json as the bank")
    settings = {key: value for key, value in checkpoint["hyper_parameters"].items() if not key.startswith("_")}
    task = Classify(**settings | {"engine": "auto"} if settings.get("engine") == "triton" else settings)
    task.load_state_dict(checkpoint["state_dict"])
    return task.eval()
