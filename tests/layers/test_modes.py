"""Gradients survive freezing, detaching, scripting, tracing, compiling and export."""

import copy
import re
import sys

import processes
import pytest
import torch
from helpers import error, needs_torchscript, packed, results, uneven_bank, uneven_chirps
from torch import nn
from torch.utils.checkpoint import checkpoint

from filterbank import (
    PCEN,
    Analysis,
    Cepstrum,
    Cochleagram,
    CochleagramLoss,
    Equalizer,
    Events,
    GammatoneSpectrogram,
    HairCell,
    InverseAnalysis,
    Synthesis,
    detached,
)
from filterbank.bank import length
from filterbank.export import export_layer
from filterbank.ops import convolve, energy, haircell, open_length, pcen, scatter, taps

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

KINDS = {"Analysis": Analysis, "Synthesis": Synthesis, "Cochleagram": Cochleagram}
SCRIPT, TRACE = (pytest.param(mode, marks=needs_torchscript) for mode in ("script", "trace"))
MODES = ["eager", SCRIPT, TRACE, *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("compile", "export"))]
STATES = ["live", "frozen", "detached"]
SIZES = [(2, 1000), (3, 1501), (1, 640), (4, 97), (2, 1000)]


def signal_for(name, batch, length):
    return torch.randn(batch, *[5] * (name == "Synthesis"), length)


def converted(layer, mode, example, dynamic=True):
    if mode == "script":
        return torch.jit.script(layer)
    if mode == "trace":
        return torch.jit.trace(layer, example, check_trace=False)
    if mode == "compile":
        torch.compiler.reset()
        return torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    if mode == "export":
        free = torch.export.Dim.DYNAMIC
        return torch.export.export(layer, (example,), dynamic_shapes=({0: free, example.dim() - 1: free},)).module()
    return layer


def gradients(call, x, parameters):
    x = x.clone().requires_grad_()
    for parameter in parameters:
        parameter.grad = None
    out = call(x)
    (out * torch.linspace(-1, 2, out.size(-1))).square().sum().backward()
    return [out, x.grad], [parameter.grad for parameter in parameters]


def assert_like_eager(call, layer, name, state):
    """Five calls at changing sizes, with the live weights moved between them."""
    parameters = list(layer.parameters())
    for size in SIZES:
        x = signal_for(name, *size)
        (want, want_grads), (got, got_grads) = gradients(layer, x, parameters), gradients(call, x, parameters)
        assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 2e-3
        if state == "live":
            assert max(error(a, b) for a, b in zip(got_grads, want_grads, strict=True)) < 1e-2
        else:
            assert got_grads == [None] * len(parameters)
        assert all(parameter.requires_grad == (state != "frozen") for parameter in parameters)
        with torch.no_grad():
            for parameter in parameters:
                parameter += 0.03


def prepared(name, state):
    layer = KINDS[name](uneven_bank()).requires_grad_(state != "frozen")
    return layer, detached(layer) if state == "detached" else layer


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", KINDS)
def test_layer_by_mode_by_state(name, mode):
    """Each mode meets each layer and each state, and each layer meets each state."""
    state = STATES[(list(KINDS).index(name) + ["eager", "compile", "export", "script", "trace"].index(mode)) % 3]
    layer, used = prepared(name, state)
    assert_like_eager(converted(used, mode, signal_for(name, *SIZES[0])), layer, name, state)


class Hearing(nn.Module):
    """The other layers, on a gammachirp, in one graph."""

    def __init__(self, view):
        super().__init__()
        bank = uneven_chirps(3, f_min=900)
        self.front, self.back = view(Cochleagram(bank, hop_length=40)), view(Equalizer(bank, hop_length=40, delay=30))
        self.bands, self.cell, self.cepstrum = view(Analysis(bank)), HairCell(8000, order=2, stride=3), Cepstrum(3, 2)
        self.mel = view(GammatoneSpectrogram(8000, 80, n_mels=3, f_min=500, trainable=["order", "center_freq"]))

    def forward(self, x):
        x = self.back(x, self.front(x))
        return torch.cat([self.cepstrum(self.cell(self.bands(x))).flatten(1), self.mel(x).flatten(1) / 1000], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "state"),
    [
        pytest.param("script", "live", marks=needs_torchscript),
        pytest.param("trace", "detached", marks=needs_torchscript),
        ("compile", "live"),
        ("export", "detached"),
    ],
)
def test_the_hearing_layers_by_mode_by_state(mode, state):
    model = Hearing(detached if state == "detached" else lambda layer: layer)
    call, parameters = converted(model, mode, torch.randn(2, 1001)), [p for p in model.parameters() if p.requires_grad]
    for size in SIZES[1::2]:
        x = torch.randn(size)
        (want, want_grads), (got, got_grads) = gradients(model, x, parameters), gradients(call, x, parameters)
        assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 2e-3
        if state == "live":
            assert max(error(a, b) for a, b in zip(got_grads, want_grads, strict=True)) < 1e-2
        else:
            assert got_grads == want_grads == [None] * len(parameters)


