"""What a call would ask of a GPU: launches, waits and saved bytes. Tensors on the meta device count them anywhere."""

import collections
import importlib

import pytest
import torch
from helpers import needs_triton
from torch.utils._python_dispatch import TorchDispatchMode

import filterbank as fb
from filterbank import presets
from filterbank.backends import choice

pytestmark = needs_triton
aten = torch.ops.aten
FREE = {"empty", "new_empty", "empty_like", "empty_strided", "new_empty_strided", "_unsafe_view", "scalar_tensor"}
# These fill or copy before they work, or sort in several passes. Any other operation, an FFT too, counts as one launch.
DEARER = {"constant_pad_nd": 2, "select_backward": 2, "slice_backward": 2, "unfold_backward": 2, "sort": 6}
LENGTH_WATCH = 2  # A CUDA bank also stacks its orders and decays, and sends them to the host.


class Counts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.torch, self.triton, self.waits, self.saved = collections.Counter(), [], [], {}
        self.doubles, self.backward = 0, False

    @property
    def launches(self):
        return self.torch.total() + len(self.triton)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "filterbank":  # Count what its body does.
            with self:
                return function.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs or {})
        name = function.overloadpacket.__name__
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits.append("read")
            return True
        out = function(*args, **kwargs or {})
        first = out[0] if isinstance(out, tuple | list) else out
        if torch.is_tensor(first) and first.is_meta and not function.is_view and name not in FREE:
            self.torch[name] += DEARER.get(name, 1)
            if name.startswith("_fft") and first.dtype in (torch.float64, torch.complex128):
                self.doubles += 1
            if name in ("_to_copy", "copy_") and any(torch.is_tensor(x) and x.is_cpu for x in args):
                self.waits.append("upload")
        return out


@pytest.fixture
def count(monkeypatch):
    """Runs a call twice, with backward if it has a gradient, and returns the counts of the second time."""
    now, tensor = [None], torch.tensor
    monkeypatch.setattr(choice, "_can_try", lambda device: device.type == "meta")
    monkeypatch.setattr(choice, "_trusted", lambda *call: True)
    monkeypatch.setattr("filterbank.core.private_torch.intercepted", lambda: False)
    for operation in ("bounded", "taps", "convolve", "energy", "pcen"):
        module = importlib.import_module(f"filterbank.ops.{operation}.triton")
        monkeypatch.setattr(module, "launch", lambda kernel, _, **given: now[0].triton.append((kernel.__name__, given)))

    def uploading(*args, **kwargs):
        if (made := tensor(*args, **kwargs)).is_meta:
            now[0].waits.append("upload")
        return made

    def keep(x):
        if not now[0].backward:
            now[0].saved[x.untyped_storage()._cdata] = x.untyped_storage()
        return x

    def count(call):
        monkeypatch.setattr(torch, "tensor", uploading)
        for _ in range(2):
            now[0] = Counts()
            with now[0], torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
                if (out := call()).requires_grad:
                    now[0].backward = True
                    torch.autograd.backward(out, torch.empty_like(out))
        monkeypatch.setattr(torch, "tensor", tensor)
        return now[0]

    return count


def audio(*shape, grad=False):
    return torch.empty(shape, device="meta", requires_grad=grad)


def afresh(layer, *inputs):
    layer.zero_grad()
    return layer(*inputs)


@pytest.mark.parametrize(("trains", "most"), [(False, 40), (True, 60)])
@pytest.mark.parametrize("trainable", [("gain", "order"), True])
def test_a_cochleagram_with_pcen(count, trains, most, trainable):
    layer = fb.Cochleagram(fb.Gammatone(16000, trainable=trainable)).to("meta")
    with torch.set_grad_enabled(trains):
        found = count(lambda: afresh(layer, audio(8, 16000)))
    assert found.launches + LENGTH_WATCH <= most, found.torch
    assert "energy" in dict(found.triton)
    assert not found.waits


def test_the_losses_and_the_hearing_layers_never_wait(count):
    bank, x = fb.Gammatone(16000).to("meta"), audio(8, 16000, grad=True)
    hearing = fb.HearingLoss(fb.Gammatone(16000), [30] * 6, level=65, hop_length=32, delay=96).to("meta")
    frames, loss = fb.Gammatonegram(fb.Gammatone(16000)).to("meta"), fb.AuditoryLoss(16000)
    loss._weights, loss._thresholds = loss._constants(x.device)  # as a first call on a real device leaves them
    classifier = importlib.import_module("filterbank.training").Classify(16000, ["a", "b"]).to("meta")
    for call in (
        hearing,
        frames,
        lambda x: classifier(x, x[:, 0].long()),
        fb.Ear(16000, level=65),
        lambda x: loss(x, x.detach()),
    ):
        assert not count(lambda call=call: call(x)).waits
    found = count(lambda: fb.CochleagramLoss(bank)(audio(8, 16000), audio(8, 16000)))
    assert found.launches + 2 * LENGTH_WATCH <= 60, found.torch


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("name", ["aligned", "GammatoneSpectrogram", "kaldi", "librosa", "whisper"])
def test_aligned_bands_take_one_pass(count, name, grad):
    make = {
        "aligned": lambda: fb.Cochleagram(fb.Gammatone(16000), compression=None, center=True, align=True),
        "GammatoneSpectrogram": fb.GammatoneSpectrogram,
    }.get(name) or getattr(presets, name)
    layers = make(), fb.Cochleagram(fb.Gammatone(16000), compression=None)
    with torch.set_grad_enabled(grad):
        own, plain = (count(lambda f=layer.to("meta"): f(audio(4, 16000, grad=grad))).triton for layer in layers)  # noqa: B008
    assert "energy" in dict(own)
    assert len(own) <= len(plain) + 1


def test_the_scratch_of_the_input_s_gradient_fits_in_l2(count):
    layer = fb.Cochleagram(fb.Gammatone(16000, 64, trainable=False), compression=None).to("meta")
    scratch = dict(count(lambda: layer(audio(64, 64000, grad=True))).triton)["input_gradient"]["scratch"]
    assert scratch.nbytes < 24e6


@pytest.mark.parametrize("index", [fb.metrics.haspi, fb.metrics.hasqi, fb.metrics.haaqi])
@pytest.mark.parametrize(("items", "rate"), [(1, 44100), (24, 16000)])
def test_an_index(count, index, items, rate):
    losses = torch.arange(items * 6.0).view(items, 6) % 70
    found = count(lambda: index(audio(items, 4 * rate, grad=True), audio(items, 4 * rate), rate, losses, level=65))
    assert found.launches < 1000, found.torch
    assert sum(storage.nbytes() for storage in found.saved.values()) < 200e6 * items
    assert found.waits == ["read"] * 3  # to name samples that are not finite, or a batch with nothing to score
    assert not found.doubles
