"""Analysis and Synthesis: shapes, definitions, gradients and errors."""

import numpy as np
import pytest
import torch
from helpers import assert_matches_reference, error, python, uneven_bank
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call
from watching import Seen

from filterbank import PCEN, Analysis, Cochleagram, Events, Gammatone, InverseAnalysis, Synthesis
from filterbank.backends import choice
from filterbank.ops.convolve import fft

ENGINES = ["masked", "grouped", "fft", "auto"]


def test_the_reference_is_numpys_convolution():
    bank, x = uneven_bank().double(), torch.randn(5, 90, dtype=torch.float64)
    taps = bank.kernels().detach().numpy()
    full = torch.tensor(np.array([np.convolve(x[0].numpy(), h) for h in taps]))
    summed = torch.tensor(sum(np.convolve(row.numpy(), h) for row, h in zip(x, taps, strict=True)))
    assert error(Analysis(bank, mode="full", engine="masked")(x[0]), full) < 1e-12
    assert error(Synthesis(bank, engine="masked")(x), summed[:90]) < 1e-12
    assert error(Synthesis(bank)(x, length=len(summed)), summed) < 1e-12


@given(st.integers(1, 3), st.integers(1, 6), st.integers(2, 1500), st.integers(4, 600), st.booleans())
def test_fft_equals_the_reference_at_any_size(batch, filters, length, taps, analytic):
    bank = uneven_bank(filters, kernel_size=taps, norm="energy")
    torch.manual_seed(length)
    analysis = lambda b, engine: Analysis(b, mode="full", analytic=analytic, engine=engine)  # noqa: E731
    assert_matches_reference(analysis, bank, "fft", torch.randn(batch, length), 1e-5, 1e-4)
    if length > 50:  # Sooner, the output is only the filters' faint onset.
        assert_matches_reference(
            lambda b, e: Synthesis(b, engine=e), bank, "fft", torch.randn(batch, filters, length), 1e-5, 1e-4
        )


@pytest.mark.parametrize("tile", [1, 2**13, 2**30])
def test_every_tiling_of_the_plain_fft_agrees(monkeypatch, tile):
    monkeypatch.setattr(fft, "CPU_TILE", tile)
    bank, x = uneven_bank(kernel_size=50).double(), torch.randn(3, 5, 9001, dtype=torch.float64)
    assert_matches_reference(lambda b, e: Analysis(b, analytic=True, engine=e), bank, "fft", x[:, 0], 1e-10)
    assert_matches_reference(lambda b, e: Synthesis(b, engine=e), bank, "fft", x, 1e-10)


@pytest.mark.parametrize("engine", ["masked", "grouped", "fft"])
@pytest.mark.parametrize("case", ["real", "analytic", "dense", "events", "cochleagram", "inverse", "own clock"])
def test_gradcheck_in_inputs_and_parameters(engine, case):
    bank = uneven_bank(
        2, kernel_size=12, f_min=1500, f_max=3000, samples_per_period=5.0 if case == "own clock" else None
    )
    layer = {
        "analytic": Analysis(bank, analytic=True, mode="full", engine=engine),
        "dense": Synthesis(bank, engine=engine),
        "events": Synthesis(bank, engine=engine),
        "cochleagram": Cochleagram(bank, hop_length=4, win_length=9, engine=engine),
        "inverse": InverseAnalysis(uneven_bank(2, kernel_size=12, bandwidth=1500.0)),
    }.get(case, Analysis(bank, engine=engine)).double()
    time, channel = torch.randint(-5, 14, (2, 15)), torch.randint(2, (2, 15))
    names, values = zip(*layer.named_parameters(), strict=True)

    def call(x, *leaves):
        args = (Events(time, channel, x), 14) if case == "events" else (x,)
        return functional_call(layer, dict(zip(names, leaves, strict=True)), args)

    inputs = torch.randn(2, 15, dtype=torch.float64, requires_grad=True), *values
    assert torch.autograd.gradcheck(call, inputs, fast_mode=engine != "fft")
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize("engine", [*ENGINES, *["triton"] * (choice.INTERPRETED and choice.HAS_TRITON)])
@pytest.mark.slow
def test_several_optimiser_steps_with_anomaly_detection(engine):
    bank = uneven_bank(3, kernel_size=60, f_min=800)
    analysis, synthesis = Analysis(bank, engine=engine), Synthesis(bank, engine=engine)
    events = Events(torch.tensor([0, 40, 90]), torch.tensor([0, 1, 2]), torch.ones(3))
    x, optimiser, history = torch.randn(2, 150), torch.optim.Adam(bank.parameters(), 0.01), []
    with torch.autograd.set_detect_anomaly(True):
        for _ in range(4):
            before = [leaf.detach().clone() for leaf in bank.parameters()]
            optimiser.zero_grad()
            loss = (synthesis(analysis(x)) + synthesis(events, length=150) - x).square().mean()
            loss.backward()
            optimiser.step()
            history.append(loss.item())
            assert all((leaf != old).all() for leaf, old in zip(bank.parameters(), before, strict=True))
    assert history == sorted(history, reverse=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("centre", "rate"), [(100, 44100), (20, 96000)])
def test_low_filters_decay_and_have_unit_gain(engine, centre, rate):
    bank = Gammatone(rate, center_freq=centre)
    with torch.no_grad():
        out = Analysis(bank, mode="full", engine=engine)(torch.ones(1))[0].double()
    assert out[-50:].abs().max() < 1e-5 * out.abs().max()
    assert (out * torch.exp(-2j * torch.pi * centre / rate * torch.arange(len(out)))).sum().abs() == pytest.approx(
        1, 1e-3
    )


