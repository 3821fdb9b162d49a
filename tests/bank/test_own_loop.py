"""A layer in a user's own training loop: weight decay, coarse types, filters that narrow, and copies of the weights."""

import copy

import pytest
import torch
from helpers import error, results, scripted, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st
from test_persistence import LAYERS
from torch.optim import swa_utils

import filterbank as fb
from filterbank import presets
from filterbank.ops.bounded import start
from filterbank.ops.energy import fft

WITH_LEAVES = [name for name in LAYERS if name not in ("ear", "hair cell", "cepstrum", "auditory loss")]
FRONT_ENDS = {
    "cochleagram": lambda: fb.Cochleagram(fb.Gammatone(16000, 40, trainable=True), compression=None),
    "chirped": lambda: fb.Cochleagram(fb.Gammachirp(16000, 12, chirp=-1, trainable=True), compression=None),
    "pcen": lambda: fb.Cochleagram(fb.Gammatone(16000, 40, trainable=True), align=True),
    "by STFT": lambda: fb.Gammatonegram(fb.Gammatone(16000, 40, trainable=True), compression=None),
    "mel": lambda: fb.GammatoneSpectrogram(n_mels=40, trainable=True),
}


def decibels(got, want):
    return float((10 * (got.double() / want.double()).log10()).abs().max().detach())


@pytest.mark.filterwarnings("ignore:.*too thin to invert")
@pytest.mark.parametrize("name", WITH_LEAVES)
def test_weight_decay_alone_leaves_a_layer_where_it_started(name):
    layer, inputs = LAYERS[name][0]().requires_grad_(), list(map(torch.rand, LAYERS[name][1]))
    before, optimizer = layer(*inputs), torch.optim.AdamW(layer.parameters(), lr=0.5, weight_decay=1.9)
    for leaf in layer.parameters():
        assert not leaf.any()
        leaf.grad = torch.zeros_like(leaf)
    for _ in range(5):
        optimizer.step()
    assert torch.equal(layer(*inputs), before)


@pytest.mark.parametrize("make", [lambda: fb.Gammatone(48000, 40), lambda: presets.whisper(128).bank])
def test_adamw_moves_every_centre_where_the_loss_asks(make):
    bank = make().freeze().unfreeze("center_freq")
    wanted, optimizer = 0.9 * bank.center_freq.detach(), torch.optim.AdamW(bank.parameters(), 3e-3, weight_decay=0.1)
    for _ in range(1500):
        optimizer.zero_grad()
        (bank.center_freq / wanted).log().abs().sum().backward()
        optimizer.step()
    assert (bank.center_freq / wanted - 1).abs().max() < 0.003