def squash(x):
    return x * 1.0


@needs_torchscript
@pytest.mark.parametrize(
    ("name", "where", "mode", "state"),
    [
        ("Cochleagram", "global", "script", "frozen"),
        ("Cochleagram", "global", "trace", "live"),
        ("Cochleagram", "global", "script", "detached"),
        ("Synthesis", "init", "trace", "frozen"),
        ("Synthesis", "init", "script", "live"),
        ("Synthesis", "init", "trace", "detached"),
        ("Analysis", "forward", "script", "frozen"),
        ("Analysis", "forward", "trace", "live"),
        ("Analysis", "forward", "trace", "detached"),
    ],
)
@pytest.mark.slow
def test_wherever_the_scripting_happens(name, where, mode, state):
    squash_globally = torch.jit.script(squash)
    layer, used = prepared(name, state)
    example = signal_for(name, *SIZES[0])
    outside = converted(used, mode, example) if where == "global" else None

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = converted(used, mode, example) if where == "init" else outside

        def forward(self, x):
            return squash_globally((converted(used, mode, x) if where == "forward" else self.front)(x))

    assert_like_eager(Model(), layer, name, state)


@needs_torchscript
def test_scripted_extras_save_and_load(tmp_path):
    bank, x = uneven_bank(), torch.randn(2, 5, 300)
    events, lengths = Events(torch.tensor([3, -4]), torch.tensor([0, 4]), torch.ones(2)), torch.randint(300, (2, 5))
    for layer, use in (
        (Synthesis(bank), lambda m: m(events, 200)),
        (Synthesis(bank), lambda m: m.bands(x)),
        (Analysis(bank, analytic=True, mode="full"), lambda m: m(x)),
        (Cochleagram(bank, compression="log", hop_length=50, win_length=20), lambda m: m(x, lengths)),
    ):
        torch.jit.script(layer).save(tmp_path / "layer.pt")
        assert error(use(torch.jit.load(tmp_path / "layer.pt")), use(layer)) < 1e-3


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        bank = uneven_bank(16)
        self.layers = nn.ModuleList(
            [
                Analysis(bank, mode="full"),
                InverseAnalysis(bank),
                Synthesis(bank),
                Cochleagram(bank),
                CochleagramLoss(bank),
            ]
        )

    def forward(self, x):
        analysis, inverse, synthesis, cochleagram, loss = self.layers
        time = torch.arange(x.size(1)).expand_as(x)
        y = inverse(analysis(x).tanh()) + synthesis(Events(time, time % 16, x), length=x.size(1))
        return cochleagram(y, torch.full((len(x),), x.size(1) - 9)) + loss(y, x)


@pytest.mark.slow
def test_compiled_layers_keep_their_engines_at_every_length_as_a_process_s_first_call():
    processes.afresh(compile_everything)


def compile_everything():
    torch.manual_seed(0)
    assert "filterbank.ops.pcen.cpu" not in sys.modules  # The back ends are imported while the compiler traces.
    model, graphs, counts = Everything(), [], set()

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for shape in ((2, 900), (3, 1501), (4, 640)):
        x = torch.randn(shape)
        pairs = zip(*(results(call, x, list(model.parameters())) for call in (compiled, model)), strict=True)
        assert max(error(a, b) for a, b in pairs) < 1e-4
        counts.add(len(graphs))
    assert len(counts) == 1  # Nothing was compiled after the first call.
    assert {"convolve", "filtered", "energy_train", "pcen_train", "taps"} <= set(
        re.findall(r"ops\.filterbank\.(\w+)", graphs[0])
    )


