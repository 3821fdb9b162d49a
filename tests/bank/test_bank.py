"""The bank's taps are the formula's, whatever is done to its parameters."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from helpers import error, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from filterbank import Analysis, Cochleagram, Gammatone, Synthesis
from filterbank.bank import QUANTITIES


def response(bank, hz):
    n = torch.arange(bank.kernel_size, dtype=torch.float64)
    turn = torch.exp(-2j * math.pi * torch.as_tensor(hz, dtype=torch.float64).reshape(-1, 1) * n / bank.sample_rate)
    return (bank.kernels().detach() * turn).sum(1).abs()


@given(
    st.floats(0.55, 15.9),
    st.floats(20, 3900),
    st.floats(20, 900),
    st.floats(-3, 3),
    st.booleans(),
    st.sampled_from([None, 8.0]),
)
def test_taps_follow_the_formula(order, centre, width, phase, carrier, own_clock):
    bank = Gammatone(
        8000,
        center_freq=centre,
        order=order,
        bandwidth=width,
        gain=-2,
        phase=phase,
        carrier=carrier,
        norm="none",
        kernel_size=200,
        samples_per_period=own_clock,
    ).double()
    t = torch.arange(1, 201, dtype=torch.float64) / (own_clock * bank.center_freq if own_clock else 8000)
    wave = torch.exp(1j * (2 * math.pi * bank.center_freq * t + bank.phase) * carrier)
    want = -2 * t ** (bank.order - 1) * torch.exp(-2 * math.pi * bank.bandwidth * t) * wave
    assert (bank.kernels(analytic=True)[0] - want).abs().max() <= 1e-9 * want.abs().max()
    assert torch.equal(bank.kernels(), bank.kernels(analytic=True).real)
    assert [bank.order.item(), bank.center_freq.item(), bank.bandwidth.item()] == pytest.approx(
        [order, centre, width], 1e-5
    )


@pytest.mark.parametrize(("centre", "order"), [(100, 4), (1000, 2), (5000, 6)])
def test_taps_match_scipy(centre, order):
    theirs = torch.from_numpy(signal.gammatone(centre, "fir", order, 801, 16000)[0][1:])  # Its first tap is at t = 0.
    width = 1.019 * (centre / 9.26449 + 24.7)
    scale = 2 * (2 * math.pi * width) ** order / math.factorial(order - 1) / 16000
    ours = Gammatone(16000, center_freq=centre, order=order, bandwidth=width, norm="none", kernel_size=800).double()
    assert error(scale * ours.kernels()[0], theirs) < 1e-4


def test_responses_match_the_gammatone_package():
    from gammatone import filters

    bank = Gammatone(16000, 12, f_min=100, f_max=4000).double()
    impulse = np.eye(1, 4096)[0]
    theirs = filters.erb_filterbank(impulse, filters.make_erb_filters(16000, bank.center_freq.detach().numpy()))
    theirs, ours = (20 * np.log10(abs(np.fft.rfft(h, 4096))) for h in (theirs, bank.kernels().detach().numpy()))
    assert abs(theirs - ours)[theirs > -20].max() < 0.15
    assert abs(theirs - ours)[theirs > -40].max() < 0.5  # Its four biquads only approximate the sampled formula.


def test_default_filters_are_one_erb_wide():
    bank = Gammatone(16000, center_freq=[2000] * 3, order=[2, 4, 9]).double()
    widths = bank.kernels().square().sum(1) * 16000 / 2
    assert widths.tolist() == pytest.approx([24.7 * (4.37 * 2 + 1)] * 3, rel=5e-3)
    assert bank.bandwidth[1].item() / (24.7 * (4.37 * 2 + 1)) == pytest.approx(1.0186, abs=1e-4)


def test_norms():
    assert uneven_bank(norm="energy", gain=2.0).kernels().norm(dim=1).tolist() == pytest.approx([2] * 5)
    assert uneven_bank(carrier=False, gain=1.0).kernels().sum(1).tolist() == pytest.approx([1] * 5)
    bank = uneven_bank()
    assert response(bank, bank.center_freq).tolist() == pytest.approx(bank.gain.abs().tolist(), rel=1e-5)


def test_gain_is_one_near_nyquist():
    assert response(Gammatone(16000, center_freq=7900), 7900).item() == pytest.approx(1, abs=1e-5)


def test_range_is_honoured():
    assert Gammatone(16000, 2, f_min=100, f_max=4000).center_freq.tolist() == pytest.approx([100, 4000])
    assert Gammatone(16000).center_freq[[0, -1]].tolist() == pytest.approx([60, 7600])


@pytest.mark.parametrize("order", [0.6, 1, 1.5, 4, 15])
@pytest.mark.parametrize("norm", ["peak", "energy", "none"])
def test_no_order_is_singular_or_cut_short(order, norm):
    bank = Gammatone(16000, 3, f_min=300, order=order, norm=norm, trainable=True)
    for taps in (bank.kernels(), Analysis(bank)(torch.eye(1, 500)[0])):
        assert all(part.isfinite().all() for part in (taps, *torch.autograd.grad(taps.sum(), bank.parameters())))
    assert bank.truncation().max() < 1e-6


@pytest.mark.parametrize("rate", [16000, 48000])
def test_truncation_is_the_energy_that_is_lost(rate):
    short, long = (Gammatone(rate, center_freq=[50, 200], kernel_size=size).double() for size in (511, 30000))
    energy = long.kernels().square()
    assert error(short.truncation(), energy[:, 511:].sum(1) / energy.sum(1)) < 1e-4


@pytest.mark.parametrize("raw", [-1e30, -50.0, 50.0, 1e30])
def test_no_parameter_value_leaves_the_bounds(raw):
    bank = Gammatone(16000, 2)
    for name in ("center_freq", "bandwidth", "order"):
        bank.leaf(name).data.fill_(raw)
    assert 0 < bank.center_freq.min() <= bank.center_freq.max() < 8000
    assert 0.5 < bank.order.min() <= bank.order.max() < 16
    assert 0.1 < bank.bandwidth.min() <= bank.bandwidth.max() < 16000
    assert bank.kernels().isfinite().all()
    assert Cochleagram(bank)(torch.randn(500)).isfinite().all()


def test_values_near_their_bounds_keep_a_gradient():
    bank = Gammatone(
        16000,
        center_freq=[2, 7998],
        order=[0.501, 15.99],
        bandwidth=[0.101, 15900],
        phase=0.3,
        kernel_size=400,
        trainable=True,
    )
    Analysis(bank)(torch.randn(900)).square().sum().backward()
    assert all(leaf.grad.isfinite().all() and (leaf.grad != 0).all() for leaf in bank.parameters())


def test_freezing_keeps_keys_and_stops_the_optimiser():
    bank = uneven_bank()
    keys, optimiser = list(bank.state_dict()), torch.optim.Adam(bank.parameters(), 0.1)
    bank.kernels().sum().backward()
    before = copy.deepcopy(bank.freeze("order", "phase"))
    optimiser.step()
    assert [name for name in QUANTITIES if torch.equal(bank.leaf(name), before.leaf(name))] == ["order", "phase"]
    assert (bank.freeze().trainable, bank.unfreeze().trainable, list(bank.state_dict())) == ((), QUANTITIES, keys)
    assert all(leaf.is_leaf for leaf in bank.parameters())
    assert Gammatone(8000).trainable == ("order", "gain")


def test_a_state_dict_at_another_rate_is_refused():
    layer = Analysis(Gammatone(16000, 3))
    with pytest.raises(ValueError, match=r"saved at 8000 Hz.*16000"):
        layer.load_state_dict(Analysis(Gammatone(8000, 3, gain=2)).state_dict())
    assert layer.bank.gain.tolist() == [1, 1, 1]


@pytest.mark.parametrize(("name", "value"), [("norm", "energy"), ("carrier", False), ("samples_per_period", 32.5)])
def test_a_state_dict_of_another_form_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        Gammatone(8000, 3).load_state_dict(Gammatone(8000, 3, **{name: value}).state_dict())


def test_a_state_dict_brings_its_kernel_size_unless_one_was_asked_for():
    saved, automatic, fixed = Gammatone(8000, 3, bandwidth=5), Gammatone(8000, 3), Gammatone(8000, 3, kernel_size=99)
    state = saved.state_dict()
    for bank in (fixed, automatic):
        bank.load_state_dict(state)
    assert torch.equal(automatic.kernels(), saved.kernels())
    automatic.load_state_dict(fixed.state_dict())
    assert fixed.kernel_size == automatic.kernel_size == 99


@pytest.mark.parametrize("kind", [Analysis, Synthesis, Cochleagram])
@pytest.mark.parametrize("engine", ["masked", "auto"])
def test_no_constant_is_left_behind(kind, engine):
    layer, x = kind(uneven_bank(), engine=engine), torch.randn(2, 5, 300)
    want = layer(x)
    assert torch.equal(copy.deepcopy(layer)(x), want)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), want)
    assert error(want, layer.double()(x.double())) < 1e-3
    assert layer.to("meta")(x.to("meta")).shape == want.shape
    assert not [value for part in layer.modules() for value in vars(part).values() if torch.is_tensor(value)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"center_freq": [100, 9000]}, r"center_freq must be .* below 8000 Hz \(Nyquist\), got 9000 for filter 1"),
        ({"f_max": 8000}, "f_max must be below Nyquist, 8000"),
        ({"f_min": 5000, "f_max": 100}, "f_min must be below f_max"),
        ({"order": 0.5}, "order must be above 0.5 and below 16, got 0.5"),
        ({"order": [4, 4]}, "64 values"),
        ({"gain": math.nan}, "gain must be .* got nan"),
        ({"bandwidth": -1}, "bandwidth must be above 0.1"),
        ({"norm": "max"}, "norm must be one of .* 'max'"),
        ({"trainable": ["centre"]}, "center_freq.* got 'centre'"),
        ({"n_filters": 2.5}, "n_filters must be a whole number"),
        ({"kernel_size": 0}, "kernel_size must be a whole number of at least 1, got 0"),
    ],
)
def test_bad_settings_name_the_value_and_the_rule(settings, message):
    with pytest.raises(ValueError, match=message):
        Gammatone(16000, **settings)


def test_a_sine_at_a_centre_reads_its_square_under_the_analytic_norm():
    readings = {}
    for norm, phase in (("analytic", 0), ("analytic", 1.1), ("peak", 0)):
        bank = Gammatone(16000, norm=norm, phase=phase)
        tones = 0.3 * torch.sin(2 * torch.pi * bank.center_freq.detach()[:, None] * torch.arange(4800) / 16000)
        frames = Cochleagram(bank, compression="db", win_length=1600)(tones)
        readings[norm, phase] = frames[..., -1].diagonal() - 20 * math.log10(0.3)
    assert readings["analytic", 0][2:-3].abs().max() < 0.02
    assert readings["analytic", 0].abs().max() < 0.5
    assert (readings["analytic", 0] - readings["analytic", 1.1]).abs().max() < 1e-3
    assert readings["peak", 0].abs().max() < 0.5


@pytest.mark.parametrize(
    ("scale", "onto"),
    [
        ("erb", lambda hz: 21.4 * np.log10(1 + 0.00437 * hz)),
        ("mel", lambda hz: 2595 * np.log10(1 + hz / 700)),
        ("bark", lambda hz: 26.81 * hz / (1960 + hz) - 0.53),
        ("log", np.log2),
        ("linear", np.array),
    ],
)
def test_a_tiling_has_even_steps_and_its_neighbours_set_each_width(scale, onto):
    low = 100 * (scale == "log")
    bank = Gammatone.tiled(8000, 30, scale, f_min=low, order=torch.linspace(3, 6, 30)).double()
    points = np.array([low, *bank.center_freq.tolist(), 4000])
    assert np.diff(onto(points)) == pytest.approx(np.diff(onto(points)).mean(), rel=1e-4)
    power = torch.fft.fft(bank.kernels(analytic=True).detach(), 2**16).abs().square()
    assert (power.mean(1) * 8000 / power.amax(1)).tolist() == pytest.approx((points[2:] - points[:-2]) / 2, rel=0.01)
    assert bank.norm == "analytic"


def test_the_group_delay_is_the_slope_of_the_phase():
    for bank in (uneven_bank(), uneven_chirps()):
        for taps, hz, delay in zip(
            bank.kernels(True).tolist(), bank.center_freq.tolist(), bank.group_delay, strict=True
        ):
            samples = signal.group_delay((taps, [1]), [hz], fs=8000)[1][0]
            assert (samples + 1) / 8000 == pytest.approx(delay.item(), rel=0.01)
