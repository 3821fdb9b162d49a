"""Models that can or cannot be exported whole."""

import os

import numpy as np
import pytest
import torch
from helpers import error
from torch import nn

from filterbank import presets
from filterbank.export import export_layer, export_model, formats


class Cropping(nn.Module):
    def forward(self, x):
        return (x[:, :48000] if x.size(1) > 48000 else x).square().sum(1)


class Padding(nn.Module):
    def forward(self, x):
        return (nn.functional.pad(x, (0, 4000 - x.size(1))) if x.size(1) < 4000 else x).square().mean(1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.onnx", "a.pt2"])
@pytest.mark.parametrize(("model", "bound"), [(Cropping(), "at most 48,000"), (Padding(), "at least 4,000")])
def test_a_model_whose_branch_would_be_lost_is_refused(tmp_path, model, bound, name):
    with pytest.raises(ValueError, match=f"only for {bound} samples"):
        export_model(model, tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_large_weights_go_in_a_file_beside_the_model(tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(formats, "LARGEST_ONNX", 1000)
    model, x = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 50, 100)), torch.randn(1, 300)
    with pytest.warns(UserWarning, match=r"model\.onnx\.data; keep the two together"):
        export_model(model, tmp_path / "model.onnx")
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x.numpy()})
    assert error(torch.from_numpy(got), model(x)) < 1e-5


@pytest.mark.slow
def test_an_exported_kaldi_has_no_frame_where_no_window_fits(tmp_path):
    import onnxruntime

    export_layer(presets.kaldi(num_mel_bins=6), tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    counts = [session.run(None, {"input": np.ones((1, size), np.float32)})[0].shape[1] for size in (100, 399, 400, 560)]
    assert counts == [0, 0, 1, 2]
