"""Train the notebook's compressor on real speech, beside no aid and NAL-R.

python -m experiments.examples.hearing_aid
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import filterbank
from filterbank import metrics
from filterbank.core import audiograms

from ..shared import measure, speech
from ..shared.harms import AUDIOGRAMS

RATE, HOP, DELAY, LEVEL = 16000, 32, 96, 100


def at(audio: Tensor, decibels: float) -> Tensor:
    return audio * 10 ** ((decibels - LEVEL) / 20) / audio.square().mean(-1, keepdim=True).sqrt()


class Compressor(nn.Module):
    """A gain and a slope in each of twelve bands. It starts as NAL-R, and its output keeps NAL-R's level."""

    def __init__(self, audiogram: list[int]) -> None:
        super().__init__()
        bands = filterbank.Gammatone(RATE, 12, f_min=150, trainable=False)
        self.levels = filterbank.Cochleagram(bands, hop_length=HOP, win_length=8 * HOP, compression="db")
        self.equalizer = filterbank.Equalizer(bands, hop_length=HOP, delay=DELAY)
        gains = audiograms.interpolated(
            metrics.nal_r(audiogram), torch.tensor(audiograms.FREQUENCIES), bands.center_freq
        )
        self.start = gains[:, None]
        self.gain, self.slope = nn.Parameter(torch.zeros(12, 1)), nn.Parameter(torch.zeros(12, 1))

    def linear(self, audio: Tensor) -> Tensor:
        return self.equalizer(audio, 10 ** (self.start / 20).expand(-1, audio.size(-1) // HOP))

    def forward(self, audio: Tensor) -> Tensor:
        over = (self.levels(audio) + LEVEL - 50).clamp(-20, 40)
        out = self.equalizer(audio, 10 ** ((self.start + 20 * self.gain - self.slope * over) / 20))
        return out * self.linear(audio).std(-1, keepdim=True) / out.std(-1, keepdim=True)


def main() -> None:
    torch.manual_seed(0)
    crops = torch.cat([filterbank.io.load_audio(path)[0] for path in speech.speech_files()[6:]]).unfold(0, 32000, 8000)
    unseen, rows = at(speech.six_clips(), 65), []
    noisy = unseen + at(torch.randn_like(unseen), 55)
    for name in ("sloping", "severe"):

        def scores(heard: Tensor, clean: Tensor, audiogram: list[int] = AUDIOGRAMS[name]) -> list[Tensor]:
            return [f(heard, clean, RATE, audiogram, level=LEVEL).mean() for f in (metrics.haspi, metrics.hasqi)]

        aid = Compressor(AUDIOGRAMS[name])
        optimizer = torch.optim.Adam(aid.parameters(), 0.02)
        for index in torch.randint(len(crops), (120,)):
            clean = at(crops[index], 65)
            optimizer.zero_grad()
            (-sum(scores(aid(clean + at(torch.randn_like(clean), 55)), clean))).backward()
            optimizer.step()
        ways: dict[str, Callable[[Tensor], Tensor]] = {"no aid": nn.Identity(), "NAL-R": aid.linear, "trained": aid}
        with torch.no_grad():
            rows += [[name, way, *(f"{s:.3f}" for s in scores(f(noisy), unseen))] for way, f in ways.items()]
    measure.table("The six clips at 65 dB SPL, in white noise 10 dB down", ["loss", "aid", "HASPI", "HASQI"], rows)


if __name__ == "__main__":
    main()
