"""Layers and models on whole signals, as files that take any batch size and length."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..bank import Gammatone
from ..core import private_torch
from ..core.files import PathLike
from ..layers.base import BankLayer
from ..layers.cepstrum import Cepstrum
from ..layers.compression import PCEN
from ..layers.equalizer import Equalizer, GainLayer
from ..layers.framed import FrameLayer
from ..layers.haircell import HairCell
from ..layers.hearing_loss import HearingLoss
from ..layers.onsets import Onsets
from ..layers.synthesis import Synthesis
from . import formats

_LAYER_TOLERANCE, _MODEL_TOLERANCE = 1e-4, 1e-3
_LAYERS = BankLayer, PCEN, HairCell, Cepstrum, Onsets
_ENDLESS = 2**28  # A bound past this is one of indexing, and no branch.


def export_layer(layer: nn.Module, path: PathLike, *, overwrite: bool = False) -> float:
    """Write a layer as ``.onnx`` or as a ``torch.export`` ``.pt2``, in float32, for any batch size and length.

    The input is named ``input``. It is ``(batch, samples)``, or ``(batch, C, time)`` for a layer that takes bands or
    frames; an ``Equalizer`` also takes ``gains``. The file is run at other sizes and compared with the layer before it
    gets its name. Returns the worst relative RMS difference. ONNX needs the ``onnx`` extra.
    """
    if not isinstance(layer, _LAYERS):
        raise TypeError(
            "layer must be one of this package's layers other than InverseAnalysis, CochleagramLoss and Ear, "
            f"got {type(layer).__name__}; for a whole model, use export_model"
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
    hops: list[Any] = [math.ceil(part.hop_length) for part in parts if isinstance(part, FrameLayer | GainLayer)]
    unit = max([160, *hops])
    least = max((getattr(part, "n_fft", 0) for part in parts if isinstance(part, FrameLayer)), default=0)
    owner: Any = getattr(module, "bank", module)
    middle = [getattr(owner, "n_filters", 3)] * isinstance(module, Synthesis | PCEN | HairCell | Cepstrum | Onsets)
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
    as_onnx, module, reference = (
        formats.is_onnx(module, path, overwrite),
        formats.on_cpu(module),
        formats.on_cpu(module),
    )
    for part in module.modules():
        if isinstance(part, Gammatone):
            part.fix()
    for part in reference.modules():
        if isinstance(part, FrameLayer | HearingLoss):
            part.engine = "fft"  # which is exact, as the file is
    (example, *trials), classes = inputs, getattr(module, "classes", None)
    wanted = _outputs(reference, trials)
    notes = {"classes": json.dumps(list(map(str, classes)))} if isinstance(classes, list | tuple) else {}

    def write(draft: Path) -> formats.Run:
        if as_onnx:
            axes = tuple({0: "batch", x.dim() - 1: a} for x, a in zip(example, ["samples", "frames"], strict=False))
            names = {"input_names": ["input", "gains"][: len(example)], "output_names": ["output"]}
            run, program = formats.write_onnx(module, example, draft, notes, dynamic_shapes=axes, **names)
        else:
            free = tuple(dict.fromkeys((0, x.dim() - 1), torch.export.Dim.DYNAMIC) for x in example)
            with private_torch.sizes_may_be_one():  # Or it would refuse a single frame.
                program = torch.export.export(module, example, dynamic_shapes=free)
                run = formats.write_pt2(program, draft, notes)
        if not isinstance(module, _LAYERS):
            _refuse_lost_branches(program, run, reference, example[0], tolerance)
        return run

    def check(run: formats.Run) -> float:
        return max(formats.error(run(*trial)[0], want) for trial, want in zip(trials, wanted, strict=True))

    return formats.write_checked(path, write, check, tolerance)


@torch.no_grad()
def _refuse_lost_branches(program: Any, run: formats.Run, module: nn.Module, example: Tensor, tolerance: float) -> None:
    """torch records one side of a branch on a size, and notes the bound. So the file is tried past each such bound."""
    (name,) = program.graph_signature.user_inputs
    sizes = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    for axis, unit in ((0, "items"), (example.dim() - 1, "samples")):
        if (bounds := ranges.get(str(sizes[axis]))) is None:
            continue
        low, high = float(bounds.lower), float(bounds.upper)
        beyond = [(int(low) // 2, f"at least {int(low):,}")] if low > 2 else []
        beyond += [(int(high) * 3 // 2 + 1, f"at most {int(high):,}")] if high < _ENDLESS else []
        for size, bound in beyond:
            shape = [size if each == axis else 1 if each == 0 else own for each, own in enumerate(example.shape)]
            x = 0.1 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
            try:
                want = module(x)
            except Exception:  # The module itself takes no such input, for whatever reason of its own.
                continue
            with contextlib.suppress(Exception):  # A runtime's refusal is as much a difference as a wrong result.
                if formats.error(run(x)[0], want) <= tolerance:
                    continue
            raise ValueError(
                f"torch recorded the module only for {bound} {unit}, and the file would not match it on {size:,}; "
                "take the branch on that size out of the module, as by cropping or padding outside it"
            )


@torch.no_grad()
def _outputs(module: nn.Module, trials: list[tuple[Tensor, ...]]) -> list[Tensor]:
    """What the module gives. One that could not be recorded for any length is refused here, before the long wait."""
    steps: dict[nn.Module, list[int]] = {}

    def note(layer: Any, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(x := inputs[0], Tensor):
            steps.setdefault(layer, []).append(x.size(-2 if layer.batch_first else 0))

    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            part.register_forward_pre_hook(note)
    wanted = [module(*trial) for trial in trials]
    if not isinstance(wanted[0], Tensor):
        raise TypeError(f"the module must return one tensor, got {type(wanted[0]).__name__}")
    for layer, lengths in steps.items():
        if len(set(lengths)) > 1:
            raise ValueError(
                f"torch can't record a {type(layer).__name__} that runs over any number of frames; give the module a "
                "step(chunk, state), and write it with export_stream"
            )
    return wanted
