"""Compile every Triton kernel for the GPUs named, with the arguments that the engines really pass. It needs no GPU."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from filterbank import Gammatone
from filterbank.core.filters import pack
from filterbank.ops.convolve import Span
from filterbank.ops.convolve import triton as convolution
from filterbank.ops.energy import Framing, Slopes
from filterbank.ops.energy import triton as frames
from filterbank.ops.energy.sections import FAST
from filterbank.ops.pcen import triton as pcen
from filterbank.ops.taps import triton as taps

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32"}


def recorded_launches():
    """Run the engines' host code, with the launches noted in place of being made."""
    calls = []
    for module in (convolution, frames, pcen, taps):
        module.launch = lambda kernel, programs, **arguments: calls.append((kernel, arguments))
    table = pack(Gammatone(16000, 5).recipe().filters).detach()
    x, bands, h = torch.zeros(3, 1, 1600), torch.zeros(3, 5, 1600), torch.zeros(5, 300)
    convolution.convolve(x, h, Span(0, 1600, False))
    convolution.gradients(bands, x, h, start=0, for_x=True, for_taps=True)
    for flag in (False, True):
        taps.log_norm(table, 300, "energy" if flag else "peak")
        taps.gradients(taps.taps(table, 300, flag, torch.float32), table)
        frames.energy(x[:, 0], table, Framing(300, 160, 400, 160, 10, []), Slopes(flag, flag))
    frames.energy(x[:, 0], table, Framing(300, 160, 240, 160, 10, [0, 16, 16, 208, 224]), Slopes(), FAST)
    pcen.normalise(bands, table[:4].float(), 1e-10)
    frames.input_gradient(bands[..., :10], x[:, 0], table, Framing(300, 160, 400, 160, 10, []), Slopes())
    pcen.gradients(bands, bands, table[:4].float(), 1e-10, for_energy=True, for_values=True)
    return calls


def compile_for(capability, kernel, arguments, integers):
    """Triton passes an integer as "i32" or "i64" by its size, and makes it a "constexpr" if it is 1."""
    args = {p.name: arguments[p.name] for p in kernel.params if not p.is_constexpr}
    options = {name: value for name, value in arguments.items() if name not in args}
    # These are held by filterbank.limits, or are small constants.
    bounded = ("filters", "size", "hop", "win", "inputs", "outputs", "lags", "splits", "room", "few", "extra", "slack")
    signature = {
        name: POINTERS[value.dtype] if torch.is_tensor(value) else "fp32" if isinstance(value, float) else integers
        for name, value in args.items()
    }
    signature |= {name: "i32" for name in bounded if signature.get(name) == "i64"}
    constants = {name: value for name, value in options.items() if name in kernel.arg_names}
    constants |= {name: 1 for name, kind in signature.items() if kind == "constexpr"}
    source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    settings = {name: value for name, value in options.items() if name not in constants}
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=settings)


if __name__ == "__main__":
    for capability, integers in (word.split(":") for word in sys.argv[1:]):
        for kernel, arguments in recorded_launches():
            built = compile_for(int(capability), kernel, arguments, integers)
            print(
                capability,
                kernel.__name__,
                len(built.asm["cubin"]),
                built.metadata.shared,
                "mma" in built.asm["ptx"],
                flush=True,
            )
