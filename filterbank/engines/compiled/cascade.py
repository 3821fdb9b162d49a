"""Operations on a cascade's states, held as a tuple of vectors. Its length is a type, so they unroll into registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .runtime import intrinsic
from .simd import LANES, VECTOR, address, vector

_FUSE = ("contract",)


def _row(builder: Any, base: Any, row: int) -> Any:
    return builder.load(address(builder, base, ir.IntType(32)(row * LANES)), align=4)


def _product(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=_FUSE)


@intrinsic
def at_rest(_: Any, sections: Any) -> Any:
    """Zero states, as many as the tuple ``sections`` is long."""
    kind = types.UniTuple(vector, len(sections))
    return kind(sections), lambda context, builder, s, a: context.make_tuple(builder, kind, [VECTOR(None)] * len(kind))


@intrinsic
def advance(_: Any, states: Any, poles: Any, value: Any) -> Any:
    """The states one sample on, with ``value`` fed to the first section. No section waits for another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old = cgutils.unpack_tuple(builder, args[0])
        new = [
            builder.fadd(_product(builder, _row(builder, args[1], k), state), fed, flags=_FUSE)
            for k, (state, fed) in enumerate(zip(old, [args[2], *old], strict=False))
        ]
        return context.make_tuple(builder, states, new)

    return states(states, poles, vector), emit


@intrinsic
def weigh(_: Any, states: Any, weights: Any) -> Any:
    """The weighted sum of the states."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [
            _product(builder, _row(builder, args[1], k), s)
            for k, s in enumerate(cgutils.unpack_tuple(builder, args[0]))
        ]
        result = terms[0]
        for term in terms[1:]:
            result = builder.fadd(term, result, flags=_FUSE)
        return result

    return vector(states, weights), emit


@intrinsic
def mix(_: Any, a: Any, x: Any, b: Any, y: Any) -> Any:
    """``a * x + b * y`` for vectors ``a`` and ``b`` and states ``x`` and ``y``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, args[1]), cgutils.unpack_tuple(builder, args[3]), strict=True)
        mixed = [
            builder.fadd(_product(builder, args[0], p), _product(builder, args[2], q), flags=_FUSE) for p, q in pairs
        ]
        return context.make_tuple(builder, x, mixed)

    return x(vector, x, vector, y), emit
