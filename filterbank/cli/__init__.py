"""The ``filterbank`` command. Each subcommand imports what it needs, and only the training ones need Lightning."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tqdm import tqdm

from .. import __version__

TRAINING = {
    "fit": "train a bank on recordings",
    "validate": "score a checkpoint or bank on the held-out files",
    "test": "score a checkpoint or bank on every file",
    "predict": "write each file's reconstruction or class",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. ``FILTERBANK_TRACEBACK=1`` shows where an error came from."""
    args = list(sys.argv[1:] if argv is None else argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tqdm.write(f"warning: {message}", file=sys.stderr)
        try:
            return _dispatch(args)
        except KeyboardInterrupt:
            print("filterbank: interrupted", file=sys.stderr)
            return 130
        except Exception as error:  # Settings reach torch's and Lightning's own classes, which fail in any way.
            if os.environ.get("FILTERBANK_TRACEBACK"):
                raise
            print(f"filterbank: error: {_one_line(error)}", file=sys.stderr)
            return 1


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split("\n"))
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and "memory" in text):
        return f"out of memory; use shorter audio, fewer filters or a smaller batch ({text:.200})"
    if isinstance(error, ValueError | TypeError | OSError | FloatingPointError | ImportError):
        return text
    return f"{type(error).__name__}: {text:.400}; check the settings, or set FILTERBANK_TRACEBACK=1 to see where"


def _dispatch(args: list[str]) -> int:
    if args and args[0] in TRAINING:
        from .training import run

        return run(args, TRAINING[args[0]])
    from .commands import COMMANDS

    parser = _Parser(prog="filterbank", description="Trainable gammatone filterbanks.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"filterbank {__version__}")
    listed = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in TRAINING.items():
        listed.add_parser(name, help=purpose)
    for function, options in COMMANDS:
        about = dict.fromkeys(("help", "description"), function.__doc__)
        own = listed.add_parser(function.__name__, **about, allow_abbrev=False, argument_default=argparse.SUPPRESS)  # type: ignore[arg-type]
        own.set_defaults(function=function)
        for name, settings in options:
            own.add_argument(name, **settings)
    given = vars(parser.parse_args(args or ["--help"]))
    print(given.pop("function")(**given))
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see `{self.prog} --help`\n")
