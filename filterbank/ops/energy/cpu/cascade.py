"""Operations on a cascade's states, held as a tuple of vectors. Its length is a type, so they unroll into registers.

A filter has two cascades with the same poles, for the real and the imaginary part of its input at baseband. Short ones
are advanced together, since one alone would wait for its own results. Longer ones take turns, since both would not fit
in the registers. So ``states`` holds one or two parts, and each row of input or output has a vector for each part.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....backends.cpu.runtime import intrinsic
from ....backends.cpu.simd import LANES, VECTOR, address, vector

TOGETHER = 12 if LANES == 16 else 6  # the most sections at which both parts are held at once
_FUSE = ("contract",)


def _row(builder: Any, base: Any, row: int) -> Any:
    return builder.load(address(builder, base, ir.IntType(32)(row * LANES)), align=4)


def _put(builder: Any, base: Any, row: int, value: Any) -> None:
    builder.store(value, address(builder, base, ir.IntType(32)(row * LANES)), align=4)


def _product_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused this way even where ``c`` is a product too."""
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), [a, b, c])


def _parts(builder: Any, states: Any, sections: Any) -> list[list[Any]]:
    flat = cgutils.unpack_tuple(builder, states)
    return [flat[first : first + len(sections)] for first in range(0, len(flat), len(sections))]


def _rows(count: int, base: Any, sections: Any) -> Any:
    kind = types.UniTuple(vector, count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, kind, [_row(builder, args[0], k) for k in range(count)])

    return kind(base, sections), emit


@intrinsic
def per_section(_: Any, base: Any, sections: Any) -> Any:
    """The vectors at ``base``, as many as the tuple ``sections`` is long."""
    return _rows(len(sections), base, sections)


@intrinsic
def recall(_: Any, base: Any, sections: Any) -> Any:
    """The states that ``park`` left at ``base``: of one part, or of both."""
    return _rows(len(sections) * (2 if len(sections) <= TOGETHER else 1), base, sections)


@intrinsic
def park(_: Any, base: Any, states: Any) -> Any:
    """Write the states to memory, which frees their registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, state in enumerate(cgutils.unpack_tuple(builder, args[1])):
            _put(builder, args[0], k, state)

    return types.void(base, states), emit


@intrinsic
def advance(_: Any, states: Any, poles: Any, sample: Any, wave: Any) -> Any:
    """The states one sample on, with ``sample * wave`` fed to the first section. No section waits for another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts, factors = _parts(builder, args[0], poles), cgutils.unpack_tuple(builder, args[1])
        for k in reversed(range(len(poles))):  # Last section first, so that each can stay in its register.
            for index, part in enumerate(parts):
                fed = part[k - 1] if k else builder.fmul(args[2], _row(builder, args[3], index))
                part[k] = _product_plus(builder, factors[k], part[k], fed)
        return context.make_tuple(builder, states, [state for part in parts for state in part])

    return states(states, poles, vector, wave), emit


@intrinsic
def retreat(_: Any, states: Any, poles: Any) -> Any:
    """The transpose of ``advance``: each section is fed by the one after it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts, factors = _parts(builder, args[0], poles), cgutils.unpack_tuple(builder, args[1])
        for k, factor in enumerate(factors):
            for part in parts:
                last = k + 1 == len(part)
                part[k] = (
                    builder.fmul(factor, part[k]) if last else _product_plus(builder, factor, part[k], part[k + 1])
                )
        return context.make_tuple(builder, states, [state for part in parts for state in part])

    return states(states, poles), emit


@intrinsic
def read_out(_: Any, out: Any, states: Any, weights: Any, sections: Any) -> Any:
    """Write each part's weighted sum of states to ``out``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        parts = _parts(builder, args[1], sections)
        first = _row(builder, args[2], 0)
        sums = [builder.fmul(first, part[0]) for part in parts]
        for k in range(1, len(sections)):
            weight = _row(builder, args[2], k)
            sums = [_product_plus(builder, weight, part[k], total) for part, total in zip(parts, sums, strict=True)]
        for index, total in enumerate(sums):
            _put(builder, args[0], index, total)

    return types.void(out, states, weights, sections), emit


@intrinsic
def inject(_: Any, states: Any, weights: Any, values: Any, sections: Any) -> Any:
    """The transpose of ``read_out``: each state gets its weight times its part's vector at ``values``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = _parts(builder, args[0], sections)
        fed = [_row(builder, args[2], index) for index in range(len(parts))]
        for k in range(len(sections)):
            weight = _row(builder, args[1], k)
            for part, value in zip(parts, fed, strict=True):
                part[k] = _product_plus(builder, weight, value, part[k])
        return context.make_tuple(builder, states, [state for part in parts for state in part])

    return states(states, weights, values, sections), emit


@intrinsic
def share(_: Any, states: Any, wave: Any, sections: Any) -> Any:
    """The transpose of the feeding in ``advance``: what these parts give to a sample, in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = _parts(builder, args[0], sections)
        terms = [builder.fmul(_row(builder, args[1], k), part[0], flags=_FUSE) for k, part in enumerate(parts)]
        return builder.fadd(*terms, flags=_FUSE) if len(terms) > 1 else terms[0]

    return vector(states, wave, sections), emit
