"""How a checkpoint's settings and a bank file lie under the user's own configs and flags."""

import os
from collections.abc import Iterator
from typing import Any

import yaml

from ..bank import QUANTITIES, Gammatone
from ..io.files import read_text
from ..training.checkpoints import read_checkpoint

# A checkpoint's weights fix the first of these, and its optimiser state the second, whatever the flags say.
_IN_WEIGHTS = (
    "sample_rate", "n_filters", "f_min", "f_max", *QUANTITIES, "carrier", "norm", "samples_per_period",
    "classes", "channels", "compression",
)  # fmt: skip
_IN_TRAINING = (
    "optimizer",
    "lr_scheduler",
    "seed_everything",
    "model.init_args.learning_rates",
    "model.init_args.loss",
)


def clean_configs(args: list[str]) -> list[str]:
    """Put each config file's content in its place, so that any text encoding works and faults name the file."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    for place, word in enumerate(words[:-1]):
        if word in ("-c", "--config") and not words[place + 1].lstrip().startswith("{"):
            path = words[place + 1]
            text = read_text(path, 2**24)
            try:
                node = yaml.compose(text, yaml.SafeLoader)
            except yaml.YAMLError as error:
                raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
            if not isinstance(node, yaml.MappingNode):
                raise ValueError(f"{path} must hold settings as `key: value` lines")
            _refuse_repeats(node, path)
            words[place + 1] = text + "\n"
    return words


def _refuse_repeats(node: yaml.Node, path: str, depth: int = 0) -> None:
    if isinstance(node, yaml.MappingNode) and depth < 20:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value} is set twice; keep one")
            seen.add(str(key.value))
            _refuse_repeats(value, path, depth + 1)


def from_bank(path: str) -> dict[str, Any]:
    """The task settings that start from a bank file. What trains is the task's choice, not the file's."""
    settings = Gammatone.load(path)._settings()
    del settings["trainable"]
    return {"model": {"init_args": settings}}


def from_checkpoint(path: str, command: str) -> dict[str, Any]:
    """The settings that a checkpoint was made with, as far as this command should inherit them."""
    if os.path.isfile(last := os.path.join(path, "checkpoints", "last.ckpt")):
        raise IsADirectoryError(f"{path} is a run's folder; pass {last}, or best.ckpt beside it")
    checkpoint = read_checkpoint(path)
    stored = checkpoint.get("callbacks", {}).get("Run", {}).get("config")
    if not stored:  # Made from Python, by a Trainer of the user's own.
        task = checkpoint["filterbank"]["task"]
        return {"model": {"class_path": task, "init_args": dict(checkpoint["hyper_parameters"])}}
    config = yaml.safe_load(stored)
    if command == "fit":
        return config
    root = {key: value for key, value in config["trainer"].items() if key == "default_root_dir"}
    return {"model": config["model"], "data": config["data"], "trainer": root}


def _flat(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(config, dict) and config:
        for key, value in config.items():
            yield from _flat(value, f"{prefix}{key}.")
    else:
        yield prefix.rstrip("."), config


def refuse_overridden(stored: dict[str, Any], final: dict[str, Any], command: str) -> None:
    """Refuse a setting that loading the checkpoint would silently undo."""
    fixed = ["model.class_path", *(f"model.init_args.{name}" for name in _IN_WEIGHTS)]
    fixed += _IN_TRAINING if command == "fit" and "optimizer" in stored else ()
    old = dict(_flat(stored))
    for key, value in _flat(final):
        inside = [name for name in fixed if key == name or key.startswith(name + ".")]
        if inside and (key in old or old.get(inside[0], 0) is None) and value != old.get(key):
            flag = key.replace(".init_args", "").removesuffix(".class_path")
            raise ValueError(
                f"--{flag} is {value!r:.60}, but the checkpoint was made with {old.get(key)!r:.60} and would override "
                "it; leave it out, or start a new run from that run's bank with --bank bank.json"
            )
