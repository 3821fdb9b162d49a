"""``AuditoryLoss``, the alignment before it in ``score``, and the ``torchmetrics`` classes."""

import csv

import lightning
import numpy as np
import pytest
import soundfile
import torch
from helpers import ROOT, error, python, refusal, results
from hypothesis import given
from hypothesis import strategies as st

import filterbank as fb
from filterbank import metrics
from filterbank.algorithms import alignment
from filterbank.cli import main
from filterbank.core import scales

CLEAN = fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]
NOISY = CLEAN + 0.02 * torch.randn(16000, generator=torch.Generator().manual_seed(0))
LOSS = fb.AuditoryLoss(16000)


def definition(estimate, target, rate):
    low, high = scales.hz_to_erb_rate(torch.tensor([50, min(16000, 0.47 * rate)], dtype=torch.float64)).tolist()
    centres = scales.erb_rate_to_hz(torch.from_numpy(np.linspace(low, high, round((high - low) / 0.6) + 1)))
    bank = fb.Gammatone(rate, center_freq=centres, norm="analytic", trainable=False).double()
    layer = fb.Gammatonegram(bank, hop_length=round(rate / 100), win_length=round(rate / 20), compression=None)
    khz = centres[:, None] / 1000
    quiet = (3.64 * khz**-0.8 - 6.5 * (-0.6 * (khz - 3.3) ** 2).exp() + 1e-3 * khz**4).clamp(max=50)
    rms = target.square().mean().sqrt()
    a, b = (10 * (layer(x / rms) / 2 * 10**6.5 + 10 ** (quiet / 10)).log10() for x in (estimate, target))
    patches = (x.unfold(0, 5, 1).unfold(1, min(15, a.size(1)), 1).flatten(2) for x in (a, b))
    p, q = (x - x.mean(2, keepdim=True) for x in patches)
    similar = (2 * (p * q).mean(2) + 10) / (p.square().mean(2) + q.square().mean(2) + 10)
    return (1 - similar).mean() + 0.02 * (a - b).abs().mean()


@pytest.mark.parametrize(("rate", "length"), [(8000, 5000), (16000, 900), (22050, 9000), (96000, 16000)])
def test_its_value_and_both_gradients_are_the_definition_s(rate, length):
    pair, loss = torch.stack([NOISY[-length:], CLEAN[-length:] + 1e-3 * NOISY[:length]]), fb.AuditoryLoss(rate)
    got = results(lambda x: loss(*x), pair, [])
    want = results(lambda x: definition(*x, rate), pair.double(), [])
    assert error(got[0], want[0]) < 1e-4
    assert error(got[1], want[1]) < 2e-3


@given(st.floats(-7, 5), st.integers(1, 16000))
def test_it_is_zero_for_equal_signals_and_blind_to_their_common_scale(exponent, length):
    x, y = CLEAN[-length:] + 0.01, NOISY[-length:]
    assert LOSS(x, x) == 0
    assert float(LOSS(10**exponent * x, 10**exponent * y)) == pytest.approx(float(LOSS(x, y)), rel=1e-3, abs=1e-5)


def test_silence_is_finite_and_more_noise_is_worse():
    estimates = torch.stack([0 * CLEAN, 0 * CLEAN, CLEAN, *(CLEAN + gain * (NOISY - CLEAN) for gain in (0.1, 1, 10))])
    targets = torch.stack([0 * CLEAN, CLEAN, 0 * CLEAN, CLEAN, CLEAN, CLEAN]).requires_grad_()
    distances, *gradients = results(
        lambda x: fb.AuditoryLoss(16000, reduction="none")(x, targets), estimates, [targets]
    )
    assert all(each.isfinite().all() for each in (distances, *gradients))
    assert 0 == distances[0] < distances[3] < distances[4] < distances[5]
    assert distances[1:3].min() > distances[4]
    assert LOSS(estimates[:0], targets[:0]) == 0


def test_each_item_of_a_padded_batch_counts_as_it_would_alone():
    lengths, (x, y) = torch.tensor([16000, 7001, 900, 0]), (audio.flip(0).expand(4, 1, -1) for audio in (NOISY, CLEAN))
    each, total, mean = (fb.AuditoryLoss(16000, reduction=kind)(x, y, lengths) for kind in ("none", "sum", "mean"))
    alone = torch.stack([LOSS(x[0, :, :length], y[0, :, :length]) for length in lengths])
    assert error(each, alone[:, None]) < 1e-4
    assert error(torch.stack([total, 4 * mean]), alone.sum().expand(2)) < 1e-4