def test_full_mode_keeps_the_whole_tail():
    bank, x = Gammatone(16000, center_freq=50), torch.randn(320)
    want = Analysis(Gammatone(16000, center_freq=50, kernel_size=9000))(torch.nn.functional.pad(x, (0, 9000)))
    assert Analysis(bank, mode="full")(x).norm().item() == pytest.approx(want.norm().item(), 1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [Analysis, Synthesis, Cochleagram])
def test_items_do_not_mix_and_leading_axes_pass_through(kind, engine):
    layer = kind(uneven_bank(), engine=engine)
    x = torch.randn(3, 1, *[5] * (kind is Synthesis), 400)
    x[1] *= 1000
    for whole, item in zip(layer(x), x, strict=True):
        assert error(whole[0], layer(item[0])) < 1e-5
    for empty in (x[:0], x[..., :0]):
        out = layer(empty)
        assert (out.numel(), out.dim()) == (0, layer(x).dim())
        out.sum().backward() if out.requires_grad else None


def test_events_at_the_edges():
    bank = uneven_bank()
    taps, far = bank.kernels(), 2**62
    events = Events(torch.tensor([0, -7, 99, 100, far, -far]), torch.tensor([1, 2, 3, 0, 0, 0]), torch.ones(6))
    want = taps[1, :100] + taps[2, 7:107] + taps[3, 0] * torch.eye(100)[99]
    for engine in ("auto", "masked"):
        assert error(Synthesis(bank, engine=engine)(events, length=100), want) < 1e-6
    assert not Synthesis(bank)(Events(*(part[:0] for part in events)), length=9).any()


def test_bad_input_names_the_value_and_the_rule():
    bank, one = uneven_bank(), torch.ones(1, dtype=torch.long)
    for call, kind, message in [
        (lambda: Analysis(bank)(torch.ones(9, dtype=torch.int16)), TypeError, "floating-point tensor, got torch.int16"),
        (lambda: Analysis(bank)(np.ones(9)), TypeError, "torch.Tensor, got ndarray"),
        (lambda: Analysis(bank)(torch.tensor(1.0)), ValueError, "got a scalar"),
        (lambda: Analysis(bank)(torch.ones(9, device="meta")), ValueError, "on meta but the bank is on cpu"),
        (lambda: Analysis(bank, engine="quick"), ValueError, "'fft'.* got 'quick'"),
        (lambda: Analysis(16000), TypeError, "Gammatone or Gammachirp, got int"),
        (lambda: Synthesis(bank)(torch.ones(2, 4, 9)), ValueError, r"\(\.\.\., 5, time\).* got \[2, 4, 9\]"),
        (lambda: Synthesis(bank)(Events(one, 5 * one, one.float()), length=9), ValueError, "holds 5.* channels 0 to 4"),
        (lambda: Synthesis(bank)(Events(one, -one, one.float()), length=9), ValueError, "holds -1"),
        (lambda: Synthesis(bank)(Events(one.float(), one, one.float()), length=9), TypeError, "samples, not seconds"),
        (
            lambda: Synthesis(bank)(Events(one, one, torch.ones(2)), length=9),
            ValueError,
            r"one shape.*\[1\], \[1\] and \[2\]",
        ),
        (lambda: Synthesis(bank)(Events(one, one, one.float())), ValueError, "need length="),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.parametrize("layer", [Analysis(uneven_bank()), Cochleagram(uneven_bank()), PCEN(5)])
def test_an_unknown_engine_is_an_error_however_it_got_there(layer):
    layer.engine = "quick"
    with pytest.raises(ValueError, match=r"engine must be one of .* got 'quick'"):
        layer(torch.ones(5, 9))


def test_triton_says_why_it_cannot_run(monkeypatch):
    monkeypatch.setattr(choice, "INTERPRETED", False)
    monkeypatch.setattr(choice, "HAS_TRITON", True)
    with pytest.raises(ValueError, match="runs on CUDA, but the bank is on cpu"):
        Cochleagram(uneven_bank(), engine="triton")(torch.ones(9))
    monkeypatch.setattr(choice, "HAS_TRITON", False)
    with pytest.raises(ImportError, match="needs the triton package"):
        Analysis(uneven_bank(), engine="triton")


def test_importing_and_the_help_load_nothing_heavy():
    code = """if True:
        import sys, torch
        before = set(sys.modules)
        import filterbank
        heavy = {"lightning", "matplotlib", "numba", "scipy", "soundfile", "torchaudio", "triton", "onnx", "torch._dynamo"}
        print(heavy & set(sys.modules) - before)
        import filterbank.cli
        try:
            filterbank.cli.main(["--help"])
        except SystemExit:
            print(heavy & set(sys.modules) - before)
    """
    first, *usage, last = python("-c", code).splitlines()
    assert first == last == "set()"
    listed = {line.split()[0] for line in usage if line.strip()}
    assert listed >= {"fit", "validate", "test", "predict", "features", "encode", "render", "plot", "export"}


@pytest.mark.parametrize("hop", [1, 4])
def test_a_second_derivative_takes_memory_in_proportion_to_the_bands(hop):
    layer, x = Cochleagram(uneven_bank(), hop_length=hop, compression="log"), torch.randn(2000, requires_grad=True)
    with Seen() as seen:
        torch.autograd.grad(layer(x).sum(), x, create_graph=True)[0].square().sum().backward()
    assert seen.largest < 8 * 5 * len(x)
    assert x.grad.any()
