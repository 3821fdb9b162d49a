"""Registering functions as ``torch.library`` operations, which ``torch.compile`` keeps whole, and their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import modes


def operation(name: str, blank: Callable[..., Any], *tags: Any) -> Callable[[Callable[..., Any]], Any]:
    """``blank`` makes empty results from the same arguments. ``custom_op`` is dearer, and imports the compiler."""

    def register(function: Callable[..., Any]) -> Any:
        torch.library.define(f"filterbank::{name}", torch.library.infer_schema(function, mutates_args=()), tags=tags)
        torch.library.impl(f"filterbank::{name}", "default", function)
        torch.library.register_fake(f"filterbank::{name}", blank)
        return getattr(torch.ops.filterbank, name).default

    return register


def gradient_like(tensor: Tensor, wanted: bool) -> Tensor:
    """An operation must return tensors, so a gradient that is not wanted is an empty one."""
    return tensor.new_empty(tensor.shape if wanted else (0,))


def differentiable(
    op: Any, moving: Sequence[int], plain: Callable[..., Tensor], fast: Callable[..., Sequence[Any]],
    keeps_output: Callable[..., bool] = lambda *_: False,
) -> None:  # fmt: skip
    """Give an operation gradients in the arguments at the places ``moving``. Any output but its first has none.

    Args:
        op: The operation.
        moving: Those places.
        plain: The first output in plain torch, from the same arguments. It serves a second derivative.
        fast: From the output's gradient, which gradients are wanted, and those arguments, to the gradients.
        keeps_output: From those arguments, whether ``fast`` also takes the outputs, after them.
    """

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        values = *inputs, *outputs * keeps_output(*inputs)
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        ctx.count, ctx.settings = len(inputs), [_without_tensors(value) for value in values]
        ctx.save_for_backward(*(part for value in values for part in _parts(value) if isinstance(part, Tensor)))

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
        saved, wanted = iter(ctx.saved_tensors), [ctx.needs_input_grad[place] for place in moving]
        values = [_with_tensors(value, saved) for value in ctx.settings]
        inputs = values[: ctx.count]

        def of_moving(*tensors: Tensor) -> Tensor:
            return plain(*(dict(enumerate(inputs)) | dict(zip(moving, tensors, strict=True))).values())

        grads = [[None] * len(v) if isinstance(v, list) and all(map(torch.is_tensor, v)) else None for v in inputs]
        if grad is None:
            return tuple(grads)
        if torch.is_grad_enabled():
            found: Any = modes.differentiable_grads(of_moving, [inputs[place] for place in moving], wanted, grad)
        else:
            found = fast(grad, wanted, *values)
        for place, want, own in zip(moving, wanted, found, strict=True):
            grads[place] = own if want else None
        return tuple(grads)

    torch.library.register_autograd(op, backward, setup_context=keep)


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _without_tensors(value: Any) -> Any:
    """The class stands for each tensor, as those must be saved apart."""
    return (
        list(map(_without_tensors, value)) if isinstance(value, list) else Tensor if torch.is_tensor(value) else value
    )


def _with_tensors(value: Any, saved: Any) -> Any:
    if isinstance(value, list):
        return [_with_tensors(part, saved) for part in value]
    return next(saved) if value is Tensor else value
