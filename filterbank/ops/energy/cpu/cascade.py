"""Operations on a cascade's states, held as a tuple of vectors. Its length is a type, so they unroll into registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....backends.cpu.runtime import intrinsic
from ....backends.cpu.simd import LANES, VECTOR, address, vector

_FUSE = ("contract",)


def _row(builder: Any, base: Any, row: int) -> Any:
    return builder.load(address(builder, base, ir.IntType(32)(row * LANES)), align=4)


def _product(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=_FUSE)


def _product_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused this way even where ``c`` is a product too."""
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), [a, b, c])


@intrinsic
def at_rest(_: Any, sections: Any) -> Any:
    """Zero states, as many as the tuple ``sections`` is long."""
    kind = types.UniTuple(vector, len(sections))
    return kind(sections), lambda context, builder, s, a: context.make_tuple(builder, kind, [VECTOR(None)] * len(kind))


@intrinsic
def recall(_: Any, base: Any, sections: Any) -> Any:
    """The states that ``park`` left at ``base``."""
    kind = types.UniTuple(vector, len(sections))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, kind, [_row(builder, args[0], k) for k in range(len(kind))])

    return kind(base, sections), emit


@intrinsic
def park(_: Any, base: Any, states: Any) -> Any:
    """Write the states to memory, which frees their registers for another cascade."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, state in enumerate(cgutils.unpack_tuple(builder, args[1])):
            builder.store(state, address(builder, args[0], ir.IntType(32)(k * LANES)), align=4)

    return types.void(base, states), emit


@intrinsic
def advance(_: Any, states: Any, poles: Any, value: Any) -> Any:
    """The states one sample on, with ``value`` fed to the first section. No section waits for another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old = cgutils.unpack_tuple(builder, args[0])
        fed, factors = [args[2], *old], cgutils.unpack_tuple(builder, args[1])
        # Last section first, so that each can stay in its register.
        new = [_product_plus(builder, factors[k], old[k], fed[k]) for k in reversed(range(len(old)))]
        return context.make_tuple(builder, states, new[::-1])

    return states(states, poles, vector), emit


@intrinsic
def retreat(_: Any, states: Any, poles: Any) -> Any:
    """The transpose of ``advance``: each section is fed by the one after it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, factors = cgutils.unpack_tuple(builder, args[0]), cgutils.unpack_tuple(builder, args[1])
        new = [_product_plus(builder, factors[k], old[k], old[k + 1]) for k in range(len(old) - 1)]
        return context.make_tuple(builder, states, [*new, builder.fmul(factors[-1], old[-1])])

    return states(states, poles), emit


@intrinsic
def inject(_: Any, states: Any, weights: Any, value: Any) -> Any:
    """The transpose of ``weigh``: each state gets its weight times ``value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old = cgutils.unpack_tuple(builder, args[0])
        new = [_product_plus(builder, _row(builder, args[1], k), args[2], state) for k, state in enumerate(old)]
        return context.make_tuple(builder, states, new)

    return states(states, weights, vector), emit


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
