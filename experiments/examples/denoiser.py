"""The notebook's causal denoiser, trained on real sound: python -m experiments.examples.denoiser [SEED]

It learns from the 14 training files of speech and three ESC-10 clips of each class. It is scored on the six clips,
each mixed at 0 dB with the loudest two seconds of each class's fourth clip.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from filterbank import Cochleagram, CochleagramLoss, Equalizer, Gammatone, io, losses

from ..shared import speech
from ..shared.masks import at_0_db
from ..shared.measure import table

HOP, DELAY, STEPS = 32, 96, 1500


class Denoiser(nn.Module):
    def __init__(self, filters: int = 32, width: int = 64) -> None:
        super().__init__()
        bank = Gammatone(16000, filters, trainable=False)
        self.front = Cochleagram(bank, hop_length=HOP, win_length=2 * HOP, compression="log")
        self.memory, self.gains = nn.GRU(filters, width, batch_first=True), nn.Linear(width, filters)
        self.back = Equalizer(bank, hop_length=HOP, delay=DELAY)

    def forward(self, noisy: Tensor) -> Tensor:
        """Without the delay, and so that much shorter."""
        hidden = self.memory((self.front(noisy).mT + 12) / 4)[0]
        return self.back(noisy, self.gains(hidden).sigmoid().mT)[:, DELAY:]

    def step(self, chunk: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        heard, hidden, spoken = state or (None, None, None)
        frames, heard = self.front.step(chunk, heard)
        out, hidden = self.memory((frames.mT + 12) / 4, hidden)
        audio, spoken = self.back.step(chunk, self.gains(out).sigmoid().mT, spoken)
        return audio, (heard, hidden, spoken)


def run_exported(session: Any, audio: np.ndarray) -> np.ndarray:
    """A whole signal through an onnxruntime session of a file from ``export_stream``."""
    first, *states = session.get_inputs()
    feed, parts = {port.name: np.zeros(port.shape, np.float32) for port in states}, []
    for chunk in np.split(audio, audio.shape[-1] // first.shape[-1], -1):
        out, *after = session.run(None, {"input": chunk, **feed})
        feed = dict(zip(feed, after, strict=True))
        parts.append(out)
    return np.concatenate(parts, -1)


def _crops(audio: Tensor, count: int = 16, size: int = 8000) -> Tensor:
    return audio.unfold(0, size, 1)[torch.randint(len(audio) - size, (count,))]


def train(model: Denoiser, voices: list[Tensor], noises: list[Tensor]) -> None:
    voice, noise = (torch.cat([0.05 * x / x.std() for x in group]) for group in (voices, noises))
    optimiser, loss = torch.optim.Adam(model.parameters()), CochleagramLoss(model.front.bank)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        clean, unwanted = (_crops(x) * 2 ** (2 * torch.rand(16, 1) - 1) for x in (voice, noise))
        optimiser.zero_grad()
        loss(model(clean + unwanted), clean[:, :-DELAY]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        schedule.step()


def main(seed: int = 0) -> None:
    torch.manual_seed(seed)
    paths = sorted(speech.data_folder().glob("sounds/*.ogg"))
    noises = [io.load_audio(path, 16000)[0] for path in paths]
    voices, clips = [io.load_audio(path)[0] for path in speech.speech_files()[6:]], speech.six_clips()
    untrained, model = Denoiser(), Denoiser()
    train(model, voices, [x for i, x in enumerate(noises) if i % 4 < 3])
    rows = {}
    for path, noise in zip(paths[3::4], noises[3::4], strict=True):
        loudest = max(noise.unfold(0, 32000, 4000), key=Tensor.norm)
        noisy = clips + at_0_db(clips, loudest)
        with torch.no_grad():
            outputs = noisy[:, :-DELAY], untrained(noisy), model(noisy)
        scores = [losses.si_sdr(out, clips[:, :-DELAY]).mean() for out in outputs]
        rows[path.stem.rpartition("_")[0].replace("_", " ")] = torch.stack(scores)
    rows["mean"] = torch.stack(list(rows.values())).mean(0)
    lines = ([name, *(f"{db:.1f}" for db in row)] for name, row in rows.items())
    table("SI-SDR, dB", ["Noise", "Mixture", "Untrained", "Trained"], lines)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
