"""Make the synthetic samples in this folder. It needs the espeak-ng program: python data/make_samples.py"""

import subprocess
import tempfile
from pathlib import Path

import soundfile
import torch

import filterbank

RATE = 16000
HERE = Path(__file__).parent
SENTENCES = [
    ("en-us", "A narrow filter rings for longer than a wide one does."),
    ("en-us+f3", "The cochlea sorts each sound by pitch, from base to apex."),
    ("en-gb", "Seven small boats drifted past the lighthouse at dawn."),
    ("en-gb+f2", "Please close the kitchen window before the rain comes."),
    ("en-us+m3", "She measured the echo twice and wrote both numbers down."),
    ("en-us+f4", "Fresh bread and sharp cheese make a very good lunch."),
    ("en-gb+m5", "Every click in the recording became one tiny event."),
    ("en-gb+f5", "How many whistles can you hear behind the engine noise?"),
]


def speech() -> None:
    (HERE / "speech").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, (voice, text) in enumerate(SENTENCES):
            subprocess.run(["espeak-ng", "-v", voice, "-w", f"{scratch}/said.wav", text], check=True)
            audio, _ = filterbank.io.load_audio(f"{scratch}/said.wav", RATE)
            soundfile.write(HERE / "speech" / f"synthetic-{number}.flac", 0.7 * audio / audio.abs().max(), RATE)


def clicks() -> None:
    """Known events through a bank whose gains and orders are to be found again."""
    (HERE / "events").mkdir(exist_ok=True)
    random = torch.Generator().manual_seed(0)
    bank = filterbank.Gammatone(
        RATE,
        center_freq=[250, 700, 1800],
        bandwidth=[60, 110, 230],
        order=[3, 4.5, 5],
        gain=[0.6, 1.4, 0.9],
        norm="energy",
    )
    time = torch.randint(3 * RATE, (150,), generator=random).sort().values
    events = filterbank.Events(time, torch.randint(3, (150,), generator=random), torch.ones(150))
    audio = filterbank.Synthesis(bank)(events, length=3 * RATE).detach()
    soundfile.write(HERE / "events" / "synthetic-clicks.flac", audio, RATE)
    filterbank.io.save_events(HERE / "events" / "synthetic-clicks.csv", events, RATE, length=3 * RATE)


def chirps() -> None:
    """Three insect-like singers, high and narrow, which a bank shaped for speech codes badly. None is a gammatone."""
    (HERE / "chirps").mkdir(exist_ok=True)
    random = torch.Generator().manual_seed(0)
    for number in range(8):
        audio = 0.001 * torch.randn(2 * RATE, generator=random)
        for hz, pulse_seconds, per_second in ((2900, 0.05, 9), (4700, 0.02, 22), (6400, 0.006, 45)):
            hz *= 1 + 0.004 * float(torch.randn((), generator=random))
            size = round(pulse_seconds * RATE)
            for beat in range(2 * per_second - 1):
                jitter, level, phase = torch.rand(3, generator=random).tolist()
                start = round((beat + 0.4 * jitter) * RATE / per_second)
                wave = torch.sin(2 * torch.pi * (hz * torch.arange(size) / RATE + phase))
                audio[start : start + size] += (0.1 + 0.15 * level) * torch.hann_window(size) * wave
        soundfile.write(HERE / "chirps" / f"synthetic-{number}.flac", audio, RATE)


if __name__ == "__main__":
    speech()
    clicks()
    chirps()
