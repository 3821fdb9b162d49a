"""A wide float64 vector for Numba, to write short loops as single expressions.

Such code compiles several times as fast as loops that LLVM must vectorise and unroll by itself.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .runtime import intrinsic
from .simd import VectorType

WIDTH = 32
row = VectorType(types.float64, WIDTH)
_ROW = row.lowered


def _place(builder: Any, base: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(base, [builder.mul(index, index.type(WIDTH))]), _ROW.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), args, **options
    )


@intrinsic
def get(_: Any, base: Any, index: Any) -> Any:
    """Row ``index`` of those at the pointer ``base``."""
    return row(base, types.intp), lambda c, builder, s, args: builder.load(_place(builder, *args), align=8)


@intrinsic
def put(_: Any, base: Any, index: Any, value: Any) -> Any:
    """Write row ``index``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _place(builder, args[0], args[1]), align=8)

    return types.void(base, types.intp, row), emit


@intrinsic
def fill(_: Any, value: Any) -> Any:
    """One number in every place."""
    return row(types.float64), lambda c, builder, s, args: row.splat(builder, args[0])


@intrinsic
def root(_: Any, values: Any) -> Any:
    """Each one's square root."""
    return row(row), lambda c, builder, s, args: _call(builder, "sqrt", _ROW, *args)


@intrinsic
def size(_: Any, values: Any) -> Any:
    """Each one's absolute value."""
    return row(row), lambda c, builder, s, args: _call(builder, "fabs", _ROW, *args)


@intrinsic
def total(_: Any, values: Any) -> Any:
    """Their sum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _ROW.element, _ROW.element(-0.0), *args, fastmath=("reassoc",))

    return types.float64(row), emit


@intrinsic
def greatest(_: Any, values: Any) -> Any:
    """The greatest that is not NaN."""
    return types.float64(row), lambda c, builder, s, args: _call(builder, "vector.reduce.fmax", _ROW.element, *args)
