"""The gammachirp."""

import pytest
import torch
from helpers import assert_matches_reference, error, packed, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import filterbank as fb
from filterbank import Cochleagram, Events, Gammachirp, Synthesis
from filterbank.ops.energy import Slopes
from filterbank.ops.energy import cpu as recursive


@given(st.floats(-4, 4), st.floats(3, 7), st.floats(1500, 5000))
def test_a_gammachirp_s_response_is_its_closed_form_and_peaks_at_one(chirp, order, centre):
    bank = Gammachirp(32000, center_freq=centre, order=order, bandwidth=120, chirp=chirp, phase=1).double()
    hz = torch.fft.fftfreq(2**16, 1 / 32000, dtype=torch.float64)
    u = (hz - centre) / 120
    want = 20 * ((1 + u**2) ** (-order / 2) * torch.exp(chirp * u.atan())).log10()
    got = 20 * torch.fft.fft(bank.kernels(analytic=True)[0], 2**16).abs().log10()
    assert (got - got.max() - want + want.max())[want > want.max() - 30].abs().max() < 0.3
    assert hz[got.argmax()].item() == pytest.approx(bank.peak_freq.item(), abs=1)
    assert torch.fft.rfft(bank.kernels()[0], 2**16).abs().max().item() == pytest.approx(1, abs=1e-3)


def test_a_gammachirp_s_taps_are_its_formula():
    bank, t = uneven_chirps(norm="none", kernel_size=50).double(), torch.arange(1, 51, dtype=torch.float64) / 8000
    centre, width, order, gain, phase, chirp = (getattr(bank, name)[:, None] for name in bank.quantities)
    carrier = torch.cos(2 * torch.pi * centre * t + chirp * t.log() + phase)
    assert error(bank.kernels(), gain * t ** (order - 1) * torch.exp(-2 * torch.pi * width * t) * carrier) < 1e-12


@pytest.mark.parametrize("norm", ["peak", "energy", "analytic", "none"])
def test_without_a_chirp_it_is_the_gammatone(norm):
    assert (
        error(uneven_chirps(norm=norm, chirp=0).double().kernels(True), uneven_bank(norm=norm).double().kernels(True))
        < 1e-12
    )
    assert "raw_chirp" not in uneven_bank().state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(("chirp", "order", "rate"), [(-2, 4, 16000), (-1.8, 3.3, 44100), (2, 5.5, 16000)])
def test_a_chirp_s_cochleagram_is_by_recursion_and_as_accurate_on_speech(clips, chirp, order, rate):
    x = torch.from_numpy(signal.resample_poly(clips[1, :12000].numpy(), rate, 16000))
    bank = Gammachirp(rate, 16, f_max=6000, order=order, chirp=chirp, trainable=True)
    make = lambda b, engine: Cochleagram(b, compression="db", engine=engine)  # noqa: E731
    assert not len(recursive.designed(packed(bank), make(bank, "auto").framing(1), Slopes()).unfitted)
    with torch.no_grad():
        got, want = make(bank, "auto")(x), make(bank, "fft")(x.double())
    assert (got - want)[want > want.max() - 80].abs().max() < 0.05
    assert_matches_reference(make, bank, "recursive", x, 1e-3, 1e-2, reference="fft")


def test_a_hidden_chirp_is_identified_and_pursued():
    truth = Gammachirp(8000, 3, f_min=500, f_max=2500, chirp=[-2.0, -0.7, 1.2], order=[3.5, 4, 5], norm="energy")
    events = Events(torch.randint(3000, (60,)), torch.arange(60) % 3, torch.ones(60))
    audio = Synthesis(truth)(events, length=3200).detach() + 1e-3 * torch.randn(3200)
    found, report = fb.identify(
        Gammachirp(8000, 3, f_min=500, f_max=2500, norm="energy", trainable=True), events, audio
    )
    assert report.converged
    assert found.chirp.tolist() == pytest.approx([-2, -0.7, 1.2], abs=0.02)
    one = Synthesis(truth)(Events(torch.tensor([40]), torch.tensor([0]), torch.tensor([2.0])), length=800)
    assert [part.item() for part in fb.matching_pursuit(truth, one, 1)] == pytest.approx([40, 0, 2])
    assert "Chirp" in found._repr_html_()
