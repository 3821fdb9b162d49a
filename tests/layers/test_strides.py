"""Bands at a stride, and the way back."""

import itertools

import numpy as np
import pytest
import torch
from helpers import error
from hypothesis import given
from hypothesis import strategies as st

import filterbank
from filterbank import Analysis, Gammatone, InverseAnalysis, Synthesis, losses
from filterbank.export import export_layer, export_stream
from filterbank.ops import strided


def bank_of(size, filters=5):
    return Gammatone(8000, filters, f_min=400, order=torch.linspace(2, 4.5, filters), kernel_size=size, trainable=True)


def stuffed(y, stride):
    out = y.new_zeros(*y.shape[:-1], y.size(-1) * stride)
    out[..., ::stride] = y
    return out


def assert_same(got, want, leaves):
    """In values, and in the gradient of each leaf."""
    assert got.shape == want.shape
    weights = torch.randn_like(want)
    pairs = [(got, want), *zip(*(torch.autograd.grad(out, leaves, weights) for out in (got, want)), strict=True)]
    assert max(error(a, b) for a, b in pairs) < 1e-4


# The three ways: by conv1d, at the full rate, and by FFT.
@pytest.mark.parametrize(("size", "stride"), [(50, 7), (3, 8), (400, 3), (401, 8), (450, 500)])
@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.filterwarnings("ignore:.*kernel")
def test_strided_layers_equal_the_masked_reference_at_every_stride_th_sample(size, stride, engine):
    bank, x = bank_of(size), torch.randn(2, 1, 2003, requires_grad=True)
    for mode, analytic in [("causal", False), ("full", True)]:
        got = Analysis(bank, mode=mode, analytic=analytic, stride=stride, engine=engine)(x)
        want = Analysis(bank, mode=mode, analytic=analytic, engine="masked")(x)[..., ::stride]
        assert_same(got, want, [x, *bank.parameters()])
    y = torch.randn(2, 5, 2000 // stride, requires_grad=True)
    ours, reference = Synthesis(bank, stride=stride, engine=engine), Synthesis(bank, engine="masked")
    for length in (None, 700, 2700):
        assert_same(ours(y, length), reference(stuffed(y, stride), length), [y, *bank.parameters()])
    assert error(ours.bands(y), reference.bands(stuffed(y, stride))) < 1e-5


@given(st.integers(1, 40), st.integers(2, 9), st.lists(st.integers(0, 30), min_size=1, max_size=4), st.booleans())
@pytest.mark.filterwarnings("ignore:.*kernel")
def test_a_stream_in_any_chunks_is_the_whole_signal(size, stride, chunks, by_fft):
    bank, engine = bank_of(size), "fft" if by_fft else "auto"
    for layer, shape in ((Analysis, (2,)), (Synthesis, (2, 5))):
        layer, x, parts, state = layer(bank, stride=stride, engine=engine), torch.randn(*shape, sum(chunks)), [], None
        for chunk in x.split(chunks, -1):
            out, state = layer.step(chunk, state)
            parts.append(out)
        want = type(layer)(bank, stride=stride, engine="grouped")(x)
        torch.testing.assert_close(torch.cat(parts, -1), want, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("upwards", [False, True])
def test_the_fft_has_true_first_and_second_derivatives_and_is_a_proper_operation(upwards, monkeypatch):
    monkeypatch.setattr(filterbank.ops.convolve.fft, "CPU_TILE", 40)
    given_, taps = torch.randn((2, 2, 9) if upwards else (2, 33)).double(), torch.randn(2, 9).double()
    inputs = given_.requires_grad_(), taps.requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: strided.op.strided(a, b, 3, upwards), inputs)
    assert torch.autograd.gradgradcheck(lambda a, b: strided.op.strided(a, b, 3, upwards), inputs, fast_mode=True)
    torch.library.opcheck(strided.op.strided, (*inputs, 3, upwards))


@pytest.mark.parametrize(("filters", "stride", "analytic"), [(40, 8, False), (40, 16, True), (128, 32, True)])
def test_the_round_trip_is_over_100_db(filters, stride, analytic):
    bank, x = Gammatone(16000, filters), torch.randn(2, 3001)
    bands = Analysis(bank, mode="full", analytic=analytic, stride=stride)(x)
    assert losses.snr(InverseAnalysis(bank, stride=stride)(bands, 3001), x).min() > 100


@pytest.mark.filterwarnings("ignore:.*kernel")
def test_the_inverse_and_its_gradients_are_those_of_least_squares():
    bank = bank_of(12).double()
    analysis, bands = Analysis(bank, mode="full", stride=2, engine="masked"), torch.randn(5, 16).double()
    # Least squares on a circle that has room for the tails, as the FFT has it.
    matrix = Analysis(bank, mode="full", engine="masked")(torch.eye(36).double())
    circle = (matrix[..., :36] + torch.nn.functional.pad(matrix[..., 36:], (0, 25)))[..., ::2].flatten(1).T
    want = torch.linalg.pinv(circle) @ torch.nn.functional.pad(bands.requires_grad_(), (0, 2)).flatten()
    assert analysis(torch.zeros(20)).shape == bands.shape
    assert_same(InverseAnalysis(bank, stride=2)(bands, 20), want[:20], [bands, *bank.parameters()])


@pytest.mark.parametrize(("stride", "analytic"), list(itertools.product([1, 3], [False, True])))
@pytest.mark.filterwarnings("ignore:.*kernel")
def test_frame_bounds_and_tightness_are_those_of_the_frame_operator(stride, analytic):
    bank = bank_of(14).double()
    rows = Analysis(bank, mode="full", analytic=analytic)(torch.eye(240).double())
    rows = (rows[..., :240] + torch.nn.functional.pad(rows[..., 240:], (0, 227)))[..., ::stride].flatten(1)
    values = torch.linalg.eigvalsh((rows @ rows.mH).real)
    bounds = InverseAnalysis(bank, stride=stride).frame_bounds(analytic)
    assert bounds == pytest.approx([values.min().item(), values.max().item()], rel=0.1)
    want = values.var(correction=0) / values.mean() ** 2
    assert_same(losses.tightness(bank, stride, analytic=analytic), want, [bank.raw_gain, bank.raw_bandwidth])


def test_tightness_trains_40_filters_at_stride_16_to_a_ratio_under_one_and_a_half():
    bank = Gammatone.tiled(16000, 40, scale="mel", trainable=True)
    optimizer = torch.optim.Adam(bank.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200)
    assert np.divide(*InverseAnalysis(bank, stride=16).frame_bounds(True)[::-1]) > 5
    for _ in range(200):
        optimizer.zero_grad()
        losses.tightness(bank, 16).log().backward()
        optimizer.step()
        schedule.step()
    assert np.divide(*InverseAnalysis(bank, stride=16).frame_bounds(True)[::-1]) < 1.5


def test_mistakes_are_named():
    bank = Gammatone(16000, 8)
    for make in (Analysis, Synthesis, InverseAnalysis, losses.tightness):
        for stride in (0, 1.5, 10**9):
            with pytest.raises((ValueError, TypeError), match="stride"):
                make(bank, stride=stride)
    with pytest.warns(UserWarning, match="too thin to invert well at stride=32"):
        inverse = InverseAnalysis(bank, stride=32)
    with pytest.raises(ValueError, match="pass length="):
        inverse(torch.zeros(8, 100))
    with pytest.raises(ValueError, match='mode="full", stride=32'):
        inverse(Analysis(bank, stride=32)(torch.zeros(640)), 640)


@pytest.mark.parametrize("kind", [Analysis, Synthesis, InverseAnalysis])
def test_a_layer_file_keeps_the_stride(kind, tmp_path):
    kind(Gammatone(16000, 24), stride=4).save(tmp_path / "layer.json")
    assert filterbank.load(tmp_path / "layer.json").stride == 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Analysis, Synthesis])
def test_strided_layers_export_and_compile(kind, tmp_path):
    layer = kind(Gammatone(8000, 4, kernel_size=500), stride=8)
    assert export_layer(layer, tmp_path / "whole.onnx") < 1e-5
    assert export_stream(layer, tmp_path / "stream.onnx", chunk_length=16) < 1e-5
    x = torch.randn((2, 4, 100) if kind is Synthesis else (2, 803), requires_grad=True)
    assert_same(torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")(x), layer(x), [x])
    if hasattr(torch.jit, "script"):
        assert error(torch.jit.script(layer)(x), layer(x)) < 1e-5
