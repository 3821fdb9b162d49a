"""A signal file and an event file to a bank file."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..algorithms import identification
from ..bank import Gammatone
from ..core.files import existing_file, refuse_overwrite
from ..io import events as event_files
from ..io.audio import load_audio


def identify(
    signal: str, events: str, out: Path, *, bank: Gammatone, baseline: bool, max_latency: int, overwrite: bool
) -> str:
    """Fit the bank's trainable quantities, write it, and return a table of what was found."""
    if out.suffix.lower() != ".json":
        raise ValueError(f"{out} must end in .json, since it is a bank file")
    refuse_overwrite(out, overwrite)
    if not bank.trainable:
        raise ValueError('the bank trains nothing; list the quantities to fit under "trainable" in its file')
    samples, known = _read_signal(signal, bank.sample_rate), event_files.load_events(events, bank.sample_rate)
    event_files.check_fit(events, known, bank.n_filters, len(samples), bank.sample_rate)
    if not len(known.time):
        raise ValueError(f"{events} holds no events, so there is nothing to fit")
    start = Gammatone.from_arguments(bank.keywords_for_fitting())
    found, report = identification.identify(start, known, samples, baseline=baseline, max_latency=max_latency)
    found.save(out)
    if not report.converged:
        warnings.warn(
            "the fit did not converge; start from a bank that is closer, or train fewer quantities", stacklevel=2
        )

    columns = {"Filter": list(map(str, range(found.n_filters)))}
    for name, errors in report.stderr.items():
        pairs = zip(getattr(found, name).tolist(), errors.tolist(), strict=True)
        columns[found.quantities[name].heading] = [
            f"{value:.5g}" + f" +- {error:.2g}" * report.fits for value, error in pairs
        ]
    if max_latency and report.latency is not None:
        columns["Latency (samples)"] = list(map(str, report.latency.tolist()))
    cells = [[cell.rjust(max(map(len, [title, *rest]))) for cell in (title, *rest)] for title, rest in columns.items()]
    lines = [str(report), *map("  ".join, zip(*cells, strict=True)), *["Each +- is one standard error."] * report.fits]
    lines += [f"Baseline: {report.baseline:.5g}"] * baseline
    return "\n".join(
        [*lines, f"Wrote {out}" + ", which holds no baseline or latency" * bool(baseline or max_latency) + "."]
    )


def _read_signal(path: str, sample_rate: int) -> Tensor:
    if (suffix := existing_file(path).suffix.lower()) in (".csv", ".tsv", ".npz"):
        raise ValueError(f"{path} is not audio or a .npy array; the signal comes first, and then its events")
    if suffix != ".npy":
        return load_audio(path, sample_rate)[0]
    try:
        values = np.lib.format.open_memmap(path, "r").squeeze()
    except Exception as error:  # NumPy's header parser fails in many ways.
        raise ValueError(f"{path} is not a .npy array of numbers, or is damaged: {error}") from None
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not values.size:
        raise ValueError(f"{path} must hold one real signal, of shape (T,); it is {values.dtype}, {list(values.shape)}")
    if not np.isfinite(values).all():
        raise ValueError(f"{path} holds NaN or infinity; fill those samples in, or cut them out")
    return torch.from_numpy(np.array(values, np.float64))
