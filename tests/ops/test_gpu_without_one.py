"""What can be proved of the GPU code on a CPU. test_parity.py runs the Triton kernels in the interpreter."""

import os
import sys
import types

import numpy as np
import pytest
import torch
from helpers import ROOT, error, needs_triton, packed, python, results, uneven_bank, uneven_chirps
from torch._subclasses.fake_tensor import FakeTensorMode

from filterbank import PCEN, Analysis, Cochleagram, Events, InverseAnalysis, Synthesis
from filterbank.backends import choice
from filterbank.core.filters import pack
from filterbank.ops import bounded, convolve, energy, pcen, scatter, taps
from filterbank.ops.convolve import Span, fft
from filterbank.ops.energy import Framing, Slopes
from filterbank.ops.energy import fft as blockwise


@needs_triton
@pytest.mark.slow
def test_the_kernels_compile():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    built = [line.split()[1:] for line in python(ROOT / "tests/triton_compile.py", "90", env=env).splitlines()]
    kernels = "bounded measure apply correlate norms fill reduce hann design energy states input_gradient direct forward backward"
    assert {name for name, *_ in built} == set(kernels.split())
    assert all(int(shared) <= 99 * 1024 for *_, shared, _ in built)  # the least of any GPU from Ampere on
    assert {name for name, *_, tensor_cores in built if tensor_cores == "True"} == {"apply", "correlate", "direct"}
    assert {spills for name, _, spills, *_ in built if name in ("energy", "states", "input_gradient")} == {"0"}