@pytest.mark.slow
def test_the_default_compiler():
    torch.compiler.reset()
    layer = Cochleagram(uneven_bank())
    assert_like_eager(torch.compile(layer, fullgraph=True, dynamic=True), layer, "Cochleagram", "live")


@pytest.mark.slow
def test_opcheck():
    table = packed(uneven_bank()).requires_grad_()
    x, h, bands = (torch.rand(shape, requires_grad=True) for shape in ((2, 1, 90), (5, 20), (2, 5, 90)))
    time, channel, amplitude = torch.randint(90, (2, 7)), torch.randint(5, (2, 7)), torch.rand(2, 7, requires_grad=True)
    values, audio, where = (
        PCEN(5).values(torch.float32).detach().requires_grad_(),
        torch.rand(2, 90, requires_grad=True),
        [300, 10, 25, 10, 9],
    )
    size, bank = torch.tensor(300), uneven_bank()
    recorded = [
        (taps.op.log_norm, (table, 0, size, "analytic", "reference")),
        (open_length.filtered, (audio, table, size, [], "down", "auto", [90, 4, 0, 0])),
        (open_length.filtered, (bands, table, size, [], "up", "auto", [99, 1, 1, 0])),
        (open_length.filtered, (amplitude, table, size, [time, channel], "events", "auto", [90, 1, 0, 0])),
        (convolve.op.convolve, (x, h, 0, 90, False, "cpu")),
        (convolve.op.convolve, (bands, h, 19, 71, True, "cpu_short")),
        (scatter.op.scatter, (time, channel, amplitude, h, 90, "cpu")),
        (taps.op.log_norm, (table, 300, None, "peak", "cpu")),
        (taps.op.taps, (table, 300, True, torch.float32, "cpu")),
        (energy.op.energy_train, (audio, table, where, None, [True] * 3, "cpu")),
        (pcen.op.pcen_train, (bands, values, 1e-10, "cpu")),
        (haircell.op.gated, (audio, audio.detach() - 0.5, [0.5, 0.5, 0, -0.2, 0], 1, 2, "cpu")),
    ]
    unrecorded = [
        (length.watched, (table[1], table[2], bank.length.token)),
        (convolve.op.convolve_backward, (bands, x, h, 0, True, True, "cpu")),
        (scatter.op.scatter_backward, (audio, [time, channel, amplitude.detach()], h, True, False, "cpu")),
        (taps.op.taps_backward, (torch.rand(1, 5, 300), table, "cpu")),
        (energy.op.energy, (audio, table, where, size, "cpu")),
        (energy.op.input_backward, (bands[..., :9], audio, table, where, None, [False] * 3, "fft")),
        (pcen.op.pcen, (bands, values, 1e-10, "cpu")),
        (pcen.op.pcen_backward, (bands, bands, values, 1e-10, False, True, "cpu")),
    ]
    for op, args in recorded + [
        (op, tuple(a.detach() if torch.is_tensor(a) else a for a in args)) for op, args in unrecorded
    ]:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["eager", TRACE, "compile"])
@pytest.mark.parametrize("own", [True, False])
@pytest.mark.slow
def test_a_siamese_pair(mode, own):
    torch.compiler.reset()
    live = Cochleagram(uneven_bank(), engine="fft")
    if not own:
        tied = nn.Linear(5, 5)
        live = nn.Sequential(live, tied, nn.Tanh(), tied)

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.live, self.still = live, detached(live)

        def forward(self, x):
            return self.live(x[0]) * self.still(x[1])

    x, parameters = torch.randn(2, 400), list(live.parameters())
    pair = converted(Pair(), mode, x, dynamic=False)
    for _ in range(3):
        twin = copy.deepcopy(live)
        want = results(lambda x, twin=twin: live(x[0]) * twin(x[1]), x, parameters)
        got = results(pair, x, parameters)
        assert max(error(a, b) for a, b in zip(got, want, strict=True)) < 1e-3
        assert (got[1].abs().sum(1) > 0).all()
        with torch.no_grad():
            for parameter in parameters:
                parameter += 0.05


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(9, 3),
        pytest.param(lambda: torch.jit.script(nn.Linear(9, 3)), marks=needs_torchscript),
        lambda: Analysis(uneven_bank(), engine="masked"),
    ],
)
def test_a_view_follows_moves_and_leaves_the_module_trainable(make):
    live = make()
    view, x = detached(live), torch.randn(4, 9, dtype=torch.float64, requires_grad=True)
    live.double()
    view(x)[0].sum().backward()
    assert x.grad.any()
    assert all(parameter.grad is None for parameter in live.parameters())
    assert torch.equal(view(x)[0], live(x)[0])
    with pytest.raises((RuntimeError, TypeError, AttributeError)):
        view("not audio")
    live(x)[0].sum().backward()
    assert all(parameter.grad is not None for parameter in live.parameters())


