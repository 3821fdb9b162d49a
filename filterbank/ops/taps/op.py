"""Taps and norms as ``torch.library`` operations, on packed :class:`Filters`."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ...backends import modes
from ...backends.choice import Dispatcher
from ...backends.operations import differentiable, operation
from ...core.filters import Recipe, unpack
from . import reference


class Backend(Protocol):
    def supports(self, x: Tensor, recipe: Recipe) -> bool:
        """Can it make these taps, on the device and in the dtype of ``x``?"""

    def log_norm(self, packed: Tensor, size: int, norm: str) -> tuple[Tensor, Tensor]:
        """``log Z``, and its slopes, packed like the filters. The norm may also be "even"."""

    def taps(self, packed: Tensor, size: int, analytic: bool, dtype: torch.dtype) -> Tensor:
        """As ``reference.parts``, with ``Z = 1``."""

    def gradients(self, grad: Tensor, packed: Tensor) -> Tensor:
        """The packed filters' gradient, from that of the taps."""


ENGINES = {"auto": ("triton", "cpu"), "fft": ("cpu",), "recursive": ("cpu",), "triton": ("triton",)}
DISPATCH = Dispatcher[Backend](__name__, ENGINES)


@operation("log_norm", lambda packed, *_: (packed.new_empty(packed.size(1)), packed.new_empty(packed.shape)))
def log_norm(packed: Tensor, size: int, found: Tensor | None, norm: str, backend: str) -> tuple[Tensor, Tensor]:
    if backend == "reference":  # Each norm depends on its own filter alone, so one backward pass finds every slope.
        return modes.pulled_back(
            lambda rows: _plain_norm(rows, size, found, norm, ""), [packed], torch.ones_like(packed[0])
        )  # type: ignore[return-value]
    return DISPATCH.load(backend).log_norm(packed, size if found is None else int(found), norm)


def _plain_norm(packed: Tensor, size: int, found: Tensor | None, norm: str, backend: str) -> Tensor:
    return reference.log_norm(Recipe(unpack(packed), size if found is None else int(found), norm, []))


@operation(
    "taps", lambda packed, size, analytic, dtype, _: packed.new_empty(1 + analytic, packed.size(1), size, dtype=dtype)
)
def taps(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype, backend: str) -> Tensor:
    return DISPATCH.load(backend).taps(packed, size, analytic, dtype)


def _plain_taps(packed: Tensor, size: int, analytic: bool, dtype: torch.dtype, backend: str = "") -> Tensor:
    return reference.parts(Recipe(unpack(packed), size, "none", []), analytic).to(dtype)


@operation("taps_backward", lambda _, packed, backend: packed.new_empty(packed.shape))
def taps_backward(grad: Tensor, packed: Tensor, backend: str) -> Tensor:
    if backend == "reference":
        return modes.pulled_back(
            lambda rows: _plain_taps(rows, grad.size(2), len(grad) == 2, grad.dtype), [packed], grad
        )[1]
    return DISPATCH.load(backend).gradients(grad, packed)


differentiable(log_norm, [0], _plain_norm, lambda grad, *rest: [grad * rest[-1]], keeps_output=lambda *_: True)
differentiable(taps, [0], _plain_taps, lambda grad, _, packed, *rest: [taps_backward(grad, packed, rest[-1])])


class Folded(torch.autograd.Function):
    """Analytic taps that the CPU's kernels fold as they make them."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor, size: int, period: int, dtype: torch.dtype) -> Tensor:
        ctx.size, ctx.kernels = size, DISPATCH.load("cpu")
        ctx.save_for_backward(packed)
        return ctx.kernels.taps(packed, size, True, dtype, period)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if not torch.is_grad_enabled():
            return ctx.kernels.gradients(grad, *ctx.saved_tensors, ctx.size), None, None, None

        def plain(packed: Tensor) -> Tensor:
            return reference.folded(_plain_taps(packed, ctx.size, True, grad.dtype), grad.size(2))

        return *modes.differentiable_grads(plain, ctx.saved_tensors, [True], grad), None, None, None
