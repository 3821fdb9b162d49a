"""The real recordings that tests, benchmarks and experiments share."""

import os
from pathlib import Path

import torch
from torch import Tensor

import filterbank


def data_folder() -> Path:
    if "FILTERBANK_TEST_DATA" not in os.environ:
        raise SystemExit("set FILTERBANK_TEST_DATA to the folder that data/README.md describes")
    return Path(os.environ["FILTERBANK_TEST_DATA"])


def speech_files() -> list[Path]:
    return sorted((data_folder() / "speech").glob("*.flac"))


def six_clips() -> Tensor:
    return torch.stack([filterbank.io.load_audio(path)[0][16000:48000] for path in speech_files()[:6]])


def coding_snr(bank: filterbank.Gammatone, clips: Tensor, refit: bool = False) -> Tensor:
    """Each clip's SNR at 1,000 events per second."""
    events = filterbank.matching_pursuit(bank, clips, clips.size(1) * 1000 // bank.sample_rate, refit)
    return filterbank.losses.snr(filterbank.Synthesis(bank)(events, length=clips.size(1)).detach(), clips)