def test_the_loss_trains_the_audio_and_not_the_bank():
    bank, (estimate, target) = uneven_bank(), torch.randn(2, 3, 500)
    loss = CochleagramLoss(bank)(estimate.requires_grad_(), target)
    layer = Cochleagram(bank, compression="power")
    assert error(loss, (layer(estimate) - layer(target)).abs().mean()) < 1e-6
    loss.backward()
    assert estimate.grad.any()
    assert all(parameter.grad is None and parameter.requires_grad for parameter in bank.parameters())


@pytest.mark.parametrize("name", KINDS)
def test_penalties_func_transforms_and_checkpointing(name):
    layer, exact, x = (
        KINDS[name](uneven_bank()),
        KINDS[name](uneven_bank(), engine="grouped").double(),
        signal_for(name, 3, 300),
    )

    def penalty(layer):
        return lambda x: torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)[0]

    pairs = zip(
        results(penalty(layer), x, list(layer.parameters())),
        results(penalty(exact), x.double(), list(exact.parameters())),
        strict=True,
    )
    assert max(error(a, b) for a, b in pairs) < 1e-2

    score = lambda leaves, x: torch.func.functional_call(layer, leaves, (x,)).square().sum()  # noqa: E731
    each = torch.func.vmap(torch.func.grad(score), (None, 0))(dict(layer.named_parameters()), x)
    for got, want in zip(
        each.values(), torch.autograd.grad(layer(x[1]).square().sum(), layer.parameters()), strict=True
    ):
        assert error(got[1], want) < 1e-2
    with torch.autograd.forward_ad.dual_level():
        tangent = torch.autograd.forward_ad.unpack_dual(
            layer(torch.autograd.forward_ad.make_dual(x, x.flip(0)))
        ).tangent
    assert error(tangent, torch.func.jvp(exact, (x.double(),), (x.flip(0).double(),))[1]) < 1e-3

    want = gradients(layer, x, list(layer.parameters()))
    for reentrant in (False, True):
        got = gradients(lambda x, r=reentrant: checkpoint(layer, x, use_reentrant=r), x, list(layer.parameters()))
        # The reentrant kind first runs the kernel for inference, which Numba may compile to round otherwise.
        assert all(error(a, b) <= 1e-6 * reentrant for a, b in zip(got[0] + got[1], want[0] + want[1], strict=True))

    def from_a_fixed_gradient(call):
        layer.zero_grad()
        out = call(audio := x.clone().requires_grad_())
        out.backward(torch.linspace(-1, 2, out.size(-1)).expand_as(out))
        return [out, audio.grad, *(parameter.grad for parameter in layer.parameters())]

    # Its output is exactly that of inference, and its backward pass exactly the plain one.
    got, want = map(from_a_fixed_gradient, (lambda x: checkpoint(layer, x, use_reentrant=True), layer))
    with torch.no_grad():
        assert all(map(torch.equal, got, [layer(x), *want[1:]]))


@pytest.mark.parametrize("kind", [Analysis, Synthesis])
@pytest.mark.slow
def test_the_other_layers_export_and_a_wrong_file_is_not_written(tmp_path, monkeypatch, kind):
    assert export_layer(kind(uneven_bank()), tmp_path / "good.onnx") < 1e-5
    with pytest.raises(FileExistsError):
        export_layer(kind(uneven_bank()), tmp_path / "good.onnx")
    monkeypatch.setattr("filterbank.export.formats.write_pt2", lambda *_: lambda x: [1.01 * kind(uneven_bank())(x)])
    with pytest.raises(ValueError, match="was not written"):
        export_layer(kind(uneven_bank()), tmp_path / "bad.pt2")
    assert [path.name for path in tmp_path.iterdir()] == ["good.onnx"]
