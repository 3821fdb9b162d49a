import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from filterbank import Gammachirp, Gammatone
from filterbank.backends import choice
from filterbank.core.filters import pack
from filterbank.ops import taps

ROOT = Path(__file__).parent.parent
needs_triton = pytest.mark.skipif(not choice.HAS_TRITON, reason="Triton is not installed")
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason=f"torch {torch.__version__} no longer has TorchScript"
)


def scripted(layer):
    """A list of its script, which is empty where torch has no TorchScript, so that a test's other parts still run."""
    return [torch.jit.script(layer)] if hasattr(torch.jit, "script") else []


def error(got, want):
    """Relative RMS error, which is NaN, and so fails any bound, if either holds NaN."""
    got, want = got.detach().cpu(), want.detach().cpu()
    assert got.shape == want.shape
    return float((got.to(want.dtype) - want).norm() / want.norm().clamp(min=1e-30))


def uneven_bank(n_filters=5, sample_rate=8000, kind=Gammatone, **settings):
    """A bank in which no two filters share a value, so that a mix-up shows."""
    spread = torch.linspace(0, 1, n_filters, device="cpu")
    defaults = {
        "f_min": 300,
        "order": 2.3 + 3 * spread,
        "gain": 1.5 - 2.3 * spread,
        "phase": 0.3 + spread,
        "trainable": True,
    }
    return kind(sample_rate, n_filters, **defaults | settings)


def uneven_chirps(n_filters=5, **settings):
    return uneven_bank(
        n_filters, kind=Gammachirp, **{"chirp": torch.linspace(-1.4, 1.9, n_filters, device="cpu")} | settings
    )


def torchaudio():
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError):
        pytest.skip("the peer is in torchaudio, which can't load beside this build of torch")
    return torchaudio


def packed(bank):
    """The bank's filters as the back ends take them."""
    return pack(taps.normalised(bank.recipe(), "reference").filters).detach()


def results(call, x, parameters, seed=1):
    """The output, and the gradients of a random weighting of it in the input and in each parameter."""
    x = x.detach().requires_grad_()
    out = call(x)
    real = torch.view_as_real(out) if out.is_complex() else out
    weights = torch.randn(real.shape, generator=torch.Generator().manual_seed(seed)).to(real)
    return [out, *torch.autograd.grad((real * weights).sum(), [x, *parameters])]


def assert_matches_reference(make, bank, engine, x, tolerance=1e-5, slope_tolerance=None, reference="grouped"):
    """``make(bank, engine)`` on ``x``, against a conv1d engine in float64 on the CPU: values and every gradient."""
    layer = make(copy.deepcopy(bank).to(x.device), engine)
    exact = make(copy.deepcopy(bank).double(), reference)
    names = [name for name, value in layer.named_parameters() if value.requires_grad]
    got = results(layer, x, [layer.get_parameter(name) for name in names])
    want = results(exact, x.cpu().double(), [exact.get_parameter(name) for name in names])
    for name, a, b in zip(["output", "input", *names], got, want, strict=True):
        assert error(a, b) <= (tolerance if name == "output" else slope_tolerance or tolerance), (name, error(a, b))


def python(*args, **options):
    """Run Python in a new process, and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def fit(out, *flags, command="fit"):
    """Run a training command in this process, and return its run folder."""
    from filterbank.cli import main

    quiet = ["--trainer.enable_progress_bar", "false", "--trainer.accelerator", "cpu"]
    assert main([command, "--trainer.default_root_dir", str(out), *quiet, *map(str, flags)]) == 0
    return sorted(Path(out).glob("run-*"))[-1]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def refusal(capsys, *args):
    """The message of a command that must fail as a user's mistake does: briefly, and with no traceback."""
    from filterbank.cli import main

    capsys.readouterr()
    try:
        status = main(list(map(str, args)))
    except SystemExit as stop:
        status = stop.code
    lines = [line for line in capsys.readouterr().err.splitlines() if "error:" in line]
    assert status not in (0, None)
    assert len(lines) == 1, lines
    return lines[0]


def write_noise(path, seconds=0.25, rate=8000, seed=0, scale=0.1):
    import soundfile

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    audio = scale * torch.randn(round(seconds * rate), generator=torch.Generator().manual_seed(seed))
    soundfile.write(path, audio.numpy(), rate, "FLOAT" if str(path).lower().endswith(".wav") else None)
    return audio


SMALL = ["--model.n_filters", 4, "--model.f_min", 400, "--data.segment_seconds", 0.1, "--data.batch_size", 16]


def values_in(state, prefix="bank."):
    """The physical values of the bank in a state dict."""
    own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    bank = (Gammachirp if "raw_chirp" in own else Gammatone)(int(own["stored_sample_rate"]), len(own["raw_gain"]))
    bank.double().load_state_dict({key: value for key, value in own.items() if key != "stored_form"}, strict=False)
    return {name: value.detach() for name, value in bank.physical().items()}


def frame_taps(bank):
    """A cochleagram's analytic taps, in float64. Under "peak", those that would read well off are put right."""
    taps = copy.deepcopy(bank).double().kernels(analytic=True).detach()
    if bank.norm != "peak" or not bank.carrier:
        return taps
    level = type(bank)(**bank.keywords_for_fitting() | {"norm": "analytic", "kernel_size": bank.kernel_size})
    ratio = level.double().kernels(analytic=True).detach().norm(dim=1, keepdim=True) / taps.norm(dim=1, keepdim=True)
    return taps * ratio.nan_to_num(1.0) ** (20 * ratio.nan_to_num(1.0).log10().abs() / 0.4 - 1).clamp(0, 1)
