"""A recipe's taps, and its norms."""

import torch
from torch import Tensor

from ...backends import modes
from ...core.filters import Filters, Recipe, pack, unpack
from . import op, reference


def taps(recipe: Recipe, dtype: torch.dtype, analytic: bool, engine: str) -> Tensor:
    """``(C, K)`` taps of the real type ``dtype``; if ``analytic``, of the complex type that goes with it."""
    found = parts(recipe, dtype, analytic, engine)
    return torch.complex(found[0], found[1]) if analytic else found.squeeze(0)


def parts(recipe: Recipe, dtype: torch.dtype, analytic: bool, engine: str) -> Tensor:
    """The same as ``(1, C, K)``; or, if ``analytic``, as ``(2, C, K)`` real and imaginary parts."""
    if not torch.jit.is_scripting():
        backend = _choose(recipe, engine)
        if backend != "reference":
            return op.taps(pack(normalised(recipe, engine).filters), recipe.size, analytic, dtype, backend)
    return reference.parts(recipe, analytic).to(dtype)


def folded(recipe: Recipe, dtype: torch.dtype, period: int, engine: str) -> Tensor:
    """Analytic :func:`parts`, folded to ``period`` taps. They have the same response at the bins of that size."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if modes.eager() and _choose(recipe, engine) == "cpu":
            return op.Folded.apply(pack(normalised(recipe, engine).filters), recipe.size, period, dtype)
    return reference.folded(parts(recipe, dtype, True, engine), period)


def normalised(recipe: Recipe, engine: str) -> Recipe:
    """The recipe for the same taps with ``Z`` folded into the amplitudes, so that its norm is "none"."""
    return recipe if recipe.norm == "none" else _divided(recipe, _log_norm(recipe, recipe.norm, engine))


def evened(recipe: Recipe, engine: str) -> Recipe:
    """As :func:`normalised` under "peak", for filters whose analytic output is what counts.

    That norm is of the real filter. Near Nyquist its mirror image interferes with it, and making up for that puts the
    analytic output off by as much as 3 dB. A filter that is over 0.8 dB off gets the norm "analytic" instead. One
    that is under 0.4 dB off is left alone, and between the two it changes gradually.
    """
    return _divided(recipe, _log_norm(recipe, "even", engine))


def _divided(recipe: Recipe, log_norm: Tensor) -> Recipe:
    f = recipe.filters
    filters = Filters(f.amplitude * (-log_norm).exp(), f.order, f.decay, f.omega, f.phase, f.chirp)
    return Recipe(filters, recipe.size, "none", recipe.ends, recipe.found)


def _log_norm(recipe: Recipe, norm: str, engine: str) -> Tensor:
    if not torch.jit.is_scripting():
        backend, filters = _choose(recipe, engine), recipe.filters
        if backend != "reference" or recipe.found is not None:
            return op.log_norm(pack(filters), recipe.size, recipe.found, norm, backend)[0]
    return reference.log_norm(Recipe(recipe.filters, recipe.size, norm, recipe.ends, None))


def gradients(grad: Tensor, packed: Tensor, engine: str) -> Tensor:
    """That of packed filters whose norm is folded in, from that of their real or analytic taps."""
    backend = _choose(Recipe(unpack(packed), grad.size(1), "none", []), engine)
    rows = torch.stack([grad.real, grad.imag]) if grad.is_complex() else grad[None]
    return op.taps_backward(rows, packed, backend)


def _choose(recipe: Recipe, engine: str) -> str:
    if modes.portable() or modes.transformed():
        return "reference"
    return op.DISPATCH.supporting(engine, recipe.filters.order, recipe)
