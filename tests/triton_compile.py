"""Compile every Triton kernel for the GPUs named, such as 80 89 90 120. It needs none of them.

The engines' own host code runs on meta tensors, and Triton's own launcher picks each variant, so these are the ones that
would run. Only the driver is a stand-in. Each line has the GPU, the kernel, its registers, the bytes of stack that
it spills to, its shared memory, and whether it uses tensor cores.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from filterbank import Gammatone
from filterbank.core.filters import pack
from filterbank.ops.bounded import triton as bounded
from filterbank.ops.convolve import Span
from filterbank.ops.convolve import triton as convolution
from filterbank.ops.energy import Framing, Slopes
from filterbank.ops.energy import triton as frames
from filterbank.ops.energy.sections import FAST
from filterbank.ops.pcen import triton as pcen
from filterbank.ops.taps import triton as taps


class Driver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps each device's kernels apart.

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def run_every_engine():
    bank = Gammatone(16000, 5).to("meta").requires_grad_(False)
    table, blank = pack(bank.recipe().filters), lambda *shape: torch.empty(shape, device="meta")
    x, bands, h, long = blank(3, 1, 1600), blank(3, 5, 1600), blank(5, 300), blank(2, 2**31 + 80)
    bounded.values(blank(5, 5).bfloat16(), bank.stored_start, bank._maps)
    convolution.convolve(x, h, Span(0, 1600, False))
    convolution.gradients(bands, x, h, start=0, for_x=True, for_taps=True)
    for flag in (False, True):
        taps.log_norm(table, 300, "energy" if flag else "even")
        taps.gradients(taps.taps(table, 300, flag, torch.float32), table)
    plain, aligned = Framing(300, 160, 400, 160, 10, []), Framing(300, 160, 400, 160, 10, [0, 16, 16, 208, 224])
    frames.energy(x[:, 0], table, plain, Slopes(True, True))
    frames.energy(long, table, aligned, Slopes(), FAST)  # Its length is a 64-bit argument.
    pcen.normalise(bands, table[:4].float(), 1e-10)
    pcen.gradients(bands, bands, table[:4].float(), 1e-10, for_energy=True, for_values=True)
    frames.input_gradient(bands[..., :10], x[:, 0], table, plain, Slopes(audio=True))
    frames.input_gradient(bands[..., :10], long, table, aligned, Slopes(audio=True))


def compile_in_place_of_running(kernel, *args, grid, warmup, run=JITFunction.run, **options):
    built = run(kernel, *args, grid=grid, warmup=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(built.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    counts = *re.search(r"REG:(\d+) STACK:(\d+)", usage).groups(), built.metadata.shared
    print(built.metadata.target.arch, kernel.__name__, *counts, "mma" in built.asm["ptx"], flush=True)


if __name__ == "__main__":
    JITFunction.run = compile_in_place_of_running
    for name in sys.argv[1:]:
        triton.runtime.driver.set_active(Driver(int(name)))
        run_every_engine()
