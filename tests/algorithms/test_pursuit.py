"""Matching pursuit, and the losses that score it."""

import pytest
import torch
from helpers import ROOT, error, uneven_bank
from hypothesis import given
from hypothesis import strategies as st

import filterbank as fb
from experiments.shared.speech import coding_snr
from filterbank import Analysis, Gammatone, Synthesis, losses, matching_pursuit
from filterbank.algorithms import pursuit
from filterbank.ops.pursuit import Goal, pursue
from filterbank.ops.scatter.reference import render


def achieved(bank, events, audio):
    return losses.snr(Synthesis(bank)(events, length=audio.size(-1)), audio)


@given(st.integers(20, 400), st.integers(0, 99), st.sampled_from([Goal([6]), Goal([6], True), Goal([40], False, 1.0)]))
def test_it_takes_the_events_that_the_reference_takes(length, seed, goal):
    taps = uneven_bank(3, f_min=700).kernels().detach().double()
    audio = torch.randn(1, length, generator=torch.Generator().manual_seed(seed))
    got, want = (pursue(audio, taps, goal, engine) for engine in ("auto", "reference"))
    assert (got.time.tolist(), got.channel.tolist()) == (want.time.tolist(), want.channel.tolist())
    if goal.refit:  # It stops once a step gains under 0.001 dB.
        assert losses.snr(*(render(events, taps, length) for events in (got, want))) > 25
    else:
        assert error(got.amplitude, want.amplitude) < 1e-4


def test_the_six_clips(clips):
    bank = Gammatone(16000, 32)
    assert coding_snr(bank, clips).mean() >= 17.75
    assert coding_snr(bank, clips, refit=True).mean() >= 18.4


def test_refit_is_least_squares():
    bank, audio = uneven_bank(), torch.randn(600)
    events = matching_pursuit(bank, audio, 60, refit=True)
    alone = events._make([events.time[:, None], events.channel[:, None], torch.ones(60, 1)])
    columns = Synthesis(bank)(alone, length=600).detach().T.double()
    best = columns @ torch.linalg.lstsq(columns, audio.double()[:, None], driver="gelsd").solution[:, 0]
    assert achieved(bank, events, audio).item() == pytest.approx(losses.snr(best, audio.double()).item(), abs=0.01)


@pytest.mark.parametrize("target", [10, 70])
def test_it_stops_at_the_target_snr(target):
    bank, noise = Gammatone(8000, 24), torch.randn(2, 300) * torch.hann_window(300)
    audio = Analysis(Gammatone(8000, center_freq=1500), mode="full")(noise)[:, 0].detach() * torch.tensor(
        [[1e-4], [1e4]]
    )
    events = matching_pursuit(bank, audio, n_events=20000, snr_db=target)
    assert (achieved(bank, events, audio) >= target - 0.01).all()
    last = torch.arange(events.time.size(1)) == (events.amplitude != 0).sum(1, keepdim=True) - 1
    assert (achieved(bank, events._replace(amplitude=events.amplitude * ~last), audio) < target + 0.01).all()


def test_threads_batches_silence_and_dead_filters(threads):
    bank, audio = uneven_bank(gain=[1.0, 0.0, 1.0, 1.0, 1.0]), torch.randn(2, 3, 500)
    audio[0, 1] = 0
    threads(3)
    events = matching_pursuit(bank, audio, 40)
    assert events.time.shape == (2, 3, 40)
    assert not events.amplitude[0, 1].any()
    assert (events.channel != 1).all()
    threads(1)
    assert all(torch.equal(a[1, 2], b) for a, b in zip(events, matching_pursuit(bank, audio[1, 2], 40), strict=True))
    assert matching_pursuit(bank, audio[0, 0]).time.shape == (2000,)
    with pytest.raises(ValueError, match="NaN"):
        matching_pursuit(bank, audio / 0)


def test_pieces_of_a_long_recording_join_up(monkeypatch):
    bank, audio = Gammatone(8000, 16, f_min=200), torch.randn(8000)
    whole = achieved(bank, matching_pursuit(bank, audio, 4000), audio)
    monkeypatch.setattr(pursuit, "_PIECE", 16 * 1700)
    assert achieved(bank, pursuit.pursue_long(bank, audio, 4000), audio) > whole - 0.1


LOSSES = [
    losses.p_norm,
    lambda a, b: losses.p_norm(a, b, 7.5, "sum"),
    losses.si_sdr,
    losses.snr,
    losses.multi_resolution_stft,
]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("levels", [(0, 0), (1, 1), (0, 1), (1, 0), (1e4, 1e-9)])
@pytest.mark.parametrize("length", [1, 700])
def test_losses_are_finite_at_zero(loss, levels, length):
    x = torch.randn(2, length)
    estimate = (levels[0] * x).requires_grad_()
    value = loss(estimate, levels[1] * x)
    assert value.shape == (2,)
    assert value.isfinite().all()
    assert torch.autograd.grad(value.sum(), estimate)[0].isfinite().all()


def test_loss_values():
    a, b = torch.randn(2, 3, 4000, dtype=torch.float64)
    assert error(losses.p_norm(a, b, 3), (a - b).abs().pow(3).mean(1) ** (1 / 3)) < 1e-12
    assert error(losses.si_sdr(-3 * (b + 0.1 * a), b), losses.si_sdr(b + 0.1 * a, b)) < 1e-12
    assert losses.si_sdr(b + 0.1 * a, b).tolist() == pytest.approx([20] * 3, abs=0.5)
    assert losses.multi_resolution_stft(2 * b, b).tolist() == pytest.approx([1.6931] * 3, abs=1e-3)
    with pytest.raises(ValueError, match=r"\[3, 4000\] and \[4000\]"):
        losses.p_norm(a, b[0])


SPEECH = fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]


def test_si_sdr_puts_silence_under_every_real_estimate():
    noise = torch.randn(16000)
    across = noise - SPEECH * (noise @ SPEECH) / (SPEECH @ SPEECH)
    estimates = torch.stack([0 * noise, across, SPEECH + noise, 1e-14 * (SPEECH + noise)]).requires_grad_()
    scores = losses.si_sdr(estimates, SPEECH.expand(4, -1))
    assert -200 < scores[0] < scores[1] < scores[2] < -10
    assert (scores[2] - scores[3]).abs() < 1e-3
    assert torch.autograd.grad(scores.sum(), estimates)[0].isfinite().all()
