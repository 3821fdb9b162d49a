"""The recursion on a CPU, in float32: the work is cut into tasks here, and run by the compiled kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....backends.cpu.runtime import array, constant, empty, run, thread_count
from ....core import gammatone
from ....core.filters import Recipe
from ...taps.cpu import fields
from .. import fft
from ..framing import FLOOR, Framing, Slopes, steep
from ..sections import CLOSE, LOUD, Accuracy
from . import gradient, kernels
from .design import Design, design
from .table import CHUNK
from .windows import windows

_STRETCH = 2**15  # samples, unless the filters ring for so long that starting early would cost over a tenth
_MAX_FRAMES = 2**12
_BACKWARDS = 2**14  # samples in a stretch of the input's gradient, whose read-outs wait in memory


def _stretch(length: int, most: int, others: int, step: int) -> int:
    """The size of even pieces, a multiple of ``step``, and few enough for the threads to finish together."""
    pieces, threads = -(-length // most), thread_count()
    if others < 4 * threads and others % threads and length > most // 4:
        pieces = -(-pieces // threads) * threads
    return -(-length // (pieces * step)) * step


def designed(packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE) -> Design:
    filters = fields(array(packed))
    shape = b"".join(
        row.tobytes() for row in (filters.order, filters.decay, filters.omega, filters.chirp) if row is not None
    )
    rest = framing.win, slopes.order or slopes.shape, accuracy
    plan = design(shape, len(filters.order), framing.size, *rest)
    order, decay = filters.order, filters.decay
    if len(plan.unfitted) and not gammatone.outgrown(torch.from_numpy(order), torch.from_numpy(decay), framing.size):
        # Far down a narrow filter's skirts, the fit sees even a cut that is 110 dB down. Take such filters as endless.
        return design(shape, len(filters.order), 2 * framing.size, *rest)
    return plan


def _run(kernel: Any, plan: Design, tasks: int, room: int, **arguments: Any) -> None:
    """Have each thread take tasks from the kernel, for each length of cascade in turn."""
    arguments |= {"coefficients": plan.coefficients, "members": plan.members, "memory": plan.memory}
    counters = np.zeros((len(plan.kinds), 1), np.int64)

    def work(_: int) -> None:
        scratch = empty(room)
        for taken, (sections, groups) in zip(counters, plan.kinds.items(), strict=True):
            kernel(**arguments, strides=plan.strides, groups=groups, taken=taken, scratch=scratch, sections=sections)

    run(work, range(min(thread_count(), tasks)))


def _shared(x: Tensor, plan: Design, framing: Framing) -> dict[str, Any]:
    weights, places, lagged = windows(plan, framing)
    pooling = {"window": weights, "places": places, "lagged": lagged, "hop": framing.hop, "end": framing.end}
    return {"x": array(x), "chirped": plan.chirped, **pooling}


def _unfitted(plan: Design, packed: Tensor, framing: Framing) -> tuple[Tensor, Framing]:
    lags = [framing.lags[c] for c in plan.unfitted] if framing.lags else []
    return packed[:, torch.from_numpy(plan.unfitted)], framing._replace(lags=lags)


def _too_steep(x: Tensor, slopes: Slopes) -> bool:
    return slopes.audio and max(array(x).max(), -array(x).min()) > LOUD and bool(steep(x, LOUD).any())


def supports(x: Tensor, recipe: Recipe, framing: Framing) -> bool:
    return x.dtype == torch.float32


def energy(
    x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> tuple[Tensor, Tensor]:
    if _too_steep(x, slopes):
        return fft.energy(x, packed, framing, slopes)
    plan, filters = designed(packed, framing, slopes, accuracy), fields(array(packed))
    square = filters.amplitude**2
    factors = square[None]
    if slopes.order or slopes.shape:
        by_order = [2 * square, *[-2 * square] * len(plan.chirped)]
        by_shape = [2 * square * filters.order / filters.decay] * 2
        factors = np.array([square, *by_order * slopes.order, *by_shape * slopes.shape])
    out = empty((len(x), len(square), framing.count))
    planes = empty((len(factors) - 1, *out.shape))
    most = min(-(-max(_STRETCH, 10 * max(plan.memory.tolist(), default=0)) // framing.hop), _MAX_FRAMES)
    stretch = _stretch(framing.count, most, len(x) * len(plan.members), 1)
    own = {"out": out, "slopes": planes, "factors": factors, "stretch": stretch}
    flags = {"by_order": constant(slopes.order), "by_shape": constant(slopes.shape)}
    tasks, room = len(x) * len(plan.members) * -(-framing.count // stretch), kernels.energy_room(stretch, len(factors))
    _run(kernels.energy, plan, tasks, room, **_shared(x, plan, framing), **own, **flags)
    if len(plan.unfitted):
        found = fft.energy(x, *_unfitted(plan, packed, framing), slopes)
        out[:, plan.unfitted], planes[:, :, plan.unfitted] = map(array, found)
    return torch.from_numpy(out), torch.from_numpy(planes)


def input_gradient(
    grad: Tensor, x: Tensor, packed: Tensor, framing: Framing, slopes: Slopes, accuracy: Accuracy = CLOSE
) -> Tensor:
    if _too_steep(x, slopes):
        return fft.input_gradient(grad, x, packed, framing, slopes)
    plan = designed(packed, framing, slopes, accuracy)
    out, _ = _backwards(plan, x, grad, packed, framing, np.full(len(x), framing.count), None)
    if len(plan.unfitted):
        out += fft.input_gradient(
            grad[:, torch.from_numpy(plan.unfitted)], x, *_unfitted(plan, packed, framing), slopes
        )
    return out


def distance(
    x: Tensor, target: Tensor, packed: Tensor, framing: Framing, counts: Tensor, root: float, accuracy: Accuracy
) -> tuple[float, Tensor] | None:
    """What :func:`..distance.distance` returns, and its gradient in ``x``; or ``None`` if the recursion won't do."""
    plan = designed(packed, framing, Slopes(), accuracy)
    if len(plan.unfitted) or _too_steep(x, Slopes(audio=True)):
        return None
    gradients, total = _backwards(plan, x, target, packed, framing, array(counts), root)
    return total, gradients


def _backwards(
    plan: Design, x: Tensor, given: Tensor, packed: Tensor, framing: Framing, counts: np.ndarray, root: float | None
) -> tuple[Tensor, float]:
    reach = max(plan.memory.tolist(), default=0) + framing.win + max(framing.lags, default=0)
    stretch = _stretch(x.size(1), max(_BACKWARDS, 4 * reach), len(x), CHUNK)
    tasks, most = len(x) * -(-x.size(1) // stretch), (stretch + reach) // framing.hop + 2
    out, distances = x.new_zeros(x.shape), np.zeros(tasks)
    own = {"out": out.numpy(), "given": array(given), "factors": fields(array(packed)).amplitude ** 2, "frames": counts}
    own |= {"distances": distances, "root": root or 0.0, "floor": FLOOR, "compares": constant(root is not None)}
    room, sizes = gradient.room(stretch, reach, most), {"stretch": stretch, "most": most}
    _run(gradient.input_gradient, plan, tasks, room, **_shared(x, plan, framing), **own, **sizes)
    return out, float(distances.sum())
