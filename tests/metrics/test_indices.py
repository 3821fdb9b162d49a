"""The ear and the hearing-aid indices: against pyclarity's scores, and the kernels against the reference."""

import json

import pytest
import torch
from helpers import ROOT, error, results
from hypothesis import given, settings
from hypothesis import strategies as st

import filterbank
from experiments.shared import harms
from filterbank import Ear, metrics
from filterbank.ops import ear
from filterbank.ops.ear import model, op

STORED = json.loads(
    (ROOT / "tests/stored/pyclarity.json").read_text()
)  # by `python -m experiments.studies.indices store`
INDICES = pytest.mark.parametrize("index", [metrics.haspi, metrics.hasqi, metrics.haaqi], ids=harms.NAMES)
MILD = harms.AUDIOGRAMS["mild"]


def pair(number=0, seconds=1.0):
    return [torch.tensor(x, dtype=torch.float32) for x in harms.case(number, 24000, False, seconds)[:2]]


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: f"{stored['number']} at {stored['rate']}")
def test_the_scores_are_pyclarity_s(stored):
    case = harms.case(stored["number"], stored["rate"], recorded=False, seconds=1.0)
    got = [harms.ours(name, case, True, torch.float32) for name in harms.NAMES]
    assert got == pytest.approx(stored["noise"], abs=0.003)
    name = harms.NAMES[which := stored["number"] // 3 % 3]
    assert harms.ours(name, case, False, torch.float64) == pytest.approx(stored["none"][which], abs=1e-5)


@INDICES
@pytest.mark.parametrize("number", [0, 2])
def test_the_kernels_gradient_is_the_reference_s(index, number):
    estimate, target = pair(number, 1.0 if index is metrics.haspi else 0.4)
    got, want = (
        results(lambda x: index(x, target.to(x), 24000, MILD, level=75), estimate.to(dtype), [])
        for dtype in (torch.float32, torch.float64)
    )
    assert error(got[0], want[0]) < 1e-4
    assert error(got[1], want[1]) < 1e-2


@given(st.integers(1, 700), st.integers(0, 2**16), st.booleans())
@settings(max_examples=12)
def test_each_stage_equals_its_reference_at_any_length_and_shift(length, seed, motion):
    torch.manual_seed(seed)
    x, hearing, found = torch.randn(1, length), (tuple((60 * torch.rand(6)).tolist()),), []
    early, delays = torch.randint(-40, 40, (1, 1 + motion, 32)), torch.randint(length // 2 + 1, (1, 32))

    def heard(audio, engine):
        cochlea = ear.cochlea(audio, hearing, 85, motion, engine)
        out = ear.hair_cells(bands := cochlea.bands(slice(None)), hearing, 85, early, delays, 0, engine).flatten()
        return torch.cat([out, bands.flatten() * 1e3, *([cochlea.spectrum[0]] if motion else [])])

    for engine in ("auto", "reference"):
        found.append(results(lambda audio, e=engine: heard(audio, e), x, []))
    assert error(found[0][0], found[1][0]) < 1e-3
    assert error(found[0][1], found[1][1]) < 1e-2


@pytest.mark.parametrize("length", [384, 1000, 26000])
def test_lags_and_coherence_equal_their_references(length):
    target, shifts = 10 * torch.randn(1, 32, length), torch.randint(-20, 20, (1, 32)) * (1 if length < 2000 else 100)
    estimate = ear.reference.shifted(target, -shifts) + 5 * torch.randn(32, length)
    assert torch.equal(ear.correlations(estimate, target, "auto").argmax(2) - min(length, 2400), shifts)
    assert torch.equal(ear.correlations(estimate, target, "reference").argmax(2) - min(length, 2400), shifts)
    got, want = (
        results(lambda x, e=engine: ear.coherence(x, target[..., :1000], None, e)[0], estimate[..., :1000], [])
        for engine in ("auto", "reference")
    )
    assert max(map(error, got, want)) < 1e-4


def test_the_operation_is_a_proper_one_and_has_a_second_derivative():
    x, radius = torch.randn(1, 200, requires_grad=True), torch.tensor(model.CONTROL[None], requires_grad=True)
    torch.library.opcheck(op.stage, (x, radius, [], [], "power", "cpu"))
    found = []
    for engine in ("auto", "reference"):
        (gradient,) = torch.autograd.grad(op.run("power", engine, x, radius).sum(), x, create_graph=True)
        found.append(torch.autograd.grad(gradient.square().sum(), radius)[0])
    assert error(*found) < 1e-4


@INDICES
@pytest.mark.parametrize(("rate", "dtype"), [(16000, torch.float32), (32000, torch.float64)])
def test_a_device_s_whole_batch_agrees_with_the_cpu_s_items(index, rate, dtype, monkeypatch):
    """Items of several lengths and listeners, with digital silence; and one that can't be scored."""
    estimate, target = (torch.stack(both) for both in zip(pair(0, 1.5), pair(1, 1.5), pair(2, 1.5), strict=True))
    target[1, :3000] = target[1, 15000:17000] = estimate[0, 9000:12000] = target[2] = 0
    audiograms, lengths = torch.tensor([MILD, [40.0] * 6, MILD]), torch.tensor([30011, 36000, 999])
    estimate[0, 30011:], found = torch.nan, []
    for at_once in (False, True):
        monkeypatch.setattr(ear.batch, "suits", lambda *_, answer=at_once: answer)
        x = estimate.to(dtype, copy=True).requires_grad_()
        scores = index(x, target, rate, audiograms, level=80, lengths=lengths)
        found.append([scores.detach(), *torch.autograd.grad(scores.nansum(), x)])
        assert scores.isnan().tolist() == [False, False, True]
        assert not found[-1][1][2].any()
        found[-1].append(filterbank.Ear(rate, audiograms, level=80)(target[:, :5000]))
    precise = dtype == torch.float64
    assert (found[0][0] - found[1][0])[:2].abs().max() < (1e-8 if precise else 0.002)
    sound = slice(1 - precise, 2)  # An estimate's digital silence has a gradient that float32 gets right on no device.
    assert error(found[1][1][sound], found[0][1][sound]) < (1e-6 if precise else 0.01)
    assert error(found[1][2], found[0][2]) < 1e-3


@INDICES
def test_a_batch_gives_what_its_items_give_alone(index):
    estimate, target = (torch.stack(both) for both in zip(pair(0), pair(1), strict=True))
    audiograms, lengths = torch.tensor([MILD, [40.0] * 6]), torch.tensor([24000, 22000])
    estimate[1, 22000:] = torch.nan
    got = index(estimate, target, 24000, audiograms, level=80, lengths=lengths)
    alone = [index(estimate[k, :n], target[k, :n], 24000, audiograms[k], level=80) for k, n in enumerate(lengths)]
    assert torch.equal(got, torch.stack(alone))
    assert index(estimate[0], target[0], 24000, audiograms[:, None], level=80).shape == (2, 1)
    assert index(estimate[:0], target[:0], 24000, level=80).shape == (0,)


@INDICES
@pytest.mark.parametrize(("dtype", "noise"), [(torch.float32, True), (torch.float32, False), (torch.float64, False)])
def test_gradients_are_finite_on_silence_and_on_equal_signals(index, dtype, noise):
    target = pair()[1].to(dtype) * (torch.arange(24000) % 3000 < 2000)
    estimates = torch.stack([0 * target, target, target * (torch.arange(24000) < 9000)])
    scores, gradient = results(lambda x: index(x, target.expand(3, -1), 16000, level=65, noise=noise), estimates, [])
    assert gradient.isfinite().all()
    assert scores[0] < 0.3 < 0.85 < scores[1]


@INDICES
def test_mistakes_are_named(index):
    estimate, target = pair()
    for quiet, level in ((0 * target, 65), (target, -20), (target * (torch.arange(24000) == 50), 65)):
        with pytest.raises(ValueError, match="level is the dB SPL"):
            index(estimate, quiet, 24000, level=level)
    with pytest.raises(ValueError, match=r"estimate of item \[1\] has samples that are NaN"):
        index(torch.stack([estimate, estimate / 0]), target.expand(2, -1), 24000, level=65)
    for audiogram, message in (
        ([10] * 8, "six values"),
        ([10] * 5 + [999], "from -30 to 140"),
        ("mild", "six numbers"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            index(estimate, target, 24000, audiogram, level=65)
    with pytest.raises(ValueError, match="does not broadcast"):
        index(estimate.expand(2, -1), target.expand(2, -1), 24000, torch.zeros(3, 6), level=65)


@INDICES
def test_an_item_that_cannot_be_scored_gets_nan_and_no_gradient(index):
    """The last is audible for 0.15 s, on which HASPI would call noise intelligible."""
    estimate, target = pair()
    targets = torch.stack([target, 0 * target, target * (torch.arange(24000) // 3600 == 1)])
    scores = index(estimates := estimate.repeat(3, 1).requires_grad_(), targets, 24000, level=80)
    assert scores[0] == index(estimate, target, 24000, level=80)
    assert scores[1:].isnan().all()
    (gradient,) = torch.autograd.grad(scores.nanmean(), estimates)
    assert gradient.abs().sum(1).sign().tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match=r"0\.1\d s, where this index needs"):
        index(estimate, targets[2], 24000, level=80)


@INDICES
def test_a_long_pair_in_stretches_scores_as_it_does_whole(index, monkeypatch):
    estimate, target = pair(2, seconds=5.7)
    want = results(lambda x: index(x, target, 24000, MILD, level=75), estimate, [])
    monkeypatch.setattr(metrics.listening, "STRETCH", metrics.listening.GRAIN)
    monkeypatch.setattr(metrics.indices, "_AT_ONCE", 100)
    got = results(lambda x: index(x, target, 24000, MILD, level=75), estimate, [])
    assert error(got[0], want[0]) < 1e-5
    assert error(got[1], want[1]) < 1e-2


def test_nal_r_and_a_mapping_s_interpolation():
    assert metrics.nal_r(None).tolist() == [0] * 6
    assert metrics.nal_r(torch.full((2, 6), 80))[1].tolist() == pytest.approx(
        [23.76, 32.76, 41.76, 39.76, 38.76, 38.76]
    )
    assert torch.allclose(metrics.nal_r({2000: 60, 500: 20}), metrics.nal_r([20, 20, 40, 60, 60, 60]))


@pytest.mark.parametrize("rate", [16000, 44100])
def test_the_ear_hears_a_tone_in_its_band_and_less_with_a_loss(rate, tmp_path):
    tone = 2**0.5 * torch.sin(2 * torch.pi * 2000 * torch.arange(rate // 4 + 5) / rate)
    layer = Ear(rate, torch.tensor([[0.0] * 6, [40] * 6, [90] * 6]), level=60)
    frames = layer(tone)
    assert frames.shape == (3, 32, 26)
    assert abs(layer.center_freq[frames[0, :, 20].argmax()] - 2000) < 150
    normal, impaired, deaf = frames[:, :, 20].amax(1)
    assert normal > impaired + 10 > 20 > deaf == 0
    assert error(layer(tone.double()), frames.double()) < 1e-3
    layer.save(tmp_path / "ear.json")
    assert torch.equal(filterbank.load(tmp_path / "ear.json")(tone), frames)
    assert layer(tone[:0]).shape == (3, 32, 0)
