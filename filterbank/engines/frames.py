"""Frame energies as ``torch.library`` operations: a lean one, and one that keeps what backward needs."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import blockwise, modes
from .framing import Framing


def energy(x: Tensor, table: Tensor, framing: Framing, by_order: bool, by_shape: bool, engine: str) -> Tensor:
    """``(B, C, count)`` from ``(B, T)``. The flags say whether the order, and decay or omega, can need gradients."""
    with modes.full_precision(x):
        if x.size(0) == 0 or framing.count == 0:
            return (x.sum(1)[:, None, None] * table.sum(0).to(x.dtype)[:, None]).expand(-1, -1, framing.count)
        if modes.transformed():
            return blockwise.plain(x, table, framing)
        if modes.wants_grad(x, table):
            return energy_train_op(x, table, *framing, by_order, by_shape, engine)[0]
        return energy_op(x, table, *framing, engine)


def _backend(engine: str, x: Tensor, framing: Framing) -> ModuleType:
    """The recursions are float32, and accurate to match. Float64 goes by FFT, which keeps its precision."""
    if x.dtype == torch.float32 and engine == "recursive" and x.is_cpu:
        return modes.kernels("numba", "recursive")
    if x.dtype == torch.float32 and engine == "triton" and modes.kernels("triton", "frames").suits(framing):
        return modes.kernels("triton", "frames")
    return blockwise


def _lean(x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, engine: str) -> Tensor:
    framing = Framing(size, hop, win, end, count)
    return _backend(engine, x, framing).energy(x, table, framing, False, False)[0]


def _lean_fake(x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, engine: str) -> Tensor:
    return x.new_empty(x.size(0), table.size(1), count)


energy_op = modes.lean_op("energy", _lean, _lean_fake)


@torch.library.custom_op("filterbank::energy_train", mutates_args=())
def energy_train_op(
    x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, by_order: bool, by_shape: bool,
    engine: str,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    framing = Framing(size, hop, win, end, count)
    return _backend(engine, x, framing).energy(x, table, framing, by_order, by_shape)


@energy_train_op.register_fake
def _(
    x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, by_order: bool, by_shape: bool,
    engine: str,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shape = x.size(0), table.size(1), count
    return x.new_empty(shape), x.new_empty(by_order + 2 * by_shape, *shape)


@torch.library.custom_op("filterbank::energy_input_backward", mutates_args=())
def input_backward_op(
    grad: Tensor, x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, slopes: bool,
    engine: str,
) -> Tensor:  # fmt: skip
    framing = Framing(size, hop, win, end, count)
    with modes.full_precision(x):
        return _backend(engine, x, framing).input_gradient(grad, x, table, framing, slopes)


@input_backward_op.register_fake
def _(
    grad: Tensor, x: Tensor, table: Tensor, size: int, hop: int, win: int, end: int, count: int, slopes: bool,
    engine: str,
) -> Tensor:  # fmt: skip
    return x.new_empty(x.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, table, *framing, ctx.by_order, ctx.by_shape, ctx.engine = inputs
    ctx.framing = Framing(*framing)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, table, *(output if table.requires_grad else ()))


def _backward(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    x, table, *kept = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:2]
    grads: list[Tensor | None] = [None, None]
    if grad is not None and torch.is_grad_enabled():
        grads = modes.differentiable_grads(lambda a, b: blockwise.plain(a, b, ctx.framing), (x, table), wanted, grad)
    elif grad is not None:
        if wanted[0]:
            grads[0] = input_backward_op(grad, x, table, *ctx.framing, ctx.by_order or ctx.by_shape, ctx.engine)
        if wanted[1]:
            along, slopes = ((grad * part).sum((-3, -1)).to(table.dtype) for part in kept)
            amplitude = torch.where(table[0] == 0, 0.0, 2 * along / torch.where(table[0] == 0, 1.0, table[0]))
            # Rows that were not asked for stay zero, and so does that of the phase, which energy does not see.
            gaps = (0, 0, 1 - ctx.by_order, 3 - 2 * ctx.by_shape)
            grads[1] = torch.cat([amplitude[None], torch.nn.functional.pad(slopes, gaps)])
    return *grads, *[None] * 8


energy_train_op.register_autograd(_backward, setup_context=_keep)
