"""How a checkpoint's settings and a bank file lie under the user's own configs and flags."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from ..bank import Gammatone
from ..core.files import read_text
from ..training.checkpoints import read_checkpoint
from ..training.task import BankTask

# Besides what the task declares, a checkpoint's optimiser state fixes these, whatever the flags say.
_IN_TRAINING = ("optimizer", "lr_scheduler", "seed_everything")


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


class Start(NamedTuple):
    checkpoint: str | None
    bank: str | None
    names_optimizer: bool
    tunes_unnamed_schedule: bool


def starting_point(words: list[str]) -> Start:
    """What flags or cleaned configs name that the other settings lie on. Until then those may make no sense."""
    early, found = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False), dict[str, Any]()
    early.add_argument("-c", "--config", type=lambda text: found.update(yaml.safe_load(text)))
    for key in ("ckpt_path", "bank"):
        early.add_argument(f"--{key}", type=lambda path, key=key: found.update({key: path != "null" and path}))  # type: ignore[misc]
    with contextlib.suppress(argparse.ArgumentError, yaml.YAMLError):  # The real parser will name the fault.
        early.parse_known_args(words)
    checkpoint, bank = (str(found[key]) if found.get(key) else None for key in ("ckpt_path", "bank"))
    if checkpoint and bank:
        raise ValueError("--ckpt_path and --bank both give the bank; pass one of them")
    flags = any(word.startswith("--optimizer") for word in words)
    optimizer = flags or any(key.startswith("optimizer") and found[key] for key in map(str, found))
    schedule = {word.partition("=")[0] for word in words if word.startswith("--lr_scheduler")}
    naming = {"--lr_scheduler", "--lr_scheduler.class_path", "--lr_scheduler.help"}
    named = schedule & naming or any(key.startswith("lr_scheduler") and found[key] for key in map(str, found))
    return Start(checkpoint, bank, optimizer, bool(schedule and not named))


def _refuse_repeats(node: yaml.Node, path: str, depth: int = 0) -> None:
    if isinstance(node, yaml.MappingNode) and depth < 20:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value} is set twice; keep one")
            seen.add(str(key.value))
            _refuse_repeats(value, path, depth + 1)


def from_bank(path: str, command: str) -> dict[str, Any]:
    """The task settings that start from a bank file. What trains is the task's choice, not the file's."""
    bank = Gammatone.load(path)
    settings = bank.keywords_for_fitting() | ({} if command == "fit" else {"kernel_size": bank.kernel_size})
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


def refuse_overridden(stored: dict[str, Any], final: dict[str, Any], task: type[BankTask], command: str) -> None:
    """Refuse a setting that loading the checkpoint would silently undo."""
    fixed = ["model.class_path", *(f"model.init_args.{name}" for name in task.fixed_by_weights)]
    if command == "fit" and "trainer" in stored:
        fixed += [*_IN_TRAINING, *(f"model.init_args.{name}" for name in task.fixed_by_training)]
    old = dict(_flat(stored))
    for key, value in _flat(final):
        inside = [name for name in fixed if key == name or key.startswith(name + ".")]
        if inside and (key in old or old.get(inside[0], 0) is None) and value != old.get(key):
            flag = key.replace(".init_args", "").removesuffix(".class_path")
            raise ValueError(
                f"--{flag} is {value!r:.60}, but the checkpoint was made with {old.get(key)!r:.60} and would override "
                "it; leave it out, or start a new run from that run's bank with --bank bank.json"
            )
