"""The engine with looser tolerances, and the loss that runs forward and backward in one pass."""

import copy

import pytest
import torch
from helpers import error, needs_triton, packed, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st

import filterbank
from experiments.shared import measure
from experiments.shared.errors import compare
from filterbank import Cochleagram, CochleagramLoss, Gammatone, GammatoneSpectrogram, presets
from filterbank.backends import choice
from filterbank.ops.energy import Slopes, cpu, fft, op
from filterbank.ops.energy.sections import CLOSE, FAST


def test_fast_is_within_its_bounds_on_speech(clips):
    for x in clips[:3]:
        errors, gradients = compare(measure.spread_bank(), x, "fast")
        assert errors.mean() < 0.02
        assert errors.max() < 1
        assert gradients < 0.05


def test_fast_takes_fewer_sections_and_auto_never_picks_it():
    layer, x = Cochleagram(measure.spread_bank()), torch.zeros(1, 800)
    close, fast = (cpu.designed(packed(layer.bank), layer.framing(800), Slopes(), each) for each in (CLOSE, FAST))
    assert len(max(fast.kinds)) <= len(min(close.kinds))
    assert len(min(fast.kinds)) < len(min(close.kinds))
    picked = lambda engine, audio: op.DISPATCH.choose(engine, audio, layer.bank.recipe(), layer.framing(800))  # noqa: E731
    assert [picked("auto", x), picked("fast", x), picked("fast", x.double())] == ["cpu", "cpu_fast", "fft"]


def test_a_fast_stream_is_the_fast_whole_signal():
    layer, x, parts, state = Cochleagram(uneven_bank(), engine="fast"), torch.randn(2, 1600), [], None
    with torch.no_grad():
        for chunk in x.split(70, -1):
            out, state = layer.step(chunk, state)
            parts.append(out)
        assert error(torch.cat(parts, -1), layer(x)) < 1e-5
        assert 1e-5 < error(layer(x), Cochleagram(layer.bank)(x)) < 1e-2


@pytest.mark.parametrize("make", [GammatoneSpectrogram, presets.whisper, presets.kaldi, presets.librosa])
@pytest.mark.filterwarnings("ignore:.*mel triangles")
def test_each_stand_in_takes_the_engine_and_saves_it(make, tmp_path):
    make(engine="fast").save(tmp_path / "layer.json")
    layer, x = filterbank.load(tmp_path / "layer.json"), torch.randn(4000)
    assert layer.engine == "fast"
    assert 0 < error(layer(x), make()(x)) < 2e-2


@needs_triton
@pytest.mark.slow
def test_triton_s_fast_kernels_are_within_the_bounds():
    from filterbank.ops.energy import triton_fast

    device, layer = "cpu" if choice.INTERPRETED else "cuda", Cochleagram(uneven_bank(3))
    x, table, framing = torch.randn(1, 400), packed(layer.bank), layer.framing(400)
    grad, slopes = torch.randn(1, 3, 5), Slopes(True, True, True)
    results = []
    for backend, where in ((triton_fast, device), (fft, "cpu")):
        given_ = x.to(where), table.to(where), framing, slopes
        out, planes = backend.energy(*given_)
        results.append([out, *planes, backend.input_gradient(grad.to(where), *given_)])
    errors = [error(*pair) for pair in zip(*results, strict=True)]
    assert 1e-5 < errors[0] < 5e-3
    assert max(errors) < 0.05


def assert_loss_is_the_reference_s(bank, x, y, lengths=None, **settings):
    found = []
    for own, engine in ((bank, "auto"), (copy.deepcopy(bank).double(), "fft")):
        estimate = x.to(own.dtype).requires_grad_()
        value = CochleagramLoss(own, engine=engine, **settings)(estimate, y.to(own.dtype), lengths)
        found.append((value, torch.autograd.grad(3 * value, estimate)[0]))
    assert "Known" in found[0][0].grad_fn.next_functions[0][0].name()
    assert error(found[0][0], found[1][0]) < 1e-3
    assert error(found[0][1], found[1][1]) < 1e-2


@given(
    st.sampled_from(["power", "log", "db", None]),
    st.sampled_from([(80, 200), (37, 150), (200, 120)]),
    st.integers(50, 1500),
    st.booleans(),
)
def test_the_fused_loss_is_the_reference_s(compression, sizes, length, ragged):
    x, lengths = torch.randn(2, 1, length), torch.tensor([[length], [length // 3]]) if ragged else None
    y = x * torch.tensor([0.5, 2.0])[:, None, None]  # No two frames are near enough for rounding to turn a sign.
    settings = {"compression": compression, "hop_length": sizes[0], "win_length": sizes[1]}
    assert_loss_is_the_reference_s(uneven_bank(), x, y, lengths, **settings)


@pytest.mark.parametrize("make", [uneven_bank, pytest.param(uneven_chirps, marks=pytest.mark.slow)])
def test_the_fused_loss_over_several_stretches(make):
    x = torch.randn(1, 40000)
    assert_loss_is_the_reference_s(make(), x, 0.3 * torch.randn_like(x))


def test_equal_signals_have_no_loss_and_no_gradient_and_nan_shows():
    loss, x = CochleagramLoss(Gammatone(16000, 20)), torch.randn(2, 40000) * (torch.arange(40000) % 9000 < 5000)
    estimate = x.clone().requires_grad_()
    value = loss(estimate, x)
    assert value == 0
    assert not torch.autograd.grad(value, estimate)[0].any()
    assert loss(estimate, x.index_fill(1, torch.tensor(100), torch.nan)).isnan()


def test_the_fused_loss_has_a_second_derivative():
    bank, x, y, found = uneven_bank(), torch.randn(2, 500), 3 * torch.randn(2, 500), []
    for engine in ("auto", "fft"):
        estimate = x.clone().requires_grad_()
        value = CochleagramLoss(bank, engine=engine)(estimate, y, torch.tensor([500, 300]))
        (gradient,) = torch.autograd.grad(value, estimate, create_graph=True)
        found.append(torch.autograd.grad(gradient.square().sum(), estimate)[0])
    assert error(*found) < 1e-2
