"""Convolution of ``(B, 1, T)`` input, shared by all filters, or ``(B, C, T)`` input with ``(C, K)`` taps."""

import torch
from torch import Tensor

from ...backends import choice, modes
from ...backends.choice import Engine
from . import fft, op, reference
from .span import Span

# docs/performance.md and docs/gpu.md have the measurements behind "auto".
ENGINES = {
    "auto": Engine(("cpu_short", "triton", "cpu", "fft")),
    "masked": Engine((), helpers="reference"),
    "grouped": Engine((), helpers="reference"),
    "fft": Engine(("cpu", "fft"), helpers="cpu"),
    "triton": Engine(("triton", "fft"), helpers="triton"),
}


def convolve(x: Tensor, taps: Tensor, span: Span, engine: str) -> Tensor:
    """``(B, C, length)``, or ``(B, 1, length)`` if summed; complex if the taps are."""
    if not torch.jit.is_scripting() and not modes.portable():
        return _eager(x, taps, span, engine)
    return reference.summed(x, taps, span) if span.summed else reference.convolve(x, taps, span)


def helpers(engine: str) -> str:
    """The engine that makes the taps for this one."""
    if not torch.jit.is_scripting():
        return choice.find(ENGINES, engine).helpers
    return "reference"


def unrecorded(x: Tensor, taps: Tensor, span: Span) -> op.Backend:
    """The "fft" engine's back end itself, for use inside another operation, where autograd does not look."""
    return op.load(backend(x, taps, span, "fft"))


def backend(x: Tensor, taps: Tensor, span: Span, engine: str) -> str:
    """The name of the back end for this call."""
    if engine == "auto" and not x.is_cpu and (torch.compiler.is_compiling() or not _suits_triton(x, taps, span)):
        others = Engine(tuple([name for name in ENGINES[engine].backends if name != "triton"]))
        return choice.choose({engine: others}, engine, op.load, x, taps, span)
    return choice.choose(ENGINES, engine, op.load, x, taps, span)


def _suits_triton(x: Tensor, taps: Tensor, span: Span) -> bool:
    """It starts sooner, and cuFFT wins on large inputs: before Ampere, where it gets no tensor cores, earlier."""
    old = x.is_cuda and torch.cuda.is_available() and torch.cuda.get_device_capability(x.device) < (8, 0)
    return x.size(0) * span.length * taps.numel() <= (2**30 if old else 2**33)


def _eager(x: Tensor, taps: Tensor, span: Span, engine: str) -> Tensor:
    name = backend(x, taps, span, engine)
    with modes.full_precision(x):
        if x.size(0) == 0 or span.length == 0:
            nothing = taps.sum(1, keepdim=True) * x.sum(2, keepdim=True)  # Empty, but still part of the graph.
            return (nothing.sum(1, keepdim=True) if span.summed else nothing).expand(-1, -1, span.length)
        if name == "reference":
            return reference.convolve(x, taps, span, engine == "masked")
        if modes.transformed():
            return fft.differentiable(x, taps, span)
        return op.convolve(x, taps, span.start, span.length, span.summed, name)
