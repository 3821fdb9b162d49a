"""``fit``, ``validate``, ``test`` and ``predict``, on LightningCLI."""

import functools
import itertools
import json
import logging
import os
import pkgutil
import sys
import warnings
from typing import Any, NoReturn

import torch
import yaml
from jsonargparse import Namespace
from jsonargparse.typing import register_type
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.timer import Interval
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple, instantiate_class
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from ..bank.file import fitted_for
from ..training.callbacks.finish import callbacks_of
from ..training.callbacks.results import Results, Windows
from ..training.callbacks.run import Run
from ..training.data import BankData
from ..training.reconstruct import FitBank
from ..training.task import BankTask
from . import layering
from .trainer import make_trainer, without_finder

_TRAINER = {
    "default_root_dir": "runs",
    "max_epochs": 100,
    "devices": 1,
    "logger": False,
    "enable_checkpointing": False,  # Lightning's own; a run always keeps last.ckpt and best.ckpt.
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
}
# A config and not the parser's defaults, whose own settings would outlast a change of class.
_CLASSES = {
    "model": {"class_path": "filterbank.training.FitBank"},
    "data": {"class_path": "filterbank.training.AudioFolder"},
}
_USAGE = """--data.path FOLDER [--config FILE] [--ckpt_path FILE | --bank FILE]
           [--model.n_filters N] [--model.events_per_second N] [--model.steps N] [--model.trainable '[gain,order]']
           [--model Classify --data LabelledFolder] [--trainer.max_epochs N] [--trainer.default_root_dir FOLDER]"""
_MORE_HELP = (
    ". `--model.help FitBank` lists the --model flags, and `--data.help AudioFolder` the --data flags; so for Classify "
    "and LabelledFolder. The --trainer flags below are in Lightning's words, and the default in brackets is the one "
    "that holds here. --ckpt_path takes only a file."
)
# Advice that does not apply here, and notices that pass between Lightning, torch and the parser.
_NOISE = (
    ".*does not have many workers",
    ".*LeafSpec",
    ".*overriding `LightningModule.optimizer_",
    ".*args parameter is intended",
    ".*Be aware that when using `ckpt_path`",
    ".*but have no logger configured",
    ".*GPU available but not used",
    r"(?s).*jsonargparse.*deprecat",
    r"(?s).*deprecated in v\d",
)
# Some callbacks have defaults that are not plain values, and a run's config must hold them.
register_type(torch.device, fail_already_registered=False)
yaml.SafeDumper.add_representer(Interval, lambda dumper, value: dumper.represent_str(value.value))
_HELP = "; see `filterbank fit --help`"


