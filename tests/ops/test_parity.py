"""Every engine against the float64 reference, in values and all gradients: on CUDA if there is one, else on the CPU.

Without a GPU the Triton kernels run in Triton's interpreter. This file needs only torch, Numba, NumPy and pytest.
"""

import copy
import ctypes
import platform

import pytest
import torch
from helpers import assert_matches_reference, error, needs_triton, results, uneven_bank, uneven_chirps

from filterbank import (
    PCEN,
    Analysis,
    Cepstrum,
    Cochleagram,
    Equalizer,
    Events,
    Gammatone,
    HairCell,
    Synthesis,
    matching_pursuit,
)

M_PERTURB = -6
CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
TRITON = pytest.param("triton", marks=[needs_triton, pytest.mark.slow])
on_gpu = pytest.mark.skipif(not CUDA, reason="needs a GPU: run `make gpu-check` on one")


class Bands(Synthesis):
    def forward(self, x):
        return self.bands(x)


LAYERS = {
    "causal": (lambda bank, engine: Analysis(bank, engine=engine), ()),
    "analytic full": (lambda bank, engine: Analysis(bank, mode="full", analytic=True, engine=engine), ()),
    "summed": (lambda bank, engine: Synthesis(bank, engine=engine), (5,)),
    "bands": (lambda bank, engine: Bands(bank, engine=engine), (5,)),
}


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    """No TF32 in cuDNN, and NaN in each new buffer, so that anything left unwritten shows."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        made = empty(*args, **kwargs)
        return made.fill_(torch.nan) if made.is_floating_point() else made

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
    # The arrays that Numba kernels make for themselves come from malloc, which glibc can fill with ones: NaN again.
    perturb = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else lambda *_: None
    perturb(M_PERTURB, 256)
    yield
    perturb(M_PERTURB, 0)


def frames(**settings):
    return lambda bank, engine: Cochleagram(bank, engine=engine, **{"compression": None} | settings)


@pytest.mark.parametrize("engine", ["masked", "grouped", "fft", "auto", TRITON])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("length", "taps"), [(301, 131), (37, 66)])
def test_convolution(engine, layer, length, taps):
    make, middle = LAYERS[layer]
    x = torch.randn(3, *middle, length, device=DEVICE)
    assert_matches_reference(make, uneven_bank(kernel_size=taps), engine, x, reference="masked")


@pytest.mark.parametrize("engine", ["fft", TRITON])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("norm", ["peak", "energy", "none"] if CUDA else ["energy"])
def test_convolution_over_many_tiles(engine, layer, norm):
    make, middle = LAYERS[layer]
    x = torch.randn(3 if CUDA else 1, *middle, 17011 if CUDA else 8300, device=DEVICE)
    # Without a norm, filters of unlike order differ a millionfold in level, and only the loudest would be compared.
    alike = {"order": 2.3, "bandwidth": 30} if norm == "none" else {}
    assert_matches_reference(make, uneven_bank(norm=norm, f_min=60 if CUDA else 900, **alike), engine, x)


@pytest.mark.parametrize("engine", ["fft", TRITON])
def test_a_filter_of_zero_gain_can_come_back(engine):
    bank = uneven_bank(gain=[0.0, 1.0, 0.0, 2.0, 1.0], kernel_size=200)
    assert_matches_reference(LAYERS["causal"][0], bank, engine, torch.randn(2, 300, device=DEVICE))


@pytest.mark.parametrize("count", [7, 900])
@pytest.mark.parametrize("engine", ["auto", "masked"])
def test_events(engine, count):
    time, channel = torch.randint(-150, 520, (3, count)), torch.randint(5, (3, count))

    class Struck(Synthesis):
        def forward(self, x):
            return super().forward(Events(time.to(x.device), channel.to(x.device), x), length=501)

    x = torch.randn(3, count, device=DEVICE)
    make = lambda bank, engine: Struck(bank, engine=engine)  # noqa: E731
    assert_matches_reference(make, uneven_bank(kernel_size=131), engine, x, reference="masked")


@pytest.mark.parametrize("engine", ["masked", "fft", "recursive", "auto"])
@pytest.mark.parametrize(("hop", "win"), [(80, 200), (37, 37), (50, 21), (1, 9), (13, 1)])
def test_cochleagram(engine, hop, win):
    exact = engine in ("masked", "fft")
    x = torch.randn(3, 701, device=DEVICE)
    make = frames(hop_length=hop, win_length=win)
    assert_matches_reference(make, uneven_bank(), engine, x, 1e-5 if exact else 1e-3, 2e-5 if exact else 1e-2)


@needs_triton
@pytest.mark.parametrize(
    ("hop", "win", "settings"),
    [
        (37, 90, {"order": [2.5, 3.3, 5.5], "f_min": 900}),
        (50, 21, {"order": [9.5, 1.2, 4.0], "f_min": 1500, "trainable": ["bandwidth", "gain"]}),  # the long cascade
        (7, 20, {"order": [4.0, 14.0, 2.0], "kernel_size": 70, "trainable": True}),  # two filters that none fits
    ],
)
@pytest.mark.slow
def test_fused_cochleagram(hop, win, settings):
    x = torch.randn((3, 9001) if CUDA else (1, 131), device=DEVICE)
    assert_matches_reference(
        frames(hop_length=hop, win_length=win), uneven_bank(3, **settings), "triton", x, 1e-3, 1e-2
    )


@needs_triton
@pytest.mark.slow
def test_fused_cochleagram_across_stretches_and_groups(monkeypatch):
    from filterbank.ops.energy import triton as kernels

    monkeypatch.setattr(kernels, "MIN_STRETCH", 128 if CUDA else 64)
    bank = uneven_bank(33, f_min=60 if CUDA else 2500, trainable=["order"])
    x = torch.randn((2, 5003) if CUDA else (1, 140), device=DEVICE)
    assert_matches_reference(frames(hop_length=45, win_length=50), bank, "triton", x, 1e-3, 1e-2)


@pytest.mark.parametrize("engine", ["auto", TRITON])
@pytest.mark.parametrize("count", [1, 37, 530])
def test_pcen(engine, count):
    def make(bank, engine):
        layer = PCEN(2).to(bank.raw_gain)
        layer.engine = "reference" if engine == "grouped" else engine
        for index, leaf in enumerate(layer.parameters()):
            leaf.data += torch.tensor([-0.5, 0.3]).to(leaf) * (index + 1)
        return layer

    energy = torch.exp(3 * torch.randn(1 if count > 100 else 3, 2, count) - 10).to(DEVICE)
    if count == 1:  # One frame is its own mean, so the smoothing has no gradient to compare.
        layer = make(Gammatone(8000, 2).to(DEVICE), engine)
        assert error(layer(energy), copy.deepcopy(layer).double()(energy.double())) < 1e-5
    else:
        assert_matches_reference(make, Gammatone(8000, 2), engine, energy, 1e-5, 1e-4)


@pytest.mark.parametrize("engine", ["fft", "auto", TRITON])
def test_a_gammachirp(engine):
    bank, x = uneven_chirps(3, f_min=900), torch.randn(2, 301, device=DEVICE)
    assert_matches_reference(LAYERS["analytic full"][0], bank, engine, x)
    assert_matches_reference(frames(), bank, engine, x, 1e-3, 1e-2)


@pytest.mark.parametrize("engine", ["fft", "auto", TRITON])
def test_centred_and_aligned_frames(engine):
    make = frames(hop_length=30, win_length=41, center=True, align=True)
    x = torch.randn((3, 9001) if CUDA else (1, 60), device=DEVICE)
    assert_matches_reference(make, uneven_bank(2, f_min=900), engine, x, 1e-3, 1e-2)


def test_the_hearing_stages():
    gains = torch.rand(3, 5, 22)

    class Stages(torch.nn.Module):
        def __init__(self, bank, engine):
            super().__init__()
            self.equalizer, self.cell = Equalizer(bank, hop_length=32, delay=45), HairCell(8000, order=3, stride=2)
            self.equalizer.engine = self.cell.engine = "reference" if engine == "grouped" else engine
            self.gains = torch.nn.Parameter(gains.to(bank.raw_gain))

        def forward(self, x):
            return Cepstrum(3, 2)(self.cell(self.equalizer(x, self.gains)))

    assert_matches_reference(Stages, uneven_bank(), "auto", torch.randn(3, 701, device=DEVICE), 1e-5, 1e-4)


@pytest.mark.parametrize("engine", ["auto", TRITON])
def test_streams(engine):
    bank = uneven_bank(2, f_min=1500).to(DEVICE)
    for layer, x in (
        (Cochleagram(bank, hop_length=20, win_length=30, engine=engine), torch.randn(1, 100, device=DEVICE)),
        (Analysis(bank, engine=engine), torch.randn(1, 100, device=DEVICE)),
        (Synthesis(bank, engine=engine), torch.randn(1, 2, 100, device=DEVICE)),
    ):
        with torch.no_grad():
            first, state = layer.step(x[..., :47])
            assert error(torch.cat([first, layer.step(x[..., 47:], state)[0]], -1), layer(x)) < 1e-5


@on_gpu
@pytest.mark.parametrize(
    ("rate", "order"), [(16000, 4.0), (8000, 1.2), (48000, 1.2), (48000, 2.6), (48000, 8.0), (16000, 13.0)]
)
def test_frames_over_80_db_on_the_gpu(rate, order):
    """Bursts of steeply falling spectrum between silences leave most frames far under the loudest."""
    noise = torch.fft.irfft(torch.fft.rfft(torch.randn(2, rate)) / (1 + (torch.arange(rate // 2 + 1) / 150) ** 2))
    x = noise * torch.sin(torch.linspace(0, 15, rate)).clamp(min=0) ** 3
    bank = Gammatone(rate, 40, order=order)
    want = Cochleagram(copy.deepcopy(bank).double(), compression=None)(x.double().to("cpu"))
    got = Cochleagram(bank.cuda(), compression=None, engine="triton")(x.cuda()).cpu()
    assert (10 * (got / want).log10())[want > 1e-8 * want.max()].abs().max() < 0.05


def gpu_layers(engine):
    bank = uneven_bank().cuda()
    time, channel = torch.randint(900, (3, 40), device="cuda"), torch.randint(5, (3, 40), device="cuda")
    lengths = torch.tensor([900, 400, 77], device="cuda")
    synthesis, cochleagram = Synthesis(bank, engine=engine), Cochleagram(bank, engine=engine)
    return bank, [
        (Analysis(bank, engine=engine), (3, 900)),
        (synthesis, (3, 5, 900)),
        (lambda a: synthesis(Events(time, channel, a), length=900), (3, 40)),
        (lambda x: cochleagram(x, lengths), (3, 900)),
    ]


def both_passes(call, x, bank):
    out = call(x)
    return [out, *torch.autograd.grad(out.square().sum(), [x, *bank.parameters()])]


@on_gpu
@pytest.mark.parametrize("engine", ["grouped", "fft", "auto", TRITON])
def test_no_host_synchronisation_and_cuda_graphs(engine):
    bank, layers = gpu_layers(engine)
    for call, shape in layers:
        x, stream = torch.randn(shape, device="cuda", requires_grad=True), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            both_passes(call, x, bank)
            torch.cuda.set_sync_debug_mode("error")
            try:
                both_passes(call, x, bank)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            captured = [value.detach() for value in both_passes(call, x, bank)]
        with torch.no_grad():
            x.normal_()
            bank.raw_order += 0.05
        graph.replay()
        for got, want in zip(captured, both_passes(call, x, bank), strict=True):
            assert error(got, want) < 1e-4
        del want


@on_gpu
@pytest.mark.parametrize("engine", ["grouped", "fft", TRITON])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_on_the_gpu(engine, dtype):
    bank, layers = gpu_layers(engine)
    for call, shape in layers:
        x = torch.randn(shape, device="cuda")
        want = results(call, x, list(bank.parameters()))
        got = results(torch.autocast("cuda", dtype)(call), x, list(bank.parameters()))
        assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 1e-4


@on_gpu
def test_compiled_on_the_gpu():
    layer = Cochleagram(uneven_bank().cuda())
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for shape in ((3, 900), (2, 1501)):
        x = torch.randn(shape, device="cuda")
        pairs = zip(*(results(call, x, list(layer.parameters())) for call in (compiled, layer)), strict=True)
        assert max(error(a, b) for a, b in pairs) < 1e-3


@on_gpu
def test_pursuit_takes_gpu_tensors():
    bank, audio = uneven_bank(), torch.randn(2, 800)
    want = Synthesis(bank)(matching_pursuit(bank, audio, 50), length=800)
    assert error(Synthesis(bank.cuda())(matching_pursuit(bank, audio.cuda(), 50), length=800), want) < 1e-4


@on_gpu
@needs_triton
def test_offsets_past_two_to_the_31_on_the_gpu():
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    bank = uneven_bank(64, 16000).cuda()
    for layer, shape in ((Analysis(bank, engine="triton"), (34, 2**20)), (frames()(bank, "triton"), (2100, 2**20))):
        x = torch.randn(shape, device="cuda", requires_grad=True)
        found = []
        for source in (x, x[-1:].detach().requires_grad_()):
            out = layer(source)[-1]
            grads = torch.autograd.grad(out.square().sum(), [source, bank.raw_order])
            found.append([out.detach().clone(), grads[0][-1].clone(), grads[1]])
            del out, grads
        assert max(error(a, b) for a, b in zip(*found, strict=True)) < 1e-4
        del x, source, found
        torch.cuda.empty_cache()
