"""The hearing stages' rows of the benchmark, and their scores under an oracle mask."""

import functools

import torch

from filterbank import Cochleagram, Equalizer, Gammatone, HairCell, losses

from ..shared import measure
from ..shared.masks import _mixtures, _ratio, oracle_db
from ..shared.measure import forward, table, timed


def _stft_pair(hop: int, size: int) -> tuple[functools.partial, functools.partial]:
    options = {"n_fft": size, "hop_length": hop, "window": torch.hann_window(size).sqrt()}
    return functools.partial(torch.stft, **options, return_complex=True), functools.partial(torch.istft, **options)


def oracle() -> None:
    (clean, noise), rows, quick = _mixtures(), [], Gammatone.tiled(16000, 64, "mel", order=2)
    for hop, win, delay in ((32, 64, 96), (64, 192, 192)):
        stft, istft = _stft_pair(hop, delay + hop)
        s, n = stft(clean), stft(noise)
        theirs = losses.si_sdr(istft((s + n) * _ratio(s.abs() ** 2, n.abs() ** 2), length=32000), clean).mean()
        ours = [oracle_db(hop, win, delay, *way) for way in ((), (None, True), (quick, True))]
        rows.append([f"{(delay + hop) // 16} ms", f"{hop}, {win}", *(f"{db:.1f}" for db in (*ours, theirs))])
    header = ["delay + hop", "hop, window", "default bank", "held back", "mel tiling of order 2, held back", "STFT"]
    table("SI-SDR under the oracle mask, dB", header, rows)


def stages() -> None:
    from scipy import signal

    bands, rows = torch.randn(4, 64, 16000), []
    for order in (1, 2, 7):
        sections = signal.butter(order, 1000, fs=16000, output="sos")
        theirs = lambda s=sections: signal.sosfilt(s, bands.numpy().clip(min=0))  # noqa: E731
        ours, scipy = timed({"ours": forward(HairCell(16000, order=order), bands), "SciPy": theirs}).values()
        rows.append([order, ours, scipy, scipy / ours])
    table("Hair cell", ["order", "ms", "SciPy, ms", "speed"], rows)

    rows = []
    for rate, hop, delay in ((16000, 32, 96), (16000, 64, 192), (16000, 128, 512), (48000, 96, 288)):
        audio, layer = torch.randn(16, rate), Equalizer(Gammatone(rate), hop_length=hop, delay=delay)
        gains, (stft, istft) = torch.rand(16, 64, -(-rate // hop)), _stft_pair(hop, delay + hop)
        calls = {
            "ours": forward(lambda a, f=layer, g=gains: f(a, g), audio),
            "STFT": forward(lambda a, f=stft, g=istft: g(f(a)), audio),
        }
        ours, theirs = timed(calls, 1, 9).values()
        rows.append([rate, hop, delay, ours, theirs, ours / theirs])
    table("Equalizer", ["rate", "hop", "delay", "ms", "STFT and inverse, ms", "ratio"], rows)

    torch.set_num_threads(1)
    plain = measure.spread_bank()
    front, back = Cochleagram(plain, hop_length=32, win_length=64), Equalizer(plain, hop_length=32, delay=96)
    chunks, states = torch.randn(16000).split(32), [None, None]

    @torch.inference_mode()
    def one_second() -> None:
        for chunk in chunks:
            frames, states[0] = front.step(chunk, states[0])
            states[1] = back.step(chunk, frames, states[1])[1]

    print(
        f"\nCochleagram and equalizer in 2 ms chunks: {1000 / timed({'': one_second}, 2, 9)['']:.1f} times real time."
    )
    torch.set_num_threads(2)
