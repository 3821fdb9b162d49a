"""Functions of each lane of a float32 vector, and tiles of rows turned so that each row has a lane."""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .runtime import helper, intrinsic
from .simd import LANES, VECTOR, compact, load, pointer, store, transpose, vector

TILE = LANES * LANES  # floats
_WHOLE = ir.VectorType(ir.IntType(32), LANES)
_ROOT_HALF = 0x3F3504F3  # as a bit pattern


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), args)


def _all(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _polynomial(builder: Any, x: Any, highest_first: list[float]) -> Any:
    value = _all(VECTOR, highest_first[0])
    for coefficient in highest_first[1:]:
        value = _call(builder, "fmuladd", value, x, _all(VECTOR, coefficient))
    return value


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return vector(vector), lambda c, builder, s, args: _call(builder, "sqrt", *args)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``then`` where ``a < b``, and ``otherwise`` elsewhere, which includes NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return vector(vector, vector, vector, vector), emit


@intrinsic
def log2(_: Any, x: Any) -> Any:
    """For positive ``x``. Zero gives -127, and what is not finite gives NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, one = builder.bitcast(args[0], _WHOLE), _all(VECTOR, 1.0)
        power = builder.ashr(builder.sub(bits, _all(_WHOLE, _ROOT_HALF)), _all(_WHOLE, 23))
        near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _all(_WHOLE, 23))), VECTOR)
        ratio = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n / math.log(2) for n in (7, 5, 3, 1)])
        whole = builder.fadd(builder.sitofp(power, VECTOR), builder.fsub(args[0], args[0]))
        return _call(builder, "fmuladd", series, ratio, whole)

    return vector(vector), emit


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """For ``x`` from -126 to 127."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = _call(builder, "rint", args[0])
        rest, exponent = builder.fsub(args[0], whole), builder.add(builder.fptosi(whole, _WHOLE), _all(_WHOLE, 127))
        scale = builder.bitcast(builder.shl(exponent, _all(_WHOLE, 23)), VECTOR)
        series = _polynomial(builder, rest, [math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1)])
        return builder.fmul(series, scale)

    return vector(vector), emit


@helper
def gather(tile: Any, rows: Any, length: int, start: int, shifts: Any) -> None:
    """Vector ``t`` of the tile gets sample ``start + shifts[lane] + t`` of each of ``LANES`` rows, or 0 outside."""
    compact()
    for lane in range(LANES):
        first, row = start + shifts[lane], pointer(rows, lane * length)
        if 0 <= first <= length - LANES:
            store(tile, lane * LANES, load(row, first))
        else:
            for t in range(LANES):
                tile[lane * LANES + t] = row[first + t] if 0 <= first + t < length else 0.0
    transpose(tile)


@helper
def scatter(tile: Any, rows: Any, length: int, start: int, shifts: Any) -> None:
    """The reverse of :func:`gather`. It spoils the tile."""
    compact()
    transpose(tile)
    for lane in range(LANES):
        first, row = start + shifts[lane], pointer(rows, lane * length)
        if 0 <= first <= length - LANES:
            store(row, first, load(tile, lane * LANES))
        else:
            for t in range(LANES):
                if 0 <= first + t < length:
                    row[first + t] = tile[lane * LANES + t]