@needs_triton
@pytest.mark.skipif(not choice.INTERPRETED, reason="test_parity.py does this with real tensors on a GPU")
@pytest.mark.slow
def test_offsets_past_two_to_the_31(tmp_path, monkeypatch):
    """Each kernel's last program, on tensors in sparse files, gives what it gives when its item stands alone."""
    from triton.runtime.interpreter import InterpreterBuilder

    from filterbank.ops.convolve import triton as convolution
    from filterbank.ops.energy import triton as frames

    def sparse(name, *shape):
        return torch.from_file(str(tmp_path / name), shared=True, size=torch.Size(shape).numel()).view(shape)

    def one_program(number, kernel, programs, *args, **options):
        with monkeypatch.context() as patch:
            choose_program, real = InterpreterBuilder.set_grid_idx, InterpreterBuilder.set_grid_dim
            patch.setattr(InterpreterBuilder, "set_grid_idx", lambda self, *_: choose_program(self, number, 0, 0))
            patch.setattr(InterpreterBuilder, "set_grid_dim", lambda self, *_: real(self, programs, 1, 1))
            kernel[(1,)](*args, **options)

    items, length = 2**25 + 3, 80
    x, out, last = sparse("x", items, length), sparse("out", items, length), items - 1
    x[last], h = torch.randn(length), torch.randn(1, 9)
    ends, alone = torch.tensor([9], dtype=torch.int32), x[last:].clone()
    one_program(last, convolution.apply, items, out, x, h, ends, items, 1, 1, 1, 9, length, length, 0, False, 64, 32)
    assert error(out[last], fft.convolve(alone[None], h, Span(0, length, False))[0, 0]) < 1e-5
    parts = sparse("parts", items, 1, 128)
    one_program(last, convolution.correlate, items, parts, out, x, ends, items, 1, 1, 1, items, length, length, 0, 64)
    assert parts[last, 0, 0].item() == pytest.approx(float(out[last] @ x[last]), rel=1e-4)

    def last_item(kernel, programs, **arguments):
        """Make the launch for one item that of the last of many, and run only that item's programs."""
        if "items" not in arguments:
            return real(kernel, programs, **arguments)
        names = [name for name in ("x", "out", "grad", "other", "kept") if name in arguments]
        many = {name: sparse(f"{kernel.__name__} {name}", items, arguments[name].numel()) for name in names}
        for name in names:
            many[name][last] = arguments[name].flatten()
        more = {"items": items, **many, **({"step": 0} if "step" in arguments else {})}
        if "tasks" in arguments:  # Its first program takes the first task and then the last.
            one_program(0, kernel, last, **arguments | more | {"tasks": items})
        for own in range(0 if "tasks" in arguments else programs):
            one_program(programs * last + own, kernel, programs * items, **arguments | more)
        arguments["out"].copy_(many["out"][last].view_as(arguments["out"]))

    real = frames.launch
    monkeypatch.setattr(frames, "launch", last_item)
    for size in (120, 9):  # No cascade fits the second.
        table = packed(uneven_bank(1, f_min=3000, kernel_size=size))
        call = alone, table, Framing(size, 16, 16, 16, 5, []), Slopes()
        assert error(found := frames.energy(*call)[0], blockwise.energy(*call)[0]) < 1e-3
        assert error(frames.input_gradient(found, *call), blockwise.input_gradient(found, *call)) < 1e-3


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this build of torch can't index fake CUDA tensors")
@pytest.mark.parametrize("engine", ["masked", "grouped", "fft", "auto"])
def test_the_torch_paths_on_fake_cuda_tensors(engine):
    """A tensor left on the CPU raises here, and so does reading a value, which would stall a real device."""
    bank = uneven_bank(24, trainable=False)
    layers = (
        Analysis(bank, engine=engine, analytic=True, mode="full"),
        InverseAnalysis(bank),
        Synthesis(bank, engine=engine),
        Cochleagram(bank, engine=engine),
    )
    with FakeTensorMode(), torch.no_grad():
        on_gpu = lambda *shape, dtype=torch.float32: torch.empty(shape, dtype=dtype, device="cuda")  # noqa: E731
        for part in torch.nn.ModuleList(layers).modules():
            for table in (part._parameters, part._buffers):
                table.update({name: on_gpu(*value.shape, dtype=value.dtype) for name, value in table.items()})
        analysis, inverse, synthesis, cochleagram = layers
        x, bands, h, index = on_gpu(3, 900), on_gpu(3, 24, 900), on_gpu(24, 300), on_gpu(3, 900, dtype=torch.long)
        table, framing = pack(bank.recipe().filters), Framing(300, 80, 200, 80, 12, [])
        outputs = [
            inverse(analysis(x)),
            synthesis(bands),
            synthesis(Events(index, index, x), length=900),
            scatter.reference.render(Events(index, index, x), h, 900),
            cochleagram(x, index[:, 0]),
            cochleagram.step(x)[0],
            energy.blocks.energy(x, bank.recipe(), framing),
            # The custom operations hide their bodies from fake tensors, so those are called directly.
            fft.convolve(bands, h, Span(0, 900, True)),
            *fft.gradients(bands, x[:, None], h, start=0, for_x=True, for_taps=True),
            *blockwise.energy(x, table, framing, Slopes(True, True)),
            blockwise.input_gradient(on_gpu(3, 24, 12), x, table, framing, Slopes()),
            pcen.reference.normalise(bands, on_gpu(4, 24), 1e-10, 900),
        ]
    assert {out.device.type for out in outputs} == {"cuda"}


@pytest.fixture
def unchecked(monkeypatch):
    """The CPU stands in for a GPU that "auto" has not met yet."""
    if not (choice.HAS_TRITON and choice.INTERPRETED):
        pytest.skip("needs Triton's interpreter")
    monkeypatch.setattr(choice, "_can_try", lambda device: True)
    monkeypatch.setattr(choice, "_verdicts", {})


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*failed their check")
def test_the_device_check_accepts_right_kernels_whatever_the_caller_s_mode(unchecked):
    with torch.inference_mode(), torch.autocast("cpu"):
        backends = [op.op.DISPATCH.load("triton").__name__ for op in (taps, convolve, energy, pcen)]
        backends.append(bounded.DISPATCH.load("triton").__name__)
        assert all(choice._trusted(torch.device("cpu"), backend) for backend in backends)
        assert choice._trusted(torch.device("cpu"), backends[2], 2, True, True, True, True)
    x, h = torch.empty(8, 1, 9), torch.empty(64, 1024)
    assert [convolve.op.DISPATCH.choose("auto", x, h, Span(0, n, False)) for n in (16000, 64000)] == ["triton", "cpu"]


