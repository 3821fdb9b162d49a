"""Files that run a layer without this package. This is the only module that imports ONNX."""

import contextlib
import copy
import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .core.files import PathLike, atomic, refuse_overwrite
from .layers.analysis import Analysis
from .layers.base import BankLayer
from .layers.cochleagram import Cochleagram
from .layers.compression import PCEN
from .layers.synthesis import Synthesis

__all__ = ["export_layer"]

_TOLERANCE = 1e-4


def export_layer(layer: Analysis | Synthesis | Cochleagram, path: PathLike, *, overwrite: bool = False) -> float:
    """Write a layer as ``.onnx`` or as a ``torch.export`` ``.pt2``, in float32, for any batch size and length.

    The input is named ``input`` and has shape ``(batch, samples)``, or ``(batch, C, samples)`` for ``Synthesis``.
    The file is run at other sizes and compared with the layer before it gets its name. Returns the worst relative
    RMS difference. ONNX needs the ``onnx`` extra.
    """
    if not isinstance(layer, Analysis | Synthesis | Cochleagram):
        raise TypeError(f"layer must be an Analysis, a Synthesis or a Cochleagram, got {type(layer).__name__}")
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise ValueError(f"{path} must end in .onnx or .pt2")
    if suffix == ".onnx":
        if isinstance(layer, Analysis) and layer.analytic:
            raise ValueError("ONNX has no complex tensors; export with analytic=False, or to .pt2")
        for package in ("onnx", "onnxscript", "onnxruntime"):
            if importlib.util.find_spec(package) is None:
                raise ImportError(f"exporting to ONNX needs {package}; run `pip install onnx onnxscript onnxruntime`")
    refuse_overwrite(path, overwrite)

    layer = copy.deepcopy(layer).to("cpu", torch.float32).eval()
    layer.bank.fix()
    middle = (layer.bank.n_filters,) if isinstance(layer, Synthesis) else ()
    unit = max(layer.hop_length if isinstance(layer, Cochleagram) else 0, 160)
    random = torch.Generator().manual_seed(0)
    example, *trials = (
        0.1 * torch.randn(batch, *middle, length, generator=random)
        for batch, length in ((2, 7 * unit + 3), (3, 11 * unit + 1), (1, unit - 5))
    )
    reference = copy.deepcopy(layer).double()
    for part in reference.modules():  # Whatever device the layer's engine was chosen for, this copy is on the CPU.
        if isinstance(part, BankLayer | PCEN):
            part.engine = "auto"
    with atomic(path) as draft, _quiet():
        run = (_onnx if suffix == ".onnx" else _pt2)(layer, example, draft)
        with torch.no_grad():
            pairs = [(run(x), reference(x.double())) for x in trials]
        errors = [(a - b).norm() / b.norm().clamp(min=1e-30) if a.shape == b.shape else torch.inf for a, b in pairs]
        worst = float(torch.tensor(errors).max())
        if not worst <= _TOLERANCE:
            raise ValueError(f"the exported layer is {worst:.2g} off, over {_TOLERANCE:g}, so {path} was not written")
    return worst


def _pt2(layer: nn.Module, example: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    from torch.fx.experimental import _config

    free = dict.fromkeys((0, example.dim() - 1), torch.export.Dim.DYNAMIC)
    with _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]  # Or it would refuse a single frame.
        program = torch.export.export(layer, (example,), dynamic_shapes=(free,))
    with path.open("wb") as file:
        torch.export.save(program, file)
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _onnx(layer: nn.Module, example: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    import onnxruntime
    from onnxscript import optimizer

    # The full optimiser takes the floor of 1e-10 for zero and drops it, so only constants are folded.
    program: Any = torch.onnx.export(
        layer,
        (example,),
        input_names=["input"],
        output_names=["output"],
        dynamic_shapes=({0: "batch", example.dim() - 1: "samples"},),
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
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"input": x.numpy()})[0])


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
