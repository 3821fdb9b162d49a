"""A stream leaves Python, and gives there what it gave here."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, error, refusal, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import filterbank as fb
from experiments.examples.denoiser import Denoiser, run_exported
from filterbank.cli import main
from filterbank.export import export_model, export_stream, formats


@torch.no_grad()
@given(st.integers(1, 150), st.integers(1, 300), st.integers(1, 5), st.booleans(), st.sampled_from(["auto", "fft"]))
def test_the_fixed_form_gives_the_frames_at_any_framing(hop, win, hops, timed, engine):
    bank = uneven_chirps(3, f_min=700) if hops == 2 else uneven_bank(3, f_min=700)
    layer = fb.Cochleagram(bank, hop_length=hop, win_length=win, center=timed, align=timed, engine=engine)
    x, state, parts = torch.randn(2, hop * hops * max(3, 300 // (hop * hops))), None, []
    want = layer.step(x)[0]
    layer.fix_stream()
    for chunk in x.split(hop * hops, -1):
        out, state = layer.step(chunk, state)
        parts.append(out)
    assert error(torch.cat(parts, -1)[..., layer.fixed_stream.first.lead :], want) < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "length", "name"),
    [
        (lambda: fb.Cochleagram(uneven_bank(), hop_length=40, center=True, align=True), 120, "a.onnx"),
        (lambda: fb.Cochleagram(uneven_bank(kernel_size=40), compression="log"), 80, "a.pt2"),
        (lambda: fb.Analysis(uneven_bank(), analytic=True), 50, "a.pt2"),
        (lambda: fb.Synthesis(uneven_bank()), 50, "a.onnx"),
        (lambda: fb.HairCell(8000, order=2, stride=3), 60, "a.onnx"),
        (lambda: fb.Equalizer(uneven_bank(), hop_length=16, delay=20), 48, "a.onnx"),
    ],
)
def test_each_streaming_layer_exports(tmp_path, make, length, name):
    assert export_stream(make(), tmp_path / name, chunk_length=length, batch_size=2) < 1e-4


@pytest.mark.slow
def test_the_denoiser_runs_on_numpy_and_old_operators_and_recovers_from_a_nan(tmp_path):
    model, path = Denoiser(), tmp_path / "denoiser.onnx"
    export_stream(model, path, chunk_length=32)
    graph = onnx.load(path).graph
    states = [f"state_{k}" for k in range(len(graph.input) - 1)]
    assert [port.name for port in graph.input] == ["input", *states]
    assert [port.name for port in graph.output] == ["output", *(f"next_{name}" for name in states)]
    assert all(onnx.defs.has(node.op_type, 11) for node in graph.node)
    speech = fb.io.load_audio(ROOT / "data/speech/synthetic-0.flac")[0][:16000]
    x = torch.cat([speech + 0.01 * torch.randn(16000), torch.zeros(3200), speech])[None]
    with torch.no_grad():
        want = model.step(x)[0]
    assert fb.losses.snr(torch.from_numpy(run_exported(onnxruntime.InferenceSession(path), x.numpy())), want) > 50

    export_stream(model.front, path, chunk_length=32, overwrite=True)
    x[0, 100] = torch.nan
    assert np.isfinite(run_exported(onnxruntime.InferenceSession(path), x[:, :640].numpy())[..., 8:]).all()


def test_a_whole_signal_through_a_gru_is_sent_to_export_stream(tmp_path):
    with pytest.raises(ValueError, match=r"GRU .* export_stream"):
        export_model(Denoiser(), tmp_path / "a.onnx")


class Stepper(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (fb.Cochleagram(uneven_bank()), "whole number of hops of 80 samples, got 100"),
        (fb.Equalizer(uneven_bank(), hop_length=16, delay=9), "whole number of hops of 16"),
        (fb.HairCell(8000, stride=3), "whole number of hops of 3"),
        (fb.PCEN(3), "with a step"),
        (Stepper(lambda x, state: x), r"\(output, state\)"),
        (Stepper(lambda x, state: (x, {"count": 1})), "only tensors"),
        (Stepper(lambda x, state: (x, x if state is None else torch.cat([state, x], 1))), "keep its shapes"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, module, words):
    with pytest.raises((TypeError, ValueError), match=words):
        export_stream(module, tmp_path / "a.pt2", chunk_length=100)


@pytest.mark.slow
def test_a_nested_state_exports_unless_it_is_not_zero_at_rest(tmp_path):
    def summing(start):
        def step(x, state):
            total = (torch.full_like(x, start) if state is None else state["sums"][1][0]) + x
            return total, {"none": None, "sums": [x[:, :1] * 2, (total,)]}

        return Stepper(step)

    assert export_stream(summing(0), tmp_path / "a.pt2", chunk_length=1000) == 0
    with pytest.raises(ValueError, match="was not written"):
        export_stream(summing(1), tmp_path / "b.pt2", chunk_length=1000)
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt2"]
    assert formats.error(torch.tensor([torch.nan]), torch.ones(1)) > 1


@pytest.mark.slow
def test_the_command(tmp_path, capsys):
    command = ["export", str(ROOT / "tests/stored/bank-1.json"), "--out", str(tmp_path / "a.onnx"), "--chunk_length"]
    assert "whole number of hops" in refusal(capsys, *command, 100)
    assert main([*command, "80"]) == 0
    assert onnxruntime.InferenceSession(tmp_path / "a.onnx").get_inputs()[0].shape == [1, 80]
    command[1] = str(ROOT / "tests/stored/spectrogram-1.json")
    assert "can't stream" in refusal(capsys, *command, 80)
