"""Arguments of the commands that do not train."""

import argparse
from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see `{self.prog} --help`\n")


def build_parser(training: dict[str, str], version: str) -> argparse.ArgumentParser:
    parser = _Parser(prog="filterbank", description="Trainable gammatone filterbanks.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"filterbank {version}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in training.items():
        commands.add_parser(name, help=purpose)
    return parser
