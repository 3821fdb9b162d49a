"""The recursion on a CPU, in float32: the work is cut into tasks here, and run by the compiled kernels."""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ....backends.cpu.runtime import array, empty, run, shares
from ....backends.cpu.simd import LANES, aligned
from ....core.filters import Recipe
from ...taps.cpu import fields
from .. import fft
from ..framing import Framing, Slopes
from ..framing import window as hann
from . import kernels
from .design import CHUNK, MOST, Design, design

_STRETCH = 2**15  # samples, unless the filters ring for so long that starting early would cost over a tenth
_MAX_FRAMES = 2**12


@functools.lru_cache(8)
def _window(win: int) -> ndarray:
    return np.pad(hann(win, torch.empty(0, dtype=torch.float64, device="cpu")).numpy(), CHUNK).astype(np.float32)


def _stretches(length: int, most: int, others: int, step: int) -> list[tuple[int, int]]:
    """Even pieces, each a multiple of ``step``, and enough of them that the threads finish together."""
    pieces, threads = -(-length // most), torch.get_num_threads()
    if others < 4 * threads and length > most // 4:
        pieces = -(-pieces // threads) * threads
    size = -(-length // (pieces * step)) * step
    return [(low, min(low + size, length)) for low in range(0, length, size)]


def designed(packed: Tensor, framing: Framing, slopes: Slopes) -> Design:
    filters = fields(array(packed))
    shape = b"".join(row.tobytes() for row in (filters.order, filters.decay, filters.omega))
    return design(shape, framing.size, framing.win, any(slopes))


def _shared(x: Tensor, plan: Design, framing: Framing) -> dict[str, Any]:
    """The arguments that both kernels take."""
    arrays = {"x": array(x), "coefficients": plan.coefficients, "members": plan.members, "memory": plan.memory}
    return {**arrays, "window": _window(framing.win), "hop": framing.hop, "end": framing.end}


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    return x.dtype == torch.float32


def energy(x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> tuple[Tensor, Tensor]:
    plan, filters = designed(packed, framing, slopes), fields(array(packed))
    square = filters.amplitude**2
    factors = square[None]
    if any(slopes):
        by_shape = 2 * square * filters.order / filters.decay
        factors = np.array([square, *[2 * square] * slopes.order, *[by_shape] * (2 * slopes.shape)])
    out = empty((len(x), len(square), framing.count))
    planes = empty((slopes.planes, *out.shape))
    shared = _shared(x, plan, framing) | {"out": out, "slopes": planes, "factors": factors}
    shared |= {"by_order": (0,) * slopes.order, "by_shape": (0,) * slopes.shape}
    most = min(-(-max(_STRETCH, 10 * max(plan.memory.tolist(), default=0)) // framing.hop), _MAX_FRAMES)
    stretches = _stretches(framing.count, most, len(x) * len(plan.members), 1)
    size = CHUNK + (2 * MOST + (CHUNK + stretches[0][1]) * len(factors)) * LANES

    jobs = []
    for sections, groups in plan.kinds.items():
        tasks = np.array([(item, group, *span) for item in range(len(x)) for span in stretches for group in groups])
        jobs += [(sections, tasks[part]) for part in shares(len(tasks), 4)]
    run(lambda job: kernels.energy(**shared, sections=job[0], tasks=job[1], scratch=aligned(size)), jobs)
    if len(plan.unfitted):
        found = fft.energy(x, packed[:, torch.from_numpy(plan.unfitted)], framing, slopes)
        out[:, plan.unfitted], planes[:, :, plan.unfitted] = map(array, found)
    return torch.from_numpy(out), torch.from_numpy(planes)


def input_gradient(grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes) -> Tensor:
    plan, factors = designed(packed, framing, slopes), 2 * fields(array(packed)).amplitude ** 2
    out, longest = x.new_zeros(x.shape), max(plan.memory.tolist(), default=0)
    shared = _shared(x, plan, framing) | {"out": out.numpy(), "grad": array(grad), "factors": factors}
    stretches = _stretches(x.size(1), max(_STRETCH // 2, 8 * longest), len(x), CHUNK)
    tasks = np.array([(item, *span) for item in range(len(x)) for span in stretches])
    size = CHUNK + (1 + CHUNK + 2 * (stretches[0][1] + longest + 2 * CHUNK)) * LANES

    def work(part: slice) -> None:
        scratch = aligned(size)
        for sections, groups in plan.kinds.items():
            kernels.input_gradient(
                **shared, tasks=tasks[part], groups=np.array(groups), scratch=scratch, sections=sections
            )

    run(work, shares(len(tasks)))
    if len(plan.unfitted):
        which = torch.from_numpy(plan.unfitted)
        out += fft.input_gradient(grad[:, which], x, packed[:, which], framing, slopes)
    return out
