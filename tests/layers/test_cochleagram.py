"""The cochleagram equals its definition, in every engine, precision and way of feeding it."""

import itertools
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_matches_reference, error, frame_taps, packed, python, results, uneven_bank
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy import signal
from torch.utils._python_dispatch import TorchDispatchMode

from filterbank import PCEN, Analysis, Cochleagram, Events, Gammatone, Synthesis, io
from filterbank.backends.cpu import runtime
from filterbank.backends.cpu.simd import LANES
from filterbank.ops.energy import Framing, Slopes, blocks
from filterbank.ops.energy import cpu as recursive
from filterbank.ops.energy import fft as blockwise
from filterbank.ops.energy.cpu.design import _widest_strides
from filterbank.ops.energy.sections import CLOSE
from filterbank.ops.taps import evened


def definition(bank, x, hop, win):
    count = -(-len(x) // hop)
    taps = frame_taps(bank).numpy()
    y = signal.fftconvolve(np.pad(x.double().numpy(), (win, hop))[None], taps, axes=1)
    window = signal.get_window("hann", win)
    return torch.tensor(
        np.stack([abs(y[:, (m + 1) * hop :][:, :win]) ** 2 @ window / window.sum() for m in range(count)], 1)
    )


def worst_db(got, want):
    return (10 * (got / want).log10())[want > 1e-8 * want.max()].abs().max()


def misfits(bank, win=200):
    return recursive.designed(
        packed(bank), Framing(bank.kernel_size, 1, win, 1, 1, []), Slopes(True, True)
    ).unfitted.tolist()


@pytest.mark.parametrize("engine", ["masked", "fft"])
@pytest.mark.parametrize(("hop", "win"), [(80, 200), (50, 21)])
def test_the_references_are_the_definition(engine, hop, win):
    bank, x = uneven_bank().double(), torch.randn(333, dtype=torch.float64)
    layer = Cochleagram(bank, hop_length=hop, win_length=win, compression=None, engine=engine)
    assert error(layer(x), definition(bank, x, hop, win)) < 1e-12


ORDERS = [1.2, 1.7, 2.5, 4.0, 5.3, 5.8, 6.6, 8.0]
FRAMINGS = [(8000, 80, 200), (16000, 37, 64), (16000, 3, 4), (22050, 300, 100), (48000, 480, 1200)]


@pytest.mark.parametrize(  # Every other one of the forty pairs, which still gives each framing low and high orders.
    ("order", "rate", "hop", "win"), [(order, *framing) for order in ORDERS for framing in FRAMINGS][::2]
)
@pytest.mark.slow
def test_accuracy_on_speech(clips, order, rate, hop, win):
    x = torch.from_numpy(signal.resample_poly(clips[int(3 * order) % 6, :12000].numpy(), rate, 16000))
    bank = Gammatone(rate, 16, order=order, phase=0.4, trainable=True)
    make = lambda b, engine: Cochleagram(b, hop_length=hop, win_length=win, compression=None, engine=engine)  # noqa: E731
    assert misfits(bank, win) in ([], [0] * (win < rate // 100))  # Under a short window the longest may go by FFT.
    with torch.no_grad():
        assert worst_db(make(bank, "recursive")(x), definition(bank, x, hop, win)) < 0.05
    assert_matches_reference(make, bank, "recursive", x, 1e-3, 1e-2, reference="fft")
    logs = lambda b, engine: Cochleagram(b, hop_length=hop, win_length=win, compression="log", engine=engine)  # noqa: E731
    assert_matches_reference(logs, bank, "recursive", x, 1e-3, 1e-2, reference="fft")


def strides(bank, win):
    plan = recursive.designed(packed(bank), Framing(bank.kernel_size, 1, win, 1, 1, []), Slopes(True, True))
    return plan.strides.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("order", [1.7, 4.0, 5.8])
@pytest.mark.parametrize(
    "name",
    [
        *(f"insects/{species}/train/01.flac" for species in ("cicada", "field_cricket", "tree_cricket")),
        *(f"sounds/{name}*.ogg" for name in ("rooster_1", "clock_tick_1", "helicopter_1")),
    ],
)
def test_accuracy_on_other_sounds_at_44_khz(real_data, name, order):
    x, bank = io.load_audio(next(real_data.glob(name)))[0][:30000], Gammatone(44100, 48, order=order, trainable=True)
    make = lambda b, engine: Cochleagram(b, compression="log", engine=engine)  # noqa: E731
    assert (max(slopes for _, slopes in strides(bank, 1102)) > 1) == (order > 2)  # Shallow skirts allow no stride.
    with torch.no_grad():
        assert worst_db(Cochleagram(bank, compression=None)(x), definition(bank, x, 441, 1102)) < 0.05
    assert_matches_reference(make, bank, "recursive", x, 1e-3, 1e-2, reference="fft")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "order"), [("baby_cry_4", 5.5), ("rooster_1", 5.8), ("person_sneeze_1", 6.5), ("baby_cry_3", 7.5)]
)
def test_slopes_hold_at_each_filter_s_own_stride(real_data, name, order):
    """A group takes its narrowest stride, so wide vectors would hide a stride that is too long. Copies fill them."""
    x = io.load_audio(next(real_data.glob(f"sounds/{name}*.ogg")))[0][:30000]
    centres, found = Gammatone(44100, 48).center_freq.detach(), []
    for copies, engine, dtype in (LANES, "recursive", torch.float32), (1, "fft", torch.float64):
        bank = Gammatone(44100, center_freq=centres.repeat_interleave(copies), order=order, trainable=True).to(dtype)
        layer = Cochleagram(bank, compression="log", engine=engine)
        wanted = [bank.raw_order, bank.raw_bandwidth, bank.raw_center_freq]
        slopes = results(lambda x, layer=layer, copies=copies: layer(x)[::copies], x.to(dtype), wanted)[2:]
        found.append([slope[::copies] for slope in slopes])
    assert max(error(got, want) for got, want in zip(*found, strict=True)) < 1e-2


@pytest.mark.parametrize("order", [2.5, 4.0, 5.7])
@pytest.mark.parametrize("stride", [2, 3, 4, 6, 8])
def test_tones_that_beat_against_a_stride(order, stride):
    """The widest filter that gets this stride, under pairs of tones that lie all across its skirts."""
    widest = _widest_strides(np.array([order]), np.ones(1), 10**6, CLOSE.fit)[0, 0] / stride * 16000 / (2 * np.pi)
    bank = Gammatone(16000, center_freq=4100, order=order, bandwidth=0.999 * widest, trainable=True)
    win = 400 if order > 3 else 3200  # A filter that is long beside its window would go by FFT.
    assert strides(bank, win)[0][0] == stride
    reach = bank.bandwidth.item() * 1e4 ** (1 / order)  # where the response is 80 dB down
    offsets = torch.tensor([0, 0.3 * reach, 0.8 * reach, 0.95 * reach, 8000 / stride], dtype=torch.float64)
    n, layer = torch.arange(12000, dtype=torch.float64), Cochleagram(bank, win_length=win, compression=None)
    fade = torch.sin(torch.pi / 2 * (n / 4000).clamp(max=1)) ** 4
    for offset, level in itertools.product(offsets, (1, 0.01, 2e-4)):
        pair = [torch.sin(2 * torch.pi * (4100 + hz) / 16000 * n + 1) for hz in (offset, offset - 16000 / stride + 3)]
        x = (fade * (level * pair[0] + pair[1])).float()
        got, want = layer(x).detach()[:, :-1], definition(bank, x, 160, win)[:, :-1]
        assert (10 * (got / want).log10()).where(want > 1e-8, 0).abs().max() < 0.05  # A tone at the centre reads 1.


@pytest.mark.parametrize("stride", [2, 3, 4, 6, 8])
def test_gradients_under_tones_that_beat_against_a_stride(stride):
    n, make = torch.arange(4000), lambda b, engine: Cochleagram(b, compression=None, engine=engine)
    x = sum(torch.sin(2 * torch.pi * hz / 16000 * n) for hz in (300, 300 + 16000 / stride))
    bank = Gammatone(16000, 64, order=torch.linspace(2.3, 5.7, 64), trainable=True)
    assert_matches_reference(make, bank, "recursive", x, 1e-3, 1e-2, reference="fft")


@given(
    st.integers(1, 9),
    st.sampled_from([1, 7, 37, 63, 80, 160, 173]),
    st.integers(1, 700),
    st.integers(200, 900),
    st.booleans(),
)
@examples(max_examples=12)
@pytest.mark.slow
def test_the_portable_path_is_the_definition(filters, hop, win, length, fixed):
    bank = uneven_bank(filters, kernel_size=None if fixed else length // 3 + 2).double()
    for leaf in bank.parameters():
        leaf.data = leaf.data.roll(2)  # Out of order, as the groups must not show.
    x = torch.randn(2, length, dtype=torch.float64, generator=torch.Generator().manual_seed(win))
    want = results(
        Cochleagram(bank, hop_length=hop, win_length=win, compression=None, engine="grouped"), x, bank.leaves()
    )
    if fixed:
        bank.fix()
    got = results(
        lambda x: blocks.energy(
            x, evened(bank.recipe(), "auto"), Framing(bank.kernel_size, hop, win, hop, -(-length // hop), [])
        ),
        x,
        bank.leaves(),
    )
    scale = max(float(part.norm()) for part in want[2:])
    assert max(error(a, b) for a, b in zip(got[:2], want[:2], strict=True)) < (1e-6 if fixed else 1e-9)
    assert all((a - b).norm() < 1e-5 * scale + 1e-20 for a, b in zip(got[2:], want[2:], strict=True))


def test_the_portable_path_never_holds_all_bands():
    x, bank = torch.randn(2, 16000), Gammatone(16000, 64)
    with torch.no_grad(), Largest() as largest:
        blocks.energy(x, evened(bank.recipe(), "auto"), Framing(bank.kernel_size, 160, 400, 160, 100, []))
    assert x.numel() < largest.size < 2 * 64 * x.numel() / 3  # Each band has a real and an imaginary row.


@given(
    st.floats(0.55, 15.5),
    st.floats(30, 3900),
    st.floats(15, 2000),
    st.sampled_from([None, 3, 40, 400]),
    st.integers(1, 200),
    st.integers(2, 300),
)
def test_any_filter_is_right_or_falls_back(order, centre, width, taps, hop, win):
    bank = Gammatone(8000, center_freq=[centre, 1000], order=[order, 4], bandwidth=[width, 200], kernel_size=taps)
    x = torch.randn(1200, generator=torch.Generator().manual_seed(hop))
    layer = Cochleagram(bank, hop_length=hop, win_length=win, compression=None)
    assert error(layer(x), definition(bank, x, hop, win)) < 2e-3


def test_only_the_filters_that_fit_badly_fall_back():
    bank = uneven_bank(kernel_size=150)
    assert misfits(bank) == [0, 1, 2]
    make = lambda b, engine: Cochleagram(b, engine=engine)  # noqa: E731
    assert_matches_reference(make, bank, "recursive", torch.randn(2, 900), 1e-3, 1e-2)


@pytest.mark.parametrize(
    "settings",
    [
        {"carrier": False, "trainable": ["order", "bandwidth"]},
        {"samples_per_period": 9.0},
        {"norm": "energy"},
        {"trainable": ["center_freq"]},
    ],
)
def test_other_kinds_of_bank(settings):
    make = lambda b, engine: Cochleagram(b, compression="power", engine=engine)  # noqa: E731
    assert_matches_reference(make, uneven_bank(**settings), "recursive", torch.randn(2, 900), 1e-3, 1e-2)


@pytest.mark.parametrize("engine", ["recursive", "fft"])
@pytest.mark.parametrize("openmp", [True, False])
def test_cutting_the_work_up_changes_nothing(monkeypatch, threads, engine, openmp):
    layer, x = Cochleagram(uneven_bank(20), engine=engine), torch.randn(2, 20011)
    threads(1)
    want = results(layer, x, list(layer.parameters()))
    threads(3)
    monkeypatch.setattr(recursive, "_STRETCH", 1)
    monkeypatch.setattr(blockwise, "CPU_TILE", 1)
    if not openmp:
        monkeypatch.setattr(runtime, "_openmp", None)
    assert max(error(a, b) for a, b in zip(results(layer, x, list(layer.parameters())), want, strict=True)) < 2e-4


@pytest.mark.parametrize("count", [1, 2])
def test_the_thread_count_is_obeyed(threads, count):
    import threading

    threads(count)
    seen, together = set(), threading.Barrier(count, timeout=30)
    runtime.run(lambda _: (seen.add(threading.get_ident()), together.wait()), range(8))
    assert len(seen) == count
    with pytest.raises(ZeroDivisionError):
        runtime.run(lambda n: 1 / n, [1, 0, 2])


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        self.size = max(self.size, out.numel() if torch.is_tensor(out) else 0)
        return out


def test_the_plain_path_never_holds_all_samples():
    x, table = torch.randn(2, 2**20, dtype=torch.float64), packed(uneven_bank())
    framing = Framing(300, 80, 200, 80, 2**20 // 80, [])
    with Largest() as largest:
        out, _ = blockwise.energy(x, table, framing, Slopes(True, True))
        blockwise.input_gradient(out, x, table, framing, Slopes())
    assert 0 < largest.size < 5 * x.numel() / 4


@pytest.mark.parametrize("compression", ["pcen", "log", "power", None])
def test_a_padded_item_gives_the_frames_it_would_alone(compression):
    layer, x, lengths = Cochleagram(uneven_bank(), compression=compression), torch.randn(3, 900), [900, 333, 0]
    x[1, 333:] = torch.nan
    out = layer(x, lengths=torch.tensor(lengths))
    for row, audio, length in zip(out, x, lengths, strict=True):
        alone = layer(audio[:length])
        assert error(row[:, : alone.size(1)], alone) < 1e-6
    assert torch.equal(out[2], layer(torch.zeros(900)))
    with pytest.raises(ValueError, match="900 samples, got 901"):
        layer(x, lengths=torch.tensor([901, 1, 1]))
    with pytest.raises(TypeError, match="count samples"):
        layer(x, lengths=torch.ones(3))


def test_pcen_is_its_formula_and_has_no_transient():
    layer, energy = PCEN(2, smoothing=0.2).double(), torch.rand(2, 30, dtype=torch.float64)
    s, alpha, delta, root = (value[:, None] for value in (layer.smoothing, layer.alpha, layer.delta, layer.root))
    weights = ((1 - s[:, :, None]) ** (torch.arange(30)[:, None] - torch.arange(30))).tril()
    mean = (weights @ energy[:, :, None])[..., 0] / weights.sum(2)
    assert error(layer(energy), (energy / (1e-10 + mean) ** alpha + delta) ** root - delta**root) < 1e-10
    steady = PCEN(1)(torch.full((1, 200), 1e-5))
    assert steady.max() - steady.min() < 1e-6


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "filterbank":
            self.calls[function.__name__.partition(".")[0]] = args
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_grad_mode_chooses_the_path_and_eval_does_not(mode):
    bank, x, saved = uneven_bank(), torch.randn(5, 400), []
    events = Events(torch.arange(5), torch.arange(5), x[:, 0])
    cochleagram = Cochleagram(bank)
    for layer, args in (
        (Analysis(bank), [x]),
        (Synthesis(bank), [x]),
        (Synthesis(bank), [events, 300]),
        (cochleagram, [x]),
    ):
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            with mode():
                lean = layer.train()(*args)
            assert not saved
            out = layer.eval()(*args)
        assert saved
        assert error(lean, out) < 1e-6
        assert all(grad.abs().sum() > 0 for grad in torch.autograd.grad(out.square().sum(), layer.parameters()))
    with torch.no_grad(), Calls() as lean:
        cochleagram.train()(x)
    assert {"energy", "pcen"} <= set(lean.calls)
    assert not {"energy_train", "pcen_train"} & set(lean.calls)


def test_backward_skips_what_nobody_asked_for():
    bank, x = uneven_bank(trainable=["gain"]), torch.randn(400)
    with Calls() as log:
        (Cochleagram(bank)(x).sum() + Analysis(bank)(x).sum()).backward()
    assert log.calls["energy_train"][4] == [False] * 3
    assert log.calls["convolve_backward"][4:6] == (False, True)
    assert "energy_input_backward" not in log.calls


@pytest.mark.parametrize("engine", ["auto", "fft", "grouped"])
@pytest.mark.parametrize("kind", [Analysis, Synthesis, Cochleagram])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_and_mixed_precision(kind, engine, half):
    layer, x = kind(uneven_bank(), engine=engine), (0.01 * torch.randn(2, 5, 600)).to(half)
    want = results(layer, x.float(), list(layer.parameters()))
    got = results(torch.autocast("cpu", half)(layer), x, list(layer.parameters()))
    assert got[0].dtype == torch.float32
    assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 5e-3
    out = layer.to(half)(x)
    assert out.dtype == half
    assert error(out, layer.float()(x.float())) < 5e-3


@pytest.mark.parametrize("compression", ["pcen", "log", "power", None])
@pytest.mark.parametrize("engine", ["auto", "fft"])
@pytest.mark.parametrize("x", [torch.ones(1), torch.zeros(500), torch.eye(1, 20000)[0], torch.full((300,), 32767.0)])
def test_the_shortest_inputs_and_silence(compression, engine, x):
    layer = Cochleagram(uneven_bank(gain=[1.0, 0.0, 1.0, 1.0, 1.0]), compression=compression, engine=engine)
    found = results(layer, x, list(layer.parameters()))
    assert found[0].shape == (5, -(-len(x) // 80))
    assert all(part.isfinite().all() for part in found)


def test_dataloader_workers(threads):
    threads(2)
    layer, x = Cochleagram(uneven_bank()).requires_grad_(False), torch.randn(4, 900)
    want = layer(x)
    loader = torch.utils.data.DataLoader(
        x, num_workers=2, collate_fn=lambda rows: layer(rows[0]), timeout=120, multiprocessing_context="fork"
    )
    assert error(torch.stack(list(loader)), want) < 1e-6


@pytest.mark.slow
def test_narrow_vectors_and_no_writable_cache(tmp_path):
    """A CPU without AVX-512, and a file standing where each cache folder would go."""
    shutil.copytree(ROOT / "filterbank", tmp_path / "filterbank", ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (*(f.with_name("__pycache__") for f in tmp_path.rglob("__init__.py")), tmp_path / "home"):
        blocked.touch()
    code = """if True:
        import torch, filterbank as fb
        from filterbank.backends.cpu import simd
        bank, x = fb.Gammatone(8000, 11, order=3.3, trainable=False), torch.randn(2, 900)
        for kind in (fb.Analysis, lambda b, engine: fb.Cochleagram(b, compression=None, engine=engine)):
            torch.testing.assert_close(kind(bank, engine="auto")(x), kind(bank, engine="grouped")(x), atol=1e-5, rtol=5e-3)
        print(simd.LANES, fb.__file__)
    """
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home")
    )
    assert python("-c", code, cwd=tmp_path, env=env | {"NUMBA_CPU_NAME": "generic"}).startswith(f"8 {tmp_path}")
    assert not list(tmp_path.rglob("*.nbi"))
