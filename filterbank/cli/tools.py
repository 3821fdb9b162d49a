"""Arguments of the commands that do not train."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import commands


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see `{self.prog} --help`\n")


def build_parser(training: dict[str, str], version: str) -> argparse.ArgumentParser:
    parser = _Parser(prog="filterbank", description="Trainable gammatone filterbanks.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"filterbank {version}")
    listed = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in training.items():
        listed.add_parser(name, help=purpose)

    def command(run: Callable[[argparse.Namespace], str], purpose: str, out: str) -> argparse.ArgumentParser:
        added = listed.add_parser(run.__name__, help=purpose, description=purpose, allow_abbrev=False)
        added.add_argument("--out", type=Path, required=run is not commands.score, help=out)
        added.add_argument("--overwrite", action="store_true", help="replace earlier results")
        if run not in (commands.export, commands.identify, commands.score):
            own = "the events' own, or else " * (run is commands.render)
            added.add_argument("--bank", help=f"a bank file; without one, {own}64 default filters")
        added.set_defaults(run=run)
        return added

    features = command(
        commands.features, "write one .npy cochleagram per audio file", "the folder to mirror the files in"
    )
    features.add_argument("audio", nargs="+", metavar="AUDIO_OR_DIR")
    features.add_argument("--n_filters", type=int, help="without --bank (default 64)")
    features.add_argument("--f_min", type=float, help="lowest centre in Hz, without --bank (default 60)")
    features.add_argument("--f_max", type=float, help="highest centre in Hz, without --bank (default 0.95 of Nyquist)")
    features.add_argument("--layer", choices=list(commands.FRONT_ENDS), help="default cochleagram")
    features.add_argument("--strict", action="store_true", help="stop at a file that can't be read")
    features.add_argument("--keep_channels", action="store_true", help="write (channels, C, frames), not their mean's")

    encode = command(commands.encode, "turn audio into events by matching pursuit", "a .csv or .npz file")
    encode.add_argument("audio", metavar="AUDIO")
    encode.add_argument(
        "--events_per_second", type=float, help="default: what --bank was fitted for, or 1000; no limit with --snr_db"
    )
    encode.add_argument("--snr_db", type=float, help="stop at this SNR")
    encode.add_argument("--refit", action="store_true", help="solve for the amplitudes together at the end")

    render = command(commands.render, "turn events into audio", "an audio file; .wav keeps peaks above 1")
    render.add_argument("events", metavar="EVENTS")

    identify = command(commands.identify, "fit a bank to a signal whose events are known", "the fitted bank, as .json")
    identify.add_argument("signal", metavar="SIGNAL", help="audio, or a .npy array at the bank's rate")
    identify.add_argument("events", metavar="EVENTS")
    identify.add_argument("--bank", required=True, help="the bank to start from; its trainable quantities are fitted")
    identify.add_argument("--baseline", action="store_true", help="also fit a constant")
    identify.add_argument("--max_latency", type=int, default=0, help="also fit latencies of up to this many samples")

    score = command(commands.score, "score processed audio against clean audio", "a .csv with a row per pair")
    score.add_argument("estimate", metavar="ESTIMATE", help="a file of processed audio, or a folder")
    score.add_argument("target", metavar="TARGET", help="the clean file, or a folder with the same relative names")
    score.add_argument("--level", type=float, help="the dB SPL of a signal whose RMS is 1; the indices need it")
    score.add_argument("--audiogram", metavar="FILE", help="a table of dB HL, or a listeners.json (default: normal)")
    score.add_argument("--listener", metavar="NAME", help="which of those in a listeners.json")
    score.add_argument("--no_equalize", action="store_true", help="the targets already have the gains of NAL-R")
    indices = ["haspi", "hasqi", "haaqi"]
    score.add_argument(
        "--metrics",
        nargs="+",
        type=str.lower,
        choices=[*indices, "auditory", "si_sdr"],
        default=indices,
        help="default: the three hearing-aid indices",
    )

    plot = command(commands.plot, "draw a bank's responses or a recording's cochleagram", "a .png, .svg or .pdf file")
    plot.add_argument(
        "source", type=Path, metavar="FILE", help="audio, a bank, a saved layer or a classifier's checkpoint"
    )

    export = command(
        commands.export, "write a layer or a classifier that runs without this package", "an .onnx or .pt2 file"
    )
    export.add_argument("file", metavar="FILE", help="a bank, a saved layer or a classifier's checkpoint")
    export.add_argument(
        "--layer", choices=[*commands.FRONT_ENDS, "analysis", "synthesis"], help="for a bank (default cochleagram)"
    )

    export.add_argument("--chunk_length", type=int, help="write one step of a stream, for chunks of this many samples")

    for each in (features, encode, render):
        fallback = ", or else 16000" if each is render else ""
        each.add_argument("--sample_rate", type=int, help=f"in Hz, without --bank (default: the file's own{fallback})")
    for each in (features, plot):
        each.add_argument(
            "--front_end", metavar="FILE", help="a saved layer or a classifier's checkpoint, in place of --bank"
        )
    for each in (features, export):
        each.add_argument("--compression", choices=["pcen", "log", "db", "power", "none"], help="default pcen")
        each.add_argument("--hop_length", type=int, help="in samples (default 10 ms)")
        each.add_argument("--win_length", type=int, help="in samples (default 25 ms)")
    return parser
