"""Train on 14 speech files and score the six clips, beside an untrained control: python -m experiments.speech"""

import os
import shutil
import tempfile
from pathlib import Path

import torch
from torch import Tensor

import filterbank
from filterbank.cli import main


def speech_files() -> list[Path]:
    if "FILTERBANK_TEST_DATA" not in os.environ:
        raise SystemExit("set FILTERBANK_TEST_DATA to the folder that data/README.md describes")
    return sorted(Path(os.environ["FILTERBANK_TEST_DATA"], "speech").glob("*.flac"))


def six_clips() -> Tensor:
    return torch.stack([filterbank.io.load_audio(path)[0][16000:48000] for path in speech_files()[:6]])


def coding_snr(bank: filterbank.Gammatone, clips: Tensor, refit: bool = False) -> Tensor:
    """Each clip's SNR at 1,000 events per second."""
    events = filterbank.matching_pursuit(bank, clips, clips.size(1) * 1000 // bank.sample_rate, refit)
    return filterbank.losses.snr(filterbank.Synthesis(bank)(events, length=clips.size(1)).detach(), clips)


def train(scratch: Path) -> filterbank.Gammatone:
    (scratch / "train").mkdir()
    for path in speech_files()[6:]:
        shutil.copy(path, scratch / "train")
    config = Path(__file__).with_suffix(".yaml")
    flags = [
        "--data.path",
        scratch / "train",
        "--trainer.default_root_dir",
        scratch,
        "--trainer.enable_progress_bar",
        "false",
    ]
    if main(["fit", "--config", str(config), *map(str, flags)]):
        raise SystemExit(1)
    return filterbank.Gammatone.load(scratch / "run-001" / "bank.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trained = train(Path(folder))
    low = filterbank.Gammatone(16000, 32, f_min=20)
    control = filterbank.Gammatone(16000, 32, f_min=20, bandwidth=1.5 * low.bandwidth)
    start, *others = (coding_snr(bank, six_clips()) for bank in (filterbank.Gammatone(16000, 32), trained, control))
    table = torch.stack([start, *(snr - start for snr in others)], 1)
    print("| Clip | Default bank, dB | Trained, gain in dB | Untrained control, gain in dB |\n|---|---|---|---|")
    for name, row in zip([*(path.stem for path in speech_files()[:6]), "mean"], [*table, table.mean(0)], strict=True):
        print(f"| {name} | {row[0]:.2f} | {row[1]:+.2f} | {row[2]:+.2f} |")