@pytest.mark.parametrize("fault", ["wrong", "uncompilable"])
def test_the_device_check_rejects_a_bad_kernel_once_and_auto_falls_back(unchecked, monkeypatch, fault):
    from filterbank.ops.pcen import triton as kernels

    def launch(kernel, programs, **arguments):
        if fault == "uncompilable":
            raise RuntimeError("ptxas fatal")
        right(kernel, programs, **arguments | {"eps": 0.01})

    right, layer, x = kernels.launch, PCEN(2), torch.rand(2, 9)
    monkeypatch.setattr(kernels, "launch", launch)
    with pytest.warns(UserWarning, match="kernels for pcen failed their check on cpu") as said:
        got = [layer(x), layer(x)]
    assert len(said) == 1
    assert max(error(out, layer.double()(x.double())) for out in got) < 1e-5


@pytest.mark.slow
def test_the_device_check_waits_out_a_capture_and_runs_under_compile(unchecked, monkeypatch):
    layer, x = PCEN(2), torch.rand(2, 9)
    with monkeypatch.context() as patch:
        patch.setattr(choice, "capturing", lambda device: True)
        want = layer(x)
    assert not choice._verdicts
    torch.compiler.reset()
    assert error(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), want) < 1e-5
    assert list(choice._verdicts.values()) == [True]


def test_compiling_is_announced_once_and_only_on_a_terminal(monkeypatch, capsys):
    from filterbank.backends.cpu import runtime

    for terminal in (False, True):
        choice.announce_compiling.cache_clear()
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        for _ in range(2):
            runtime.numba.njit(types.FunctionType((lambda: 1).__code__, vars(runtime)))()
        assert capsys.readouterr().err.count("compiling CPU kernels") == terminal


@needs_triton
@pytest.mark.skipif(not choice.INTERPRETED, reason="test_parity.py does this on a GPU")
@pytest.mark.slow
def test_the_triton_engine_under_torch_compile():
    torch.compiler.reset()
    layer, x = (
        Cochleagram(uneven_bank(2, f_min=2000), hop_length=20, win_length=30, engine="triton"),
        torch.randn(1, 50),
    )
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    pairs = zip(*(results(call, x, list(layer.parameters())) for call in (compiled, layer)), strict=True)
    assert max(error(a, b) for a, b in pairs) < 1e-4


@pytest.mark.slow
def test_the_gpu_check_has_a_cpu_mode(capsys):
    from experiments.benchmarks import gpu_check
    from experiments.shared import measure

    try:
        measure.mel()
    except (ImportError, OSError, RuntimeError):
        pytest.skip("its peers come from torchaudio, which can't load here")
    status, text = gpu_check.main(["--cpu"]), capsys.readouterr().out
    assert status == 0, text
    assert text.count("###") == 1
    assert all(f"| {name}" in text for name in ("presets.kaldi", "AuditoryLoss", "haaqi", "fit Classify at bf16-mixed"))


@pytest.fixture
def launches(monkeypatch):
    """The names of the frames' kernels as they are launched. Each tensor that they get lies between zones of NaN."""
    if not (choice.HAS_TRITON and choice.INTERPRETED):
        pytest.skip("needs Triton's interpreter")
    from filterbank.ops.energy import triton as frames

    names, real = [], frames.launch

    def fenced(kernel, programs, **arguments):
        names.append(kernel.__name__)
        floats = {id(x): x for x in arguments.values() if torch.is_tensor(x) and x.is_floating_point()}
        zones = {key: torch.nn.functional.pad(x.flatten(), (4096, 4096), value=torch.nan) for key, x in floats.items()}
        inside = {key: zone[4096:-4096].view(floats[key].shape) for key, zone in zones.items()}
        real(kernel, programs, **{name: inside.get(id(x), x) for name, x in arguments.items()})
        for key, zone in zones.items():
            assert zone[:4096].isnan().all()
            assert zone[-4096:].isnan().all()
            floats[key].detach().copy_(inside[key])

    monkeypatch.setattr(frames, "launch", fenced)
    return names