def test_gains_train_at_one_pace_whatever_their_size():
    bank = fb.Gammatone(8000, 5, gain=[1e-12, -0.01, 1, -120, 1e20], trainable="gain")
    before, optimizer = bank.gain.detach(), torch.optim.AdamW(bank.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        (-bank.gain / before).sum().backward()
        optimizer.step()
    assert (bank.gain / before).tolist() == pytest.approx([1.2] * 5, abs=1e-3)


def test_a_gain_that_starts_at_zero_trains_in_steps_like_the_others():
    bank = fb.Gammatone(8000, 4, gain=[0, 50, -50, 60])
    bank.raw_gain.data += 0.1
    assert bank.gain.tolist() == pytest.approx([5, 55, -45, 66])


@given(st.floats(-1e38, 1e38).filter(lambda x: x == 0 or abs(x) > 1e-290), st.floats(1e-38, 1e38))
def test_the_start_keeps_any_number_to_twelve_figures(origin, unit):
    table = start.encoded(*torch.tensor([origin, unit], dtype=torch.float64))
    assert [float(x) for x in start.decoded(table, torch.float64)] == pytest.approx([origin, unit], rel=1e-12, abs=0)


@pytest.mark.parametrize("cast", [torch.nn.Module.bfloat16, torch.nn.Module.half, lambda m: m.type(torch.bfloat16)])
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_cast_detunes_nothing_and_every_filter_trains(name, cast):
    exact, x = FRONT_ENDS[name](), 0.1 * torch.randn(2, 2000)
    layer = cast(copy.deepcopy(exact))
    assert torch.equal(layer(x), exact(x))
    coarse = x.to(layer.bank.dtype)
    if layer.bank.dtype == torch.bfloat16:  # Float16 has no room for faint frames, or for Adam's squares.
        assert decibels(layer(coarse), exact(coarse.float())) < 0.05
        optimizer = torch.optim.AdamW(layer.parameters())
        layer(coarse).float().log().square().mean().backward()
        optimizer.step()
        for quantity in ("center_freq", "bandwidth", "order", "gain"):
            assert (layer.bank.value(quantity) != exact.bank.value(quantity)).all(), quantity


def test_a_state_dict_whose_start_was_cast_is_refused():
    bank = uneven_bank()
    with pytest.raises(ValueError, match="cast only the tensors that are floating point"):
        bank.load_state_dict(bank.state_dict() | {"stored_start": bank.stored_start.bfloat16()})


def events(x):
    return fb.Events(torch.arange(0, 600, 50), torch.arange(12) % 5, x[0, :12])


def bands(x):
    return x.view(1, 5, -1).repeat(1, 1, 3)


# Each layer for a bank, and how to call it on (2, 800) audio.
USES = {
    "frames": (lambda bank: fb.Cochleagram(bank, compression=None), lambda f, x: f(x)),
    "chirped frames": (lambda bank: fb.Cochleagram(bank, compression=None), lambda f, x: f(x)),
    "frames by STFT": (lambda bank: fb.Gammatonegram(bank, n_fft=256, compression=None), lambda f, x: f(x)),
    "bands": (lambda bank: fb.Analysis(bank, analytic=True), lambda f, x: f(x)),
    "chirped bands": (fb.Analysis, lambda f, x: f(x)),
    "strided bands": (lambda bank: fb.Analysis(bank, analytic=True, stride=7), lambda f, x: f(x)),
    "synthesis": (fb.Synthesis, lambda f, x: f(bands(x))),
    "strided synthesis": (lambda bank: fb.Synthesis(bank, stride=7), lambda f, x: f(bands(x), 7000)),
    "events": (fb.Synthesis, lambda f, x: f(events(x), 1500)),
    "equalizer": (
        lambda bank: fb.Equalizer(bank, hop_length=80, delay=60),
        lambda f, x: f(x, x[:, :50].view(2, 5, 10)),
    ),
    "impaired": (lambda bank: fb.HearingLoss(bank, [40] * 6, level=70, hop_length=16, delay=50), lambda f, x: f(x)),
    "loss": (fb.CochleagramLoss, lambda f, x: f(x[0], x[1].detach())),
}


def narrow(bank, by=4):
    """As an optimiser would, behind the bank's back."""
    wanted = bank.bandwidth.detach() / by
    while (ratio := wanted / bank.bandwidth.detach()).log().abs().max() > 1e-3:
        bank.raw_bandwidth.data += ratio.log()


def rebuilt(bank):
    return type(bank)(**bank.keywords_for_fitting() | {"kernel_size": None})


@pytest.mark.filterwarnings("error:.*(kernel|filter)")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", USES)
def test_filters_that_narrow_are_never_cut_short(name, compiled):
    (make, call), x = USES[name], torch.randn(2, 800)
    bank = uneven_chirps() if "chirped" in name else uneven_bank()
    layer = make(bank)
    torch.compiler.reset()
    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    names = [] if name == "loss" else ["center_freq", "bandwidth", "order", "gain"]
    results(lambda x: call(run, x), x, map(bank.leaf, names))
    narrow(bank)
    with torch.compiler.set_stance("fail_on_recompile"):
        got = results(lambda x: call(run, x), x, map(bank.leaf, names))
    twin = copy.deepcopy(bank)
    twin.kernel_size = rebuilt(bank).kernel_size
    want = results(lambda x: call(make(twin), x), x, map(twin.leaf, names))
    assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 1e-4
    assert bank.kernel_size == twin.kernel_size > 3 * uneven_bank().kernel_size


def test_narrowing_never_sends_a_filter_from_the_recursion_to_the_fft(monkeypatch):
    """That would be as right, and ten times slower."""
    monkeypatch.setattr(fft, "energy", lambda *_: pytest.fail("a filter went by FFT"))
    layer, x = fb.Cochleagram(fb.Gammatone(16000, 16, trainable=True), compression=None), torch.randn(4000)
    for _ in range(70):
        layer.bank.raw_bandwidth.data -= 0.02
        whole = layer(x)
        with torch.no_grad():
            first, state = layer.step(x[:1600])
            assert error(torch.cat([first, layer.step(x[1600:], state)[0]], 1), whole) < 1e-3
    assert decibels(layer(x), fb.Cochleagram(rebuilt(layer.bank), compression=None)(x)) < 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too thin to invert")
def test_compiled_full_bands_grow_a_call_later_and_still_invert():
    bank, x = fb.Gammatone.tiled(8000, 12, "linear", trainable=True), torch.randn(300)
    torch.compiler.reset()
    analysis, inverse = (
        torch.compile(fb.Analysis(bank, mode="full"), backend="aot_eager", fullgraph=True),
        fb.InverseAnalysis(bank),
    )
    widths = []
    for by in (1, 1.8, 1):
        narrow(bank, by)
        widths.append((made := analysis(x)).size(-1))
        assert error(inverse(made), x) < 1e-3
    assert widths[0] == widths[1] < widths[2] == 299 + bank.kernel_size


def test_a_script_and_a_stream_follow_the_filters_too():
    layer, x = fb.Analysis(uneven_bank()), torch.randn(2000)
    scripts = scripted(copy.deepcopy(layer))
    with torch.no_grad():
        layer.step(x)
        for each in (layer, *scripts):
            each.bank.raw_bandwidth -= 1.4
        got = *(script(x) for script in scripts), layer.step(x)[0]
        assert max(error(out, fb.Analysis(rebuilt(layer.bank))(x)) for out in got) < 1e-5


def test_a_given_length_stays_as_given_wherever_the_bank_goes(tmp_path):
    for size in (None, 400):
        bank = uneven_bank(kernel_size=size)
        bank.save(tmp_path / "a.json")
        (loaded := uneven_bank()).load_state_dict(bank.state_dict())
        for other in (copy.deepcopy(bank), fb.load(tmp_path / "a.json"), loaded):
            narrow(other)
            assert other.kernels().size(1) == other.kernel_size == (size or rebuilt(other).kernel_size)
    with pytest.raises(ValueError, match="kernel_size must be a whole number of at least 1"):
        bank.kernel_size = -5
    bank.kernel_size = None
    assert bank.kernel_size == uneven_bank().kernel_size


def other_layer():
    return fb.Cochleagram(uneven_bank(f_min=150, gain=30.0), align=True)


def test_functional_call_takes_another_layer_s_start_and_advances():
    layer, other, x = fb.Cochleagram(uneven_bank(), align=True), other_layer(), torch.randn(900)
    before = layer(x)
    assert other.advances != layer.advances
    assert error(torch.func.functional_call(layer, other.state_dict(), x), other(x)) < 1e-5
    assert error(layer(x), before) < 1e-6


def test_banks_that_are_mapped_over_get_the_length_of_the_longest():
    layers, x = [fb.Analysis(uneven_bank(f_min=low)) for low in (2000, 100)], torch.randn(900)
    got = torch.vmap(lambda *state: torch.func.functional_call(layers[0], state, x))(
        *torch.func.stack_module_state(layers)
    )
    assert error(got[1], layers[1](x)) < 1e-5


def test_an_average_with_its_buffers_stays_in_tune():
    layer, x = fb.Cochleagram(fb.Gammatone(16000, 8, gain=120.0), align=True, compression=None), torch.randn(2000)
    average = swa_utils.AveragedModel(layer, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.999), use_buffers=True)
    layer.bank.raw_order.data += 0.1
    for _ in range(5000):
        average.update_parameters(layer)
    assert decibels(average(x), layer(x)) < 0.02
    states = [average.module.state_dict(), layer.state_dict()]
    (soup := copy.deepcopy(layer)).load_state_dict({key: (states[0][key] + states[1][key]) / 2 for key in states[0]})
    assert decibels(soup(x), layer(x)) < 0.02
