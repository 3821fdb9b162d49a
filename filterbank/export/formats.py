"""Writing a recorded graph as ONNX or ``.pt2``, and running it again from the file."""

import contextlib
import copy
import importlib.util
import io
import logging
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.files import PathLike, atomic, refuse_overwrite, together
from ..layers.analysis import Analysis
from ..layers.base import BankLayer
from ..layers.compression import PCEN

Run = Callable[..., Sequence[Tensor]]
LARGEST_ONNX = 1536 * 2**20  # bytes of weights. An ONNX file can't pass 2 GiB, so more go in a file of their own.


def is_onnx(module: nn.Module, path: PathLike, overwrite: bool) -> bool:
    """Which of the two formats ``path`` names, once it is known that the module can be written there."""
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
    return suffix == ".onnx"


def on_cpu(module: nn.Module) -> Any:
    """A copy in float32 and in evaluation mode, which runs on a CPU whatever device the module was made for."""
    twin = copy.deepcopy(module).cpu().float().eval()
    for part in twin.modules():
        if isinstance(part, BankLayer | PCEN) and part.engine == "triton":
            part.engine = "auto"
    return twin


def write_checked(path: PathLike, write: Callable[[Path], Run], check: Callable[[Run], float], most: float) -> float:
    """Write a draft, and give it its name only if its error is at most this much. Returns the error.

    The draft has that name already, in a hidden folder, since a large ONNX file names its weights' file after itself.
    """
    target = Path(path)
    with together(), atomic(target) as place, tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        with _quiet():
            run = write(draft := Path(folder, target.name))
            with torch.no_grad():
                worst = check(run)
        if not worst <= most:
            raise ValueError(f"the exported file is {worst:.2g} off, over {most:g}, so {path} was not written")
        del run  # A runtime holds its files open.
        draft.replace(place)
        for weights in Path(folder).iterdir():
            refuse_overwrite(beside := target.with_name(weights.name), target.exists())
            with atomic(beside) as other:
                weights.replace(other)
            warnings.warn(
                f"the weights are too large for {target}, and are in {beside}; keep the two together", stacklevel=4
            )
    return worst


def error(got: Tensor, want: Tensor) -> float:
    """Relative RMS. It is infinite for a NaN, or for another shape."""
    if got.shape != want.shape:
        return math.inf
    return float(((1.0 * got - 1.0 * want).norm() / (1.0 * want).norm().clamp(min=1e-30)).nan_to_num(math.inf))


def write_pt2(program: torch.export.ExportedProgram, path: Path, notes: dict[str, str]) -> Run:
    torch.export.save(program, archive := io.BytesIO(), extra_files=notes)  # torch's own writer aborts on a full disk.
    path.write_bytes(archive.getvalue())
    loaded = torch.export.load(io.BytesIO(archive.getvalue())).module()
    return lambda *inputs: out if isinstance(out := loaded(*inputs), tuple) else [out]


def write_onnx(
    source: Any, example: tuple[Tensor, ...], path: Path, notes: dict[str, str], **options: Any
) -> tuple[Run, Any]:
    """``source`` is a module or an exported program, and ``options`` go to torch's exporter.

    Returns a function that runs the file, and the program that torch recorded for it.
    """
    import onnxruntime
    from onnxscript import optimizer

    # The full optimiser takes a model's small floors for zero and drops them, so only constants are folded.
    program: Any = torch.onnx.export(source, example, dynamo=True, verbose=False, optimize=False, **options)
    optimizer.inline(program.model)
    # That takes in the taps, however many there are: runtimes lack some of the float64 functions that build them.
    optimizer.fold_constants(program.model, onnx_shape_inference=True, input_size_limit=2**31, output_size_limit=2**31)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.model.metadata_props.update(notes)
    weights = sum(
        value.const_value.nbytes for value in program.model.graph.initializers.values() if value.const_value is not None
    )
    program.save(path, external_data=weights > LARGEST_ONNX)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> list[Tensor]:
        feed = {name: x.numpy() for name, x in zip(options["input_names"], inputs, strict=True)}
        return [torch.from_numpy(out) for out in session.run(None, feed)]

    return run, program.exported_program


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
