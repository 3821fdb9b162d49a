"""Centred, aligned and padded frames."""

import numpy as np
import pytest
import torch
from helpers import ROOT, error, frame_taps, uneven_bank
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from torch import nn

import filterbank as fb
from filterbank import Cochleagram, CochleagramLoss, Gammatone
from filterbank.ops.energy import blocks
from filterbank.ops.taps import evened


def definition(layer, x):
    hop, win, margin = layer.hop_length, layer.win_length, 2000
    taps = frame_taps(layer.bank).numpy()
    power = abs(signal.fftconvolve(np.pad(x.double().numpy(), margin)[None], taps, axes=1)) ** 2
    window = signal.get_window("hann", win)
    starts = np.arange(0, len(x) + 1, hop) - win // 2 if layer.center else np.arange(0, len(x), hop) + hop - win
    rows = zip(power, layer.advances or [0] * len(power), strict=True)
    return torch.tensor([[row[margin + a + s :][:win] @ window / window.sum() for s in starts] for row, a in rows])


FRAMINGS = st.tuples(st.integers(1, 130), st.integers(2, 260), st.sampled_from([(1, 0), (0, 1), (1, 1)]))


@given(FRAMINGS, st.integers(100, 700), st.integers(1, 300))
@torch.no_grad()
def test_centred_and_aligned_frames_are_their_definition_in_every_engine_and_in_streams(framing, length, chunk):
    (hop, win, (center, align)), x = framing, torch.randn(length, generator=torch.Generator().manual_seed(length))
    options = {"hop_length": hop, "win_length": win, "center": center, "align": align, "compression": None}
    bank = Gammatone(8000, 18, f_min=250)
    want = definition(Cochleagram(bank, **options), x)
    for engine in ("auto", "fft", "grouped"):
        layer = Cochleagram(bank, **options, engine=engine)
        assert error(layer(x), want) < 1e-4
        assert layer.n_frames(length) == want.size(1)
        if engine != "grouped":
            state, parts, seen = None, [], 0
            for piece in nn.functional.pad(x, (0, 400)).split(chunk if engine == "auto" else 310):
                frames, state = layer.step(piece, state)
                parts.append(frames)
                first_end, seen = (win - win // 2 if center else hop) + max(layer.advances or [0]), seen + len(piece)
                assert sum(part.size(1) for part in parts) == len(range(first_end, seen + 1, hop))
            got = torch.cat(parts, 1)  # It goes on into the silence, and so does the definition here.
            assert got.size(1) >= want.size(1)
            assert error(got, definition(layer, nn.functional.pad(x, (0, 400)))[:, : got.size(1)]) < 1e-4
    assert error(blocks.energy(x[None], evened(bank.recipe(), "auto"), layer.framing(length))[0], want) < 1e-4


def test_an_aligned_click_is_upright_and_stays_so_in_the_state_dict():
    layer, x = Cochleagram(Gammatone(16000), hop_length=4, compression=None, center=True, align=True), torch.zeros(4000)
    x[1200] = 1
    frames = layer(x).detach()
    assert (4 * frames.argmax(1) - 1200).abs().max() <= 32
    assert (4 * Cochleagram(layer.bank, hop_length=4, center=True, compression=None)(x).argmax(1) - 1200).max() > 240
    other = Cochleagram(Gammatone(16000, order=2), hop_length=4, compression=None, center=True, align=True)
    view = fb.detached(other)
    other.load_state_dict(layer.state_dict())
    assert error(view(x), frames) < 1e-4


@pytest.mark.parametrize("center", [False, True])
def test_lengths_give_each_item_its_own_frames(center):
    layer, x = Cochleagram(uneven_bank(), center=center, align=True, compression="db"), torch.randn(3, 900)
    lengths = torch.tensor([900, 480, 0])
    assert layer.n_frames(lengths).tolist() == ([12, 7, 1] if center else [12, 6, 0])
    for frames, row, length in zip(layer(x, lengths), x, lengths.tolist(), strict=True):
        torch.testing.assert_close(frames[:, : layer.n_frames(length)], layer(row[:length]), atol=1e-3, rtol=0)
        assert (frames[:, layer.n_frames(length) :] + 100).abs().le(1e-4).all()
    assert error(layer(x), 10 * torch.log10(layer.uncompressed()(x) + 1e-10)) < 1e-6


def test_padding_counts_for_nothing_in_the_loss():
    loss, (estimate, target) = CochleagramLoss(uneven_bank(), compression="log"), torch.randn(2, 2, 800)
    want = (10 * loss(estimate[0], target[0]) + 4 * loss(estimate[1, :301], target[1, :301])) / 14
    estimate[1, 301:] = torch.nan
    got = loss(estimate.requires_grad_(), target, torch.tensor([800, 301]))
    assert error(got, want) < 1e-5
    grad = torch.autograd.grad(got, estimate)[0]
    assert grad[1, :301].any()
    assert not grad[1, 301:].any()


def test_centred_and_aligned_decibels_can_be_inverted():
    layer = Cochleagram(Gammatone(8000, 16), compression="db", center=True, align=True)
    want = layer(fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac", 8000)[0][:2400]).detach()
    got = layer(fb.invert_cochleagram(layer, want, steps=40, progress=False))
    assert (got - want)[want > want.max() - 50].abs().mean() < 1
