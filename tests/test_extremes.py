"""Right numbers at unusual scales and settings, and after any way of copying a module."""

import copy
import errno
import io

import pytest
import torch
from helpers import ROOT, error, results, uneven_bank
from test_other_machines import Seen
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from filterbank import Analysis, Cochleagram, Gammachirp, Gammatone, HairCell, InverseAnalysis, Synthesis
from filterbank.backends.cpu import runtime
from filterbank.io import load_audio


@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize(("compression", "padding"), [("log", (0, 3000)), ("pcen", (3000, 0))])
def test_the_input_s_gradient_of_loud_speech_beside_silence(engine, compression, padding):
    x = nn.functional.pad(32768 * load_audio(ROOT / "data/speech/synthetic-0.flac")[0][4000:8000], padding)
    got, want = (
        results(Cochleagram(Gammatone(16000, 12, f_min=150), compression=compression, engine=e).to(a.dtype), a, [])[1]
        for e, a in ((engine, x), ("grouped", x.double()))
    )
    assert error(got, want) < 0.01


@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize(("centre", "width"), [(10, 300), (2, 800)])
@pytest.mark.parametrize("kind", [Analysis, lambda bank, engine: Cochleagram(bank, compression=None, engine=engine)])
def test_a_clock_so_slow_that_one_tap_is_left(engine, centre, width, kind):
    bank, x = Gammatone(16000, center_freq=centre, bandwidth=width, samples_per_period=2.5), torch.randn(900)
    want = kind(bank, engine="grouped")(x)
    assert want.abs().mean() > 0.1
    assert error(kind(bank, engine=engine)(x), want) < 1e-4


def model():
    bank = Gammachirp(16000, 3, f_min=900, order=[2.5, 3.5, 5], chirp=[-1, 0.5, 1])
    front = Cochleagram(bank, align=True)
    return nn.Sequential(Analysis(bank, engine="masked"), HairCell(16000), Synthesis(bank, engine="masked"), front)


def averaged(live):
    mean = AveragedModel(live, multi_avg_fn=get_ema_multi_avg_fn(0.9999), use_buffers=True)
    for _ in range(100):
        mean.update_parameters(live)
    return loaded(model(), mean.module.state_dict())


def loaded(module, state, **options):
    module.load_state_dict(state, **options)
    return module


def on_meta():
    with torch.device("meta"):
        return model()


def saved_whole(live):
    torch.save(live, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


def scrambled(live):
    """Sharding wrappers cast, gather and overwrite buffers. All but the start can be made again."""
    for name, buffer in (twin := copy.deepcopy(live)).named_buffers():
        buffer.data = buffer if name.endswith("stored_start") else buffer.to(torch.bfloat16) * 0
    return loaded(model(), twin.state_dict())


COPIES = {
    "averaged": averaged,
    "soup": lambda live: loaded(
        model(), {key: (value + value + value) / 3 for key, value in live.state_dict().items()}
    ),
    "assigned": lambda live: loaded(on_meta(), live.state_dict(), assign=True),
    "emptied": lambda live: loaded(on_meta().to_empty(device="cpu"), live.state_dict()),
    "there and back": lambda live: loaded(copy.deepcopy(live).half().float(), live.state_dict()),
    "retyped": lambda live: copy.deepcopy(live).type(torch.float32),
    "saved whole": saved_whole,
    "scrambled": scrambled,
}


@pytest.mark.parametrize("way", COPIES)
def test_any_way_of_copying_a_module_gives_its_output(way):
    live, x = model(), torch.randn(700)
    assert error(COPIES[way](live)(x), live(x)) < 1e-4


def test_a_state_dict_that_has_drifted_already_loads():
    bank = Gammatone(16000, 4)
    state = bank.state_dict()
    state["stored_sample_rate"] -= 2
    state["stored_form"][3] -= 1
    assert torch.equal(loaded(Gammatone(16000, 4), state).kernels(), bank.kernels())


def test_causal_bands_are_refused_once_the_length_is_known():
    bank, x = Gammatone(8000, 32), torch.randn(4000)
    assert InverseAnalysis(bank)(Analysis(bank, mode="full")(x), length=4000).shape == (4000,)
    with pytest.raises(ValueError, match=r'length=4000 .* mode="full"'):
        InverseAnalysis(bank)(Analysis(bank)(x), length=4000)


@pytest.mark.parametrize("hop", [1, 4])
def test_a_second_derivative_takes_memory_in_proportion_to_the_bands(hop):
    layer, x = Cochleagram(uneven_bank(), hop_length=hop, compression="log"), torch.randn(2000, requires_grad=True)
    with Seen() as seen:
        torch.autograd.grad(layer(x).sum(), x, create_graph=True)[0].square().sum().backward()
    assert seen.largest < 8 * 5 * len(x)
    assert x.grad.any()


def test_a_kernel_runs_though_its_cache_cannot_be_written(monkeypatch):
    tried = []

    def full(*args):
        tried.append(args)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full)
    assert runtime.kernel(lambda x: x + 1)(2) == 3
    assert tried
