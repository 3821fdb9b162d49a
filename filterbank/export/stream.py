"""One call of a module's ``step`` as a file, with its state as plain inputs and outputs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optree
import torch
from torch import Tensor, nn

from ..core import checks, limits, streams
from ..core.files import PathLike
from ..layers.analysis import Analysis
from ..layers.equalizer import Equalizer
from ..layers.haircell import HairCell
from ..layers.streaming import StreamLayer
from ..layers.synthesis import Synthesis
from . import formats

_TOLERANCE = 1e-3
_CHECKED = 8000  # samples at least, and eight chunks


def export_stream(
    module: nn.Module, path: PathLike, *, chunk_length: int, batch_size: int = 1, overwrite: bool = False
) -> float:
    """Write one call of ``module.step(chunk, state)`` as ``.onnx`` or ``.pt2``, in float32 and with fixed shapes.

    The file's inputs are ``input`` (then ``gains``, for an ``Equalizer`` by itself), and ``state_0``, ``state_1`` and
    so on. Its outputs are ``output``, and ``next_state_0`` and so on in the same order. Start with every state all
    zeros, and feed each call's ``next_state_k`` to the next as ``state_k``.

    Args:
        module: A streaming layer, or a module of your own whose ``step`` returns ``(output, state)``. Its state is
            ``None`` at rest, and otherwise any nest of tuples, lists and dicts of tensors and our layers' states.
        path: Ends in ``.onnx``, which needs the ``onnx`` extra, or in ``.pt2``.
        chunk_length: Samples in each chunk. It must be a whole number of hops.
        batch_size: Streams in each call. ``input`` is ``(batch_size, chunk_length)``. For ``Synthesis`` it is
            ``(batch_size, C, chunk_length)``, and for ``HairCell`` each row is one band.
        overwrite: Whether to replace a file that is there.

    Returns:
        The relative RMS difference between the file and the module over a stream of noise. Over 1e-3, the file is not
        written.
    """
    if not isinstance(module, nn.Module) or not callable(getattr(module, "step", None)):
        raise TypeError(f"module must be a torch.nn.Module with a step(chunk, state), got {type(module).__name__}")
    length, batch = checks.whole("chunk_length", chunk_length), checks.whole("batch_size", batch_size)
    limits.enforce("chunk_length x batch_size", length * batch, limits.TAPS, "export shorter chunks, or fewer streams")
    as_onnx = formats.is_onnx(module, path, overwrite)
    if isinstance(module, Equalizer | HairCell | Analysis):
        streams.check_whole_hops(length, module.hop_length if isinstance(module, Equalizer) else module.stride)
    eager, fixed, chunks = formats.on_cpu(module), formats.on_cpu(module), list(_chunks(module, batch, length))
    for part in fixed.modules():
        if isinstance(part, StreamLayer):
            part.fix_stream()
    with torch.no_grad():
        flat = _Flat(fixed, chunks[0])
        want, state = [], None
        for chunk in chunks:
            out, state = eager.step(*chunk, state)
            want.append(out)
    lead, example = sum(flat.width - out.size(-1) for out in want), (*chunks[0], *flat.at_rest)
    notes = {"lead_in": json.dumps(lead)}

    def write(draft: Path) -> formats.Run:
        program = torch.export.export(flat, example)
        if not as_onnx:
            return formats.write_pt2(program, draft, notes)
        states = [f"state_{k}" for k in range(len(flat.at_rest))]
        inputs, outputs = ["input", "gains"][: len(chunks[0])] + states, ["output", *(f"next_{s}" for s in states)]
        return formats.write_onnx(program, example, draft, notes, input_names=inputs, output_names=outputs)[0]

    def check(run: formats.Run) -> float:
        got, states = [], flat.at_rest
        for chunk in chunks:
            out, *states = run(*chunk, *states)
            got.append(out)
        return formats.error(torch.cat(got, -1)[..., lead:], torch.cat(want, -1))

    return formats.write_checked(path, write, check, _TOLERANCE)


def _chunks(module: nn.Module, batch: int, length: int) -> Iterator[tuple[Tensor, ...]]:
    """Noise whose level changes from chunk to chunk, and that starts at once, so that a wrong state at rest shows."""
    random = torch.Generator().manual_seed(0)
    for index in range(min(max(_CHECKED // length, 8), 256)):
        middle = [module.bank.n_filters] if isinstance(module, Synthesis) else []
        x = 0.1 / (1 + index % 5) * torch.randn(batch, *middle, length, generator=random)
        if isinstance(module, Equalizer):
            yield x, torch.rand(batch, module.bank.n_filters, length // module.hop_length, generator=random)
        else:
            yield (x,)


class _Flat(nn.Module):
    """``step`` with each tensor of the state as an argument and a result of its own. One call shows how they nest."""

    def __init__(self, module: Any, chunk: tuple[Tensor, ...]) -> None:
        super().__init__()
        found = module.step(*chunk, None)
        if not isinstance(found, tuple) or len(found) != 2 or not isinstance(found[0], Tensor) or not found[0].dim():
            raise TypeError("step must return (output, state), where the output is one tensor with at least one axis")
        self.module, self.inputs, self.width, self.nest = module, len(chunk), found[0].size(-1), found[1]
        self.at_rest = [torch.zeros(part.shape, dtype=part.dtype) for part in _tensors(self.nest)]
        later = [part.shape for part in _tensors(module.step(*chunk, found[1])[1])]
        if later != [part.shape for part in self.at_rest]:
            raise ValueError("the state must keep its shapes from one chunk to the next, and this one does not")

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        (parts, shape), given = _flattened(self.nest), iter(arguments[self.inputs :])
        state = shape.unflatten([next(given) if part.numel() else part for part in parts])
        out, state = self.module.step(*arguments[: self.inputs], state)
        return out, *_tensors(state)


def _flattened(nest: Any) -> tuple[list[Tensor], optree.PyTreeSpec]:
    with optree.dict_insertion_ordered(True, namespace=__name__):
        parts, shape = optree.tree_flatten(nest, namespace=__name__)
    for part in parts:
        if not isinstance(part, Tensor):
            raise TypeError(
                f"the state may hold only tensors, in tuples, lists and dicts, got {type(part).__name__}; "
                "a file can't carry a Python value from one chunk to the next"
            )
    return parts, shape


def _tensors(nest: Any) -> list[Tensor]:
    """Without the empty ones, which some runtimes can't take."""
    return [part for part in _flattened(nest)[0] if part.numel()]
