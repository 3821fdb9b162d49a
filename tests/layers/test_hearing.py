"""The hair cell, the cepstrum and the equalizer."""

import itertools

import numpy as np
import pytest
import torch
from helpers import error, results, uneven_bank
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, signal

from experiments.shared import masks
from filterbank import Cepstrum, Cochleagram, Equalizer, Gammachirp, Gammatone, HairCell, losses
from filterbank.ops.equalize import fft as tiles


@given(st.integers(1, 8), st.floats(30, 7000), st.integers(1, 9), st.integers(1, 1500))
def test_the_hair_cell_is_scipy_s_butterworth(order, cutoff, stride, length):
    x, layer = 0.5 + torch.randn(2, 19, length), HairCell(16000, cutoff, order=order, stride=stride)
    x[..., 0] = 1
    want = torch.from_numpy(
        signal.sosfilt(signal.butter(order, cutoff, fs=16000, output="sos"), x.relu().double())[..., ::stride].copy()
    )
    got = results(layer, x, [])
    assert error(got[0], want) < 1e-5
    layer.engine = "reference"
    for a, b in zip(got, results(layer, x.double(), []), strict=True):
        assert (a - b).norm() < 1e-5 * b.norm() + 1e-9


def test_the_hair_cell_has_second_derivatives_and_passes_nan():
    layer, x = HairCell(8000, 2000, order=3, stride=2), torch.randn(2, 15, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(layer, x)
    assert error(torch.func.vmap(layer)(x), layer(x)) < 1e-9
    assert layer(torch.tensor([[1, torch.nan, 1]]))[0, 1].isnan()
    assert layer(torch.zeros(2, 0)).shape == (2, 0)


@given(st.integers(1, 80), st.integers(1, 80))
def test_the_cepstrum_is_scipy_s_dct(filters, kept):
    x, kept = torch.randn(2, filters, 7), min(kept, filters)
    assert (
        error(
            Cepstrum(filters, kept)(x), torch.from_numpy(fft.dct(x.double().numpy(), 2, axis=1, norm="ortho")[:, :kept])
        )
        < 1e-6
    )


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("ms", [2, 8, 32])
def test_unit_gains_return_the_input(rate, ms):
    delay, hop, x = ms * rate // 1000, rate // 500, torch.randn(rate // 4 + 3)
    out = Equalizer(Gammatone(rate), hop_length=hop, delay=delay)(x, torch.ones(64, -(-len(x) // hop)))
    assert losses.snr(out, torch.nn.functional.pad(x, (delay, -delay))) > 100


@given(st.integers(1, 40), st.integers(0, 70), st.integers(1, 300))
def test_the_equalizer_is_its_definition(hop, delay, length):
    layer = Equalizer(uneven_bank(), hop_length=hop, delay=delay)
    x, gains, n = torch.randn(length), torch.randn(5, -(-length // hop)), np.arange(length)
    bands = [layer(x, one[:, None].expand_as(gains)).detach() for one in torch.eye(5)]
    glides = [np.interp(n, np.arange(1, gains.size(1) + 1) * hop - 1, row) for row in gains]
    want = sum(torch.from_numpy(glide) * band for glide, band in zip(glides, bands, strict=True))
    assert (layer(x, gains) - want).norm() < 1e-5 * x.norm()


def test_the_equalizer_s_bands_follow_the_bank():
    bank = Gammatone(8000, 12, f_min=200)
    for c in (2, 6, 10):
        tone = torch.sin(2 * torch.pi * bank.center_freq[c].item() / 8000 * torch.arange(1600))
        levels = Equalizer(bank, hop_length=1600, delay=200)(tone.expand(12, -1), torch.eye(12)[:, :, None])[
            :, 400:
        ].std(1)
        assert levels.argmax() == c
        assert levels[c] > 0.8 * tone.std()


def test_the_equalizer_never_holds_the_bands_and_its_tiles_do_not_show(monkeypatch):
    layer, x, gains = Equalizer(uneven_bank(32), hop_length=8, delay=120), torch.randn(2, 4000), torch.rand(2, 32, 500)
    want, kept = results(lambda x: layer(x, gains), x, [layer.bank.raw_order]), {}
    monkeypatch.setattr(tiles, "CPU_TILE", 2**13)
    layer.bank.freeze()

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(x.requires_grad_(), gains.requires_grad_())
    assert sum(kept.values()) < 32 * x.nbytes / 4
    got = results(lambda x: layer(x, gains), x, [layer.bank.unfreeze().raw_order])
    assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 1e-5


@given(st.lists(st.integers(0, 500), max_size=8), st.booleans(), st.booleans())
def test_an_equalizer_streams_with_frames_that_come_early_or_on_time(cuts, early, grad):
    layer, x, gains = Equalizer(uneven_bank(), hop_length=16, delay=37), torch.randn(2, 500), torch.rand(2, 5, 32)

    def streamed(x):
        state, parts, given = None, [], 0
        for low, high in itertools.pairwise([0, *sorted(cuts), 500]):
            due = -(-high // 16) if early or high == 500 else high // 16
            out, state = layer.step(x[:, low:high], gains[..., given:due], state)
            parts, given = [*parts, out], due
            assert sum(part.size(1) for part in parts) == min(high, 16 * due)
        return torch.cat(parts, 1)

    if grad:
        leaves = [gains.requires_grad_(), layer.bank.raw_order]
        pairs = zip(*(results(call, x, leaves) for call in (streamed, lambda x: layer(x, gains))), strict=True)
        assert max(error(a, b) for a, b in pairs) < 1e-4
    else:
        with torch.no_grad():
            assert error(streamed(x), layer(x, gains)) < 1e-5


@torch.no_grad()
def test_a_cochleagram_drives_an_equalizer_in_a_stream_by_the_compiled_step(monkeypatch):
    bank, x = uneven_bank(), torch.randn(640)
    front, back = Cochleagram(bank, hop_length=16, win_length=32), Equalizer(bank, hop_length=16, delay=48)
    states, parts = [None, None], []
    for chunk in x.split(20):
        frames, states[0] = front.step(chunk, states[0])
        out, states[1] = back.step(chunk, frames, states[1])
        parts.append(out)
        monkeypatch.setattr("filterbank.core.streams.joined", lambda *_: pytest.fail("the plain step ran"))
    assert error(torch.cat(parts), back(x, front(x))) < 1e-4


def test_the_oracle_mask(real_data):
    assert masks.oracle_db(32, 64, 96) >= 10
    assert masks.oracle_db(64, 192, 192) >= 11


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Gammachirp(8000, 2, chirp=11), "chirp must be above -10 and below 10"),
        (lambda: HairCell(8000, 4000), "Nyquist"),
        (lambda: HairCell(8000, order=17), "order"),
        (lambda: HairCell(8000)(torch.zeros(2, 9, dtype=torch.cfloat)), "real floating-point"),
        (lambda: Cepstrum(8), "at most n_filters"),
        (lambda: Cepstrum(20)(torch.zeros(9, 20)), r"\(..., 20, time\)"),
        (lambda: Equalizer(uneven_bank(), hop_length=10, delay=-1), "delay"),
        (lambda: Equalizer(uneven_bank(), hop_length=10, delay=9)(torch.zeros(95), torch.zeros(5, 9)), r"\[5, 10\]"),
        (
            lambda: Equalizer(uneven_bank(), hop_length=10, delay=9).step(torch.zeros(20), torch.zeros(5, 1)),
            r"\[5, 2\]",
        ),
    ],
)
def test_bad_input_names_the_rule(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