class _Parser(LightningArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, allow_abbrev=False, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One line. No hook gives the failures of a union's members but as text; the first one is what matters."""
        lines = [line.strip(" -") for line in message.splitlines() if line.strip()]
        if "Errors:" in lines:
            value = lines[-1].removeprefix("Given value: ")
            lines = [lines[0], lines[lines.index("Errors:") + 1]] + [f"(got {value})"] * (
                not value.startswith("Nested")
            )
        raise ValueError(" ".join(line.removesuffix(_HELP) for line in lines)[:400].rstrip(".") + _HELP)


class _ProgressBar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Without the logger's version, which here is only a folder's name."""
        return {key: value for key, value in super().get_metrics(*args, **kwargs).items() if key != "v_num"}


class _Command(LightningCLI):
    def __init__(self, *, args: list[str], **options: Any) -> None:
        self.command = args[0]
        super().__init__(args=args, **options)

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that was asked for, since each takes a good part of a second to build."""
        return {self.command: LightningCLI.subcommands()[self.command]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        self.command_parser = parser
        parser.add_argument("--bank", type=str | None, help="Start from, or score, the bank in this file.")
        parser.add_class_arguments(Run, "run")
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Lay the settings of a checkpoint or a bank file under the user's."""
        command, *rest = layering.clean_configs(args)
        if stray := [b for a, b in itertools.pairwise(["", *rest]) if not a.startswith("-") and not b.startswith("-")]:
            raise ValueError(f"unrecognized arguments: {stray[0]} (a folder of audio goes after --data.path){_HELP}")
        checkpoint, bank, names_optimizer, tunes_schedule = layering.starting_point(rest)
        self.stored, self.from_bank = layering.from_checkpoint(checkpoint, command) if checkpoint else None, bool(bank)
        base = layering.from_bank(bank, command) if bank else self.stored
        if tunes_schedule and not (base or {}).get("lr_scheduler"):
            cure = "start a new run from its bank, with --bank and" if checkpoint else "first name one, as in"
            raise ValueError(f"the run has no schedule for that setting; {cure} --lr_scheduler CosineAnnealingLR")

        def parse(**more: Any) -> type[BankTask]:
            under = [f"--config={json.dumps(layer)}" for layer in (_CLASSES, (base or {}) | more) if layer]
            under += ["--verbose=false"] * (command in ("validate", "test"))  # Lightning's table of raw metrics
            self.config = parser.parse_args([command, *under, *rest])
            return pkgutil.resolve_name(self.config[command].model.class_path)

        if not names_optimizer or (base or {}).get("optimizer"):
            task = parse()
        elif (task := parse(optimizer=_adam(BankTask))).default_lr != BankTask.default_lr:
            parse(optimizer=_adam(task))
        if bank and issubclass(task, FitBank) and (rate := fitted_for(bank)) and base:
            base["model"]["init_args"]["events_per_second"] = rate
            parse(**{"optimizer": _adam(task)} if names_optimizer else {})
        self.config[command].bank = None  # Its values are in the config now, which so stands by itself.
        # Lightning would next lay the checkpoint's settings over the user's, so the path is held back until then.
        self.checkpoint, self.config[command].ckpt_path = checkpoint, None
        if self.stored:
            layering.refuse_overridden(self.stored, self._as_dict(command), task, command)

    def _as_dict(self, command: str) -> dict[str, Any]:
        return yaml.safe_load(self.parser.dump(self.config, skip_none=False, skip_validation=True))[command]

    def instantiate_classes(self) -> None:
        command = str(self.subcommand)
        config = self.config[command]
        config.ckpt_path = self.checkpoint
        for key in ("path", "val_path", "labels"):  # So that a checkpoint finds its data from any working folder.
            if config.data.get(f"init_args.{key}"):
                config.data.init_args[key] = os.path.abspath(os.path.expanduser(config.data.init_args[key]))
        data = instantiate_class((), config.data.as_dict())
        settings = config.model.init_args
        settings.update(Namespace({key: data.suggest(key) for key, value in vars(settings).items() if value is None}))
        # Built here, since the parser would bury a constructor's message under its own.
        self.datamodule, self.model = data, instantiate_class((), config.model.as_dict())
        if command != "fit":
            self._check_what_is_scored(command, config.data.init_args)
        rest = self.config.clone()
        rest[command].model = rest[command].data = None
        self.config_init = self.parser.instantiate_classes(rest)
        built = self.config_init[command]
        if optimizer := built.get("optimizer"):
            self.model.make_optimizer = functools.partial(_build, optimizer)
        if schedule := built.get("lr_scheduler"):
            self.model.make_scheduler = functools.partial(_build, schedule)

        self.run = built.run
        whole = self._as_dict(command)
        whole.pop("ckpt_path"), whole.pop("weights_only", None)
        # Only the trainer settings that were chosen are kept, so that later versions of Lightning can read them.
        defaults = self.command_parser.get_defaults().trainer
        whole["trainer"] = {key: value for key, value in whole["trainer"].items() if value != defaults[key]}
        self.run.config = yaml.safe_dump(whole, sort_keys=False)

        options = built.trainer
        if options.accelerator == "auto" and str(options.devices) == "1" and self.model.prefers_cpu(data):
            options.accelerator = "cpu"
        if command == "fit" and self.checkpoint:
            options.callbacks = without_finder(options.callbacks, data, self.checkpoint)
        self.results = Results()
        extras = callbacks_of(self.run) if command == "fit" else [Windows(self.results), self.results]
        self.trainer = make_trainer({**options}, self.model, extras, _ProgressBar())
        if self.trainer.is_global_zero:
            ranks = f", in {self.trainer.world_size} processes" * (self.trainer.world_size > 1)
            print(f"Running on {self.trainer.strategy.root_device.type}{ranks}.")

    def _check_what_is_scored(self, command: str, data: Namespace) -> None:
        if not self.stored and self.model.needs_checkpoint:
            raise ValueError(f"this task's weights are only in a checkpoint; give `{command}` a --ckpt_path")
        if not self.stored and not self.from_bank:
            warnings.warn("without --ckpt_path or --bank, this uses the untrained starting bank", stacklevel=2)
        trained_on = (self.stored or {}).get("data", {}).get("init_args", {}).get("path")
        if command == "test" and trained_on and trained_on == data.get("path") and not data.get("test_pattern"):
            warnings.warn(
                f"the checkpoint was trained on {trained_on}, so this is no held-out score; pass another --data.path",
                stacklevel=2,
            )

    def fit(self, **kwargs: Any) -> None:
        try:
            self.trainer.fit(**kwargs)
        except (SystemExit, KeyboardInterrupt, OSError, FloatingPointError) as error:
            last = self.run.folder and self.run.path("checkpoints", "last.ckpt")
            if last and last.exists() and self.trainer.is_global_zero:
                print(f"\nStopped. The best bank so far is {self.run.path('bank.json')}", file=sys.stderr)
                print(f"Carry on with: filterbank fit --ckpt_path {last}", file=sys.stderr)
            if isinstance(error, SIGTERMException):  # Which would otherwise exit with 0, as if the run had finished.
                raise SystemExit(143) from None
            raise
        if self.trainer.is_global_zero:
            print(self.run.closing_words)

    def predict(self, **kwargs: Any) -> None:
        kwargs["return_predictions"] = False  # They are written as they come.
        self.trainer.predict(**kwargs)

    def after_test(self) -> None:
        for line in self.results.closing_words:
            print(line)

    after_validate = after_predict = after_test


def _adam(task: type[BankTask]) -> dict[str, Any]:
    """What --optimizer.* flags change. Without any, the config names no optimiser and the task chooses."""
    return {"class_path": "torch.optim.Adam", "init_args": {"lr": task.default_lr}}


def _build(config: Any, first: Any) -> Any:
    config = config if isinstance(config, dict) else config.as_dict()
    try:
        return instantiate_class(first, config)
    except ValueError as error:  # torch's messages do not say whose setting it is.
        raise ValueError(f"{config['class_path'].rpartition('.')[2]}: {error}") from None


def run(args: list[str], purpose: str) -> int:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    about = {"description": purpose + _MORE_HELP, "usage": f"filterbank {args[0]} {_USAGE}"}
    try:
        _Command(
            model_class=BankTask,
            datamodule_class=BankData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER,
            seed_everything_default=0,
            parser_class=_Parser,
            args=args,
            parser_kwargs={"prog": "filterbank", args[0]: about},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
    except MisconfigurationException as error:
        raise ValueError(" ".join(str(error).split())) from None
    finally:
        if torch.distributed.is_available() and torch.distributed.is_initialized() and sys.exc_info()[0] is None:
            torch.distributed.destroy_process_group()
    return 0
