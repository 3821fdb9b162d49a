"""One small denoiser, trained on each loss: python -m experiments.studies.perceptual results.jsonl

It learns from the 14 training files of speech and three ESC-10 clips of each class. It is scored on the six clips, each
mixed at 5 dB with the loudest two seconds of each class's fourth clip. The losses share every setting and seed.
"""

import functools
import itertools

import numpy as np
import torch
from torch import Tensor, nn

from filterbank import io, losses

from ..shared import speech
from ..shared.distances import LOSSES
from ..shared.masks import at_0_db
from ..shared.measure import table
from . import classifiers

STEPS, SCORES = 800, ("PESQ", "ESTOI", "SI-SDR")
CONTROLS = ("The mixture", "Untrained")


class Masker(nn.Module):
    """A GRU's mask on an STFT of 32 ms."""

    def __init__(self) -> None:
        super().__init__()
        self.memory, self.gains = nn.GRU(257, 96, batch_first=True), nn.Linear(96, 257)

    def forward(self, noisy: Tensor) -> Tensor:
        options = {"n_fft": 512, "hop_length": 256, "window": torch.hann_window(512).sqrt()}
        spectra = torch.stft(noisy, **options, return_complex=True)
        mask = self.gains(self.memory(((spectra.abs() + 1e-4).log().mT + 2) / 2)[0]).sigmoid()
        return torch.istft(spectra * mask.mT, **options, length=noisy.size(-1))


@functools.cache
def _sounds() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The training speech and noise, each joined end to end; and the test mixtures, with their clean speech."""
    noises = [io.load_audio(path, 16000)[0] for path in sorted(speech.data_folder().glob("sounds/*.ogg"))]
    voices, clips = [io.load_audio(path)[0] for path in speech.speech_files()[6:]], speech.six_clips()
    groups = voices, [x for number, x in enumerate(noises) if number % 4 < 3]
    clips = 0.05 * clips / clips.std(1, keepdim=True)
    loudest = [max(noise.unfold(0, 32000, 4000), key=Tensor.norm) for noise in noises[3::4]]
    mixtures = torch.cat([clips + 10**-0.25 * at_0_db(clips, noise) for noise in loudest])
    return *(torch.cat([0.05 * x / x.std() for x in group]) for group in groups), mixtures, clips.repeat(10, 1)


def _train(model: Masker, name: str) -> None:
    optimiser, loss = torch.optim.Adam(model.parameters()), LOSSES[name](16000)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        clean, noise = (x.unfold(0, 16000, 1)[torch.randint(len(x) - 16000, (8,))] for x in _sounds()[:2])
        optimiser.zero_grad()
        loss(model(clean + noise * 10 ** (-torch.rand(8, 1) / 2)), clean).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()


def run(loss: str, seed: int) -> dict[str, float]:
    from pesq import pesq
    from pystoi import stoi

    torch.manual_seed(seed)
    model, (mixtures, clean) = Masker(), _sounds()[2:]
    if loss not in CONTROLS:
        _train(model, loss)
    out = mixtures if loss == CONTROLS[0] else model(mixtures).detach()
    pairs = list(zip(clean.numpy(), out.numpy(), strict=True))
    found = [pesq(16000, *pair, "wb") for pair in pairs], [stoi(*pair, 16000, extended=True) for pair in pairs]
    return dict(
        zip(SCORES, [*(float(np.mean(each)) for each in found), float(losses.si_sdr(out, clean).mean())], strict=True)
    )


def summarise(runs: list[dict]) -> None:
    def cell(name: str, score: str) -> str:
        values, digits = [run[score] for run in runs if run["loss"] == name], 3 if score == "ESTOI" else 2
        return f"{np.mean(values):.{digits}f}" + (f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else "")

    rows = ([name, *(cell(name, score) for score in SCORES)] for name in (*CONTROLS, *LOSSES))
    table("Denoising: mean ± s.d. of three seeds", ["Loss", *SCORES], rows)


if __name__ == "__main__":
    cases = [*((name, 0) for name in CONTROLS), *itertools.product(LOSSES, range(3))]
    classifiers.main([{"loss": name, "seed": seed} for name, seed in cases], run, summarise, __doc__)
