"""A recipe's taps, and its norms."""

import math

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Recipe, pack, unpack
from . import op, reference


def taps(recipe: Recipe, dtype: torch.dtype, analytic: bool, engine: str) -> Tensor:
    """``(C, K)`` taps of the real type ``dtype``; if ``analytic``, of the complex type that goes with it."""
    if not torch.jit.is_scripting():
        backend = _choose(recipe, engine)
        if backend != "reference":
            packed = pack(normalised(recipe, engine).filters)
            return _joined(op.taps(packed, recipe.size, analytic, dtype, backend), analytic)
    return _joined(reference.parts(recipe, analytic).to(dtype), analytic)


def normalised(recipe: Recipe, engine: str) -> Recipe:
    """The recipe for the same taps with ``Z`` folded into the amplitudes, so that its norm is "none"."""
    if recipe.norm == "none":
        return recipe
    if (backend := _choose(recipe, engine)) == "reference" and recipe.found is None:
        log_norm = reference.log_norm(recipe)
    elif backend == "reference":
        log_norm = op.log_norm(pack(recipe.filters), 0, recipe.found, recipe.norm, "plain")[0]
    elif recipe.norm == "analytic":  # The envelope's sum is its own response at 0 Hz.
        still = recipe.filters._replace(omega=0 * recipe.filters.omega, phase=0 * recipe.filters.phase)
        log_norm = op.log_norm(pack(still), recipe.size, recipe.found, "peak", backend)[0] - math.log(2)
    else:
        log_norm = op.log_norm(pack(recipe.filters), recipe.size, recipe.found, recipe.norm, backend)[0]
    amplitude = recipe.filters.amplitude * (-log_norm).exp()
    return recipe._replace(filters=recipe.filters._replace(amplitude=amplitude), norm="none")


def gradients(grad: Tensor, packed: Tensor, engine: str) -> Tensor:
    """That of packed filters whose norm is folded in, from that of their real or analytic taps."""
    backend = _choose(Recipe(unpack(packed), grad.size(1), "none", []), engine)
    parts = torch.stack([grad.real, grad.imag]) if grad.is_complex() else grad[None]
    return op.taps_backward(parts, packed, "plain" if backend == "reference" else backend)


def _choose(recipe: Recipe, engine: str) -> str:
    if modes.portable() or modes.transformed():
        return "reference"
    return op.DISPATCH.supporting(engine, recipe.filters.order, recipe)


def _joined(parts: Tensor, analytic: bool) -> Tensor:
    return torch.complex(parts[0], parts[1]) if analytic else parts.squeeze(0)
