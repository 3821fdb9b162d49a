"""The ``filterbank`` command. Each subcommand imports what it needs, and only the training ones need Lightning."""

import os
import sys
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from .. import __version__
from .names import TRAINING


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
        except (ValueError, TypeError, OSError, FloatingPointError, ImportError) as error:
            if os.environ.get("FILTERBANK_TRACEBACK"):
                raise
            print(f"filterbank: error: {error}", file=sys.stderr)
            return 1


def _dispatch(args: list[str]) -> int:
    if args and args[0] in TRAINING:
        from .training import run

        return run(args)
    from .tools import build_parser

    parser = build_parser(TRAINING, __version__)
    options = parser.parse_args(args or ["--help"])
    print(options.run(options))
    return 0
