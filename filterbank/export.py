"""Files that run a layer or a model without this package. This is the only module that imports ONNX."""

import contextlib
import copy
import importlib.util
import io
import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .bank import Gammatone
from .core import private_torch
from .core.files import PathLike, atomic, refuse_overwrite
from .layers.analysis import Analysis
from .layers.base import BankLayer
from .layers.cepstrum import Cepstrum
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.equalizer import Equalizer
from .layers.haircell import HairCell
from .layers.spectrogram import GammatoneSpectrogram
from .layers.synthesis import Synthesis

__all__ = ["export_layer", "export_model"]

_LAYERS = Analysis, Synthesis, Cochleagram, GammatoneSpectrogram, Equalizer, PCEN, HairCell, Cepstrum
_LAYER_TOLERANCE, _MODEL_TOLERANCE = 1e-4, 1e-3
Run = Callable[..., Tensor]


def export_layer(layer: nn.Module, path: PathLike, *, overwrite: bool = False) -> float:
    """Write a layer as ``.onnx`` or as a ``torch.export`` ``.pt2``, in float32, for any batch size and length.

    The input is named ``input``. It is ``(batch, samples)``, or ``(batch, C, time)`` for a layer that takes bands or
    frames; an ``Equalizer`` also takes ``gains``. The file is run at other sizes and compared with the layer before it
    gets its name. Returns the worst relative RMS difference. ONNX needs the ``onnx`` extra.
    """
    if not isinstance(layer, _LAYERS):
        names = ", ".join(kind.__name__ for kind in _LAYERS)
        raise TypeError(
            f"layer must be one of {names}, got {type(layer).__name__}; for a whole model, use export_model"
        )
    return _export(layer, path, overwrite, _LAYER_TOLERANCE, _trials(layer, (7, 11, 0)))


def export_model(module: nn.Module, path: PathLike, *, overwrite: bool = False) -> float:
    """As :func:`export_layer`, for any module from ``(batch, samples)`` audio to a tensor, in evaluation mode.

    The file is also tried on silence and on very quiet audio. If the module has a list of ``classes``, their names go
    into the file as JSON, under that key: in an ONNX model's metadata, or among a ``.pt2``'s extra files.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    trials = _trials(module, (100, 131, 60))
    (x,) = trials[-1]
    return _export(module, path, overwrite, _MODEL_TOLERANCE, [*trials, (1e-4 * x,), (0 * x,)])


def _trials(module: nn.Module, units: tuple[int, ...]) -> list[tuple[Tensor, ...]]:
    """The example to export with, and inputs of other sizes to check the file by."""
    parts, random = list(module.modules()), torch.Generator().manual_seed(0)
    hops = [part.hop_length for part in parts if isinstance(part, Cochleagram | GammatoneSpectrogram | Equalizer)]
    unit = max([160, *hops])
    least = max((part.n_fft for part in parts if isinstance(part, GammatoneSpectrogram)), default=0)
    owner: Any = getattr(module, "bank", module)
    middle = [getattr(owner, "n_filters", 3)] * isinstance(module, Synthesis | PCEN | HairCell | Cepstrum)
    found: list[tuple[Tensor, ...]] = []
    for batch, count in zip((2, 3, 1), units, strict=True):
        x = 0.1 * torch.randn(batch, *middle, least + (count + 1) * unit - 6 + batch, generator=random)
        if isinstance(module, Equalizer):
            found.append((x, torch.rand(batch, owner.n_filters, -(-x.size(1) // module.hop_length), generator=random)))
        else:
            found.append((x * x if isinstance(module, PCEN) else x,))
    return found


def _export(
    module: nn.Module, path: PathLike, overwrite: bool, tolerance: float, inputs: list[tuple[Tensor, ...]]
) -> float:
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise ValueError(f"{path} must end in .onnx or .pt2")
    if suffix == ".onnx":
        if isinstance(module, Analysis) and module.analytic:
            raise ValueError("ONNX has no complex tensors; export with analytic=False, or to .pt2")
        for package in ("onnx", "onnxscript", "onnxruntime"):
            if importlib.util.find_spec(package) is None:
                raise ImportError(f"exporting to ONNX needs {package}; run `pip install onnx onnxscript onnxruntime`")
    refuse_overwrite(path, overwrite)

    module = copy.deepcopy(module).cpu().float().eval()
    reference = copy.deepcopy(module)
    for part in module.modules():
        if isinstance(part, Gammatone):
            part.fix()
    for part in reference.modules():  # The exact engine, which runs on a CPU whatever device the layer was made for.
        if isinstance(part, BankLayer | PCEN):
            part.engine = "fft" if isinstance(part, Cochleagram | GammatoneSpectrogram) else "auto"
    with torch.no_grad():
        wanted = [reference(*trial) for trial in inputs[1:]]
    if not isinstance(wanted[0], Tensor):
        raise TypeError(f"the module must return one tensor, got {type(wanted[0]).__name__}")
    classes = getattr(module, "classes", None)
    notes = {"classes": json.dumps(list(map(str, classes)))} if isinstance(classes, list | tuple) else {}
    with atomic(path) as draft, _quiet():
        run = (_onnx if suffix == ".onnx" else _pt2)(module, inputs[0], draft, notes)
        with torch.no_grad():
            worst = float(
                torch.tensor([_error(run(*trial), want) for trial, want in zip(inputs[1:], wanted, strict=True)]).max()
            )
        if not worst <= tolerance:
            raise ValueError(f"the exported file is {worst:.2g} off, over {tolerance:g}, so {path} was not written")
    return worst


def _error(got: Tensor, want: Tensor) -> float:
    if got.shape != want.shape:
        return math.inf
    return float((1.0 * got - 1.0 * want).norm() / (1.0 * want).norm().clamp(min=1e-30))


def _pt2(module: nn.Module, example: tuple[Tensor, ...], path: Path, notes: dict[str, str]) -> Run:
    free = tuple(dict.fromkeys((0, x.dim() - 1), torch.export.Dim.DYNAMIC) for x in example)
    with private_torch.sizes_may_be_one():  # Or it would refuse a single frame.
        program = torch.export.export(module, example, dynamic_shapes=free)
    torch.export.save(program, archive := io.BytesIO(), extra_files=notes)  # torch's own writer aborts on a full disk.
    path.write_bytes(archive.getvalue())
    return torch.export.load(io.BytesIO(archive.getvalue())).module()


def _onnx(module: nn.Module, example: tuple[Tensor, ...], path: Path, notes: dict[str, str]) -> Run:
    import onnxruntime
    from onnxscript import optimizer

    names, axes = ["input", "gains"][: len(example)], ["samples", "frames"]
    # The full optimiser takes a model's small floors for zero and drops them, so only constants are folded.
    program: Any = torch.onnx.export(
        module,
        example,
        input_names=names,
        output_names=["output"],
        dynamic_shapes=tuple({0: "batch", x.dim() - 1: axis} for x, axis in zip(example, axes, strict=False)),
        dynamo=True,
        verbose=False,
        optimize=False,
    )
    optimizer.inline(program.model)
    # That takes in the taps, however many there are: runtimes lack some of the float64 functions that build them.
    optimizer.fold_constants(program.model, onnx_shape_inference=True, input_size_limit=2**31, output_size_limit=2**31)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.model.metadata_props.update(notes)
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda *xs: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in zip(names, xs, strict=True)})[0]
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters' notices are about themselves. The comparison that follows is what counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