def check_framing(seed):
    """One filter has a cascade, and the other is cut so short that it goes by direct convolution."""
    from filterbank.backends.triton import sample_filters
    from filterbank.ops.energy import triton as frames

    random = np.random.default_rng(seed)
    hop, length = int(random.integers(12, 50)), int(random.integers(30, 90)) + 230 * (seed % 10 == 3)
    win, lags = int(random.integers(8, 2 * hop)), random.integers(0, 2 * hop, 3).tolist() if seed % 3 else []
    end = int(random.integers(-40, 60)) if seed % 2 else hop
    framing, slopes = Framing(64, hop, win, end, (length + 2 * hop - end) // hop + 2, lags), Slopes(audio=True)
    table = torch.cat([sample_filters(4.0, 0.05), sample_filters(2.5, 0.6)[:, :1]], 1)
    x, grad = (torch.from_numpy(random.normal(size=shape)).float() for shape in ((1, length), (1, 3, framing.count)))
    found = frames.energy(x, table, framing, slopes)[0], frames.input_gradient(grad, x, table, framing, slopes)
    exact = x.double(), table, framing, slopes
    assert error(found[0], blockwise.energy(*exact)[0]) < 5e-3, framing
    assert error(found[1], blockwise.input_gradient(grad.double(), *exact)) < 5e-3, framing


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("FILTERBANK_TEST_FRAMINGS", "3"))))
def test_any_framing_is_one_pass_that_stays_inside_its_tensors(launches, seed):
    check_framing(seed)
    assert launches == ["hann", "design", "energy", "direct", "hann", "design", "states", "input_gradient", "direct"]


@pytest.mark.slow
def test_only_a_loud_item_with_silence_goes_by_direct_convolution(launches):
    from filterbank.backends.triton import sample_filters
    from filterbank.ops.energy import triton as frames

    x, grad = torch.randn(2, 300) * (torch.arange(300) < 40) * torch.tensor([[3e4], [0.1]]), torch.randn(2, 1, 6)
    call = sample_filters(4.0, 0.3)[:, :1], Framing(128, 50, 50, 50, 6, []), Slopes(audio=True)
    got, want = frames.energy(x, *call)[0], blockwise.energy(x.double(), *call)[0]
    assert want[0, 0, 2] < 1e-12 * want[0].max()
    assert (got / want)[0, 0, :3].tolist() == pytest.approx([1] * 3, rel=1e-4)
    assert torch.equal(got[1:], frames.energy(x[1:], *call[:2], Slopes())[0])
    pairs = zip(
        frames.input_gradient(grad, x, *call), blockwise.input_gradient(grad.double(), x.double(), *call), strict=True
    )
    assert max(error(a, b) for a, b in pairs) < 2e-3


def test_the_fused_values_give_each_parameter_its_own_gradient(unchecked):
    bank = uneven_chirps().freeze("bandwidth")
    for leaf in bank.parameters():
        leaf.data.normal_(0, 0.3)
    found = []
    for values in (bounded.values, bounded.reference.values):
        rows, leaves = (
            values(bank.leaves(), bank.stored_start, bank._maps),
            [bank.leaf(name) for name in bank.trainable],
        )
        assert [row.requires_grad for row in rows] == [leaf.requires_grad for leaf in bank.leaves()]
        total = torch.stack(rows).square().sum()
        first, again = (
            torch.autograd.grad(total, leaves, retain_graph=True, create_graph=more) for more in (False, True)
        )
        found.append([*rows, *first, *torch.autograd.grad(torch.stack(again).sum(), leaves)])
    assert list(choice._verdicts.values()) == [True]
    assert max(map(error, *found)) < 1e-6


@needs_triton
def test_a_deterministic_gradient_takes_no_atomic_sums():
    from filterbank.ops.energy import triton as frames

    call = torch.zeros(1, 9, requires_grad=True), uneven_bank().recipe(), Framing(9, 80, 200, 80, 1, [])
    assert frames.supports(*call)
    torch.use_deterministic_algorithms(True)
    try:
        assert not frames.supports(*call)
        assert frames.supports(call[0].detach(), *call[1:])
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("lack", "words"),
    [("HAS_TRITON", "not installed"), ("_CAN_BUILD", "no C compiler"), ("INTERPRETED", "older than Ampere")],
)
def test_a_gpu_without_the_kernels_says_once_what_it_runs_by(monkeypatch, lack, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    monkeypatch.setattr(choice, "HAS_TRITON", True)
    monkeypatch.setattr(choice, lack, False)
    choice._announce_fft.cache_clear()
    with pytest.warns(UserWarning, match=f"{words}, so filters run by FFT") as said:
        assert [choice._can_try(torch.device("cuda")) for _ in range(2)] == [False, False]
    assert len(said) == 1