def test_it_keeps_nothing_and_no_cast_or_meta_device_changes_it():
    want = LOSS(NOISY, CLEAN)
    with torch.device("meta"):
        loss = fb.AuditoryLoss(16000)
    assert not loss.state_dict()
    assert not [*loss.parameters(), *loss.buffers()]
    with torch.autocast("cpu"):
        assert loss.to_empty(device="cpu").bfloat16()(NOISY, CLEAN) == want
    coarse, gradient = results(lambda x: loss(x, CLEAN.bfloat16()), NOISY.bfloat16(), [])
    assert error(coarse, want) < 0.02
    assert gradient.dtype == torch.bfloat16
    with pytest.raises(ValueError, match="from 8,000 to 96,000 Hz"):
        fb.AuditoryLoss(4000)


@pytest.mark.slow
def test_compiled_it_is_the_same_at_any_length():
    torch.compiler.reset()
    compiled = torch.compile(LOSS, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (9000, 12345):
        x, y = (audio[-length:].repeat(2, 1) for audio in (NOISY, CLEAN))
        got, want = (results(lambda x, f=f, y=y: f(x, y), x, []) for f in (compiled, LOSS))
        assert max(map(error, got, want)) < 1e-3


@pytest.mark.parametrize("lag", [-3001, 0, 777])
def test_the_lag_is_found_whether_or_not_the_waveform_is_kept(lag):
    spectra = torch.stft(CLEAN, 128, 32, window=torch.hann_window(128), return_complex=True)
    vocoded = torch.istft(
        spectra.abs() * (6.28j * torch.rand(spectra.shape)).exp(), 128, 32, window=torch.hann_window(128)
    )
    found = [alignment.lag(torch.nn.functional.pad(x, (lag, 0)), CLEAN, 16000) for x in (NOISY, vocoded)]
    assert found[0] == lag
    assert abs(found[1] - lag) <= 40
    assert alignment.lag(0 * CLEAN, CLEAN, 16000) == 0


def test_score_aligns_and_needs_no_level(tmp_path, capsys):
    soundfile.write(tmp_path / "a.wav", np.pad(NOISY.numpy(), (1234, 0)), 16000, "FLOAT")
    soundfile.write(tmp_path / "b.wav", CLEAN.numpy(), 16000, "FLOAT")
    words = ["score", str(tmp_path / "a.wav"), str(tmp_path / "b.wav"), "--metrics", "auditory", "si_sdr"]
    assert main([*words, "--out", str(tmp_path / "out.csv")]) == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["si_sdr"]) == pytest.approx(float(fb.losses.si_sdr(NOISY, CLEAN)), abs=1e-3)
    assert float(row["auditory"]) == pytest.approx(float(LOSS(NOISY, CLEAN)), abs=0.01)
    assert "need --level" in refusal(capsys, *words, "haspi")


class Validated(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.ModuleDict(
            {name: getattr(metrics, name)(16000, [20] * 6, level=85) for name in ("HASPI", "HASQI", "HAAQI")}
        )
        self.scores["distance"] = metrics.AuditoryDistance(16000)

    def validation_step(self, batch):
        for name, metric in self.scores.items():
            metric(*batch)
            self.log(name, metric)


def test_the_metrics_are_logged_and_leave_out_what_cannot_be_scored():
    pairs = [(NOISY, CLEAN), (CLEAN, 0 * CLEAN), (CLEAN, 0 * CLEAN), (CLEAN, 0 * CLEAN), (CLEAN, CLEAN)]
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(Validated(), torch.utils.data.DataLoader(pairs, 2), verbose=False)
    estimates, targets = map(torch.stack, zip(*pairs, strict=True))
    for name in ("HASPI", "HASQI", "HAAQI"):
        want = getattr(metrics, name.lower())(estimates, targets, 16000, [20] * 6, level=85).nanmean()
        assert logged[name] == pytest.approx(float(want), abs=1e-5)
    assert logged["distance"] == pytest.approx(float(LOSS(estimates, targets)), rel=1e-4)
    metric = metrics.HASQI(16000, level=85, equalize=False)
    metric.update(estimates[1:4], targets[1:4])
    with pytest.raises(ValueError, match="none of the 3 targets"):
        metric.compute()
    metric.update(estimates, targets)
    assert (metric.count, metric.skipped) == (2, 6)


@pytest.mark.slow
def test_importing_the_package_does_not_load_torchmetrics():
    assert python("-c", "import sys, filterbank.metrics; print('torchmetrics' in sys.modules)").strip() == "False"
