"""An explicit float32 vector type for Numba, so that hot loops keep their state in registers.

LLVM lowers the vectors to whatever the CPU has. Memory is reached through raw pointers, which are neither checked nor
reference-counted: take them only from contiguous arrays that the Python caller keeps alive.
"""

import math
import operator
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .runtime import empty, inline, intrinsic

_X86 = platform.machine().lower() in ("x86_64", "amd64")
_CHOSEN = getattr(config, "CPU_FEATURES", None)
_FEATURES = binding.get_host_cpu_features().flatten() if _X86 and _CHOSEN is None else _CHOSEN
LANES = 16 if "+avx512f" in (_FEATURES or "") else 8

LINE = 16  # floats in a cache line
FLUSH = 0x8040  # flush-to-zero and denormals-are-zero, in the MXCSR register

_INT = ir.IntType(32)


class VectorType(types.Type):
    """``lanes`` floats, on which ``+``, ``-``, ``*`` and ``/`` work."""

    def __init__(self, scalar: Any, lanes: int) -> None:
        self.bits, self.lanes = scalar.bitwidth, lanes
        super().__init__(name=f"{scalar}x{lanes}")

    @property
    def lowered(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.bits == 32 else ir.DoubleType(), self.lanes)

    def splat(self, builder: Any, value: Any) -> Any:
        first = builder.insert_element(ir.Constant(self.lowered, ir.Undefined), value, _INT(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, self.lanes), None))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.lowered)


vector = VectorType(types.float32, LANES)
VECTOR = vector.lowered


def aligned(*shape: int) -> np.ndarray:
    """An unfilled float32 array that starts on a cache line."""
    size = math.prod(shape)
    raw = empty(size + 16)
    skip = -raw.__array_interface__["data"][0] % 64 // 4
    return raw[skip : skip + size].reshape(shape)


def _lanes(indices: list[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(_INT, LANES), indices)


def address(builder: Any, base: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), VECTOR.as_pointer())


@intrinsic
def pointer(_: Any, values: Any, offset: Any) -> Any:
    """The address of element ``offset`` of a contiguous array, or of the element that far past a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = (
            context.make_array(values)(context, builder, args[0]).data if isinstance(values, types.Array) else args[0]
        )
        return builder.gep(base, [args[1]])

    return types.CPointer(values.dtype)(values, types.intp), emit


@intrinsic
def load(_: Any, base: Any, index: Any) -> Any:
    """The vector that starts at ``base[index]``."""
    return vector(base, types.intp), lambda c, builder, s, args: builder.load(address(builder, *args), align=4)


@intrinsic
def store(_: Any, base: Any, index: Any, value: Any) -> Any:
    """Write a vector from ``base[index]`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(builder, args[0], args[1]), align=4)

    return types.void(base, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, place: Any) -> Any:
    """Start to bring the line at ``place`` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(args[0], byte), _INT(0), _INT(2), _INT(1)])

    return types.void(place), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return vector(types.float32), lambda c, builder, s, args: vector.splat(builder, args[0])


@intrinsic
def totals(_: Any, base: Any) -> Any:
    """The sums of the lanes of the ``LANES`` vectors at ``base``, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(address(builder, args[0], _INT(row * LANES)), align=4) for row in range(LANES)]
        while len(rows) > 1:  # Each step halves the rows, by shuffles that are one instruction on any CPU.
            half = len(rows) // 2
            orders = [_lanes([(i & ~half | side) + LANES * bool(i & half) for i in range(LANES)]) for side in (0, half)]
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.fadd(*(builder.shuffle_vector(*pair, order) for order in orders)) for pair in pairs]
        return rows[0]

    return vector(base), emit


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Add 1 to an int64 that threads share, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def on_a_line(_: Any, base: Any) -> Any:
    """The first cache line's start from ``base`` on. It is at most ``LINE`` floats further."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        skip = builder.lshr(builder.and_(builder.neg(builder.ptrtoint(args[0], word)), word(63)), word(2))
        return builder.gep(args[0], [skip])

    return base(base), emit


@intrinsic
def transpose(_: Any, base: Any) -> Any:
    """Transpose the ``LANES`` by ``LANES`` matrix at ``base`` in place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = [address(builder, args[0], _INT(row * LANES)) for row in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        half = LANES // 2
        zips = [_lanes([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for place, row in zip(places, rows, strict=True):
            builder.store(row, place, align=4)

    return types.void(base), emit


@intrinsic
def compact(_: Any) -> Any:
    """Keep LLVM from unrolling or vectorising the calling function's loops, where that would only slow compiling."""
    return types.void(), lambda c, builder, s, args: builder.function.attributes.add("optsize")


def _control_register(builder: Any, name: str, slot: Any) -> None:
    byte = ir.IntType(8).as_pointer()
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), [byte]), name)
    builder.call(function, [builder.bitcast(slot, byte)])


@intrinsic
def set_flush(_: Any, bits: Any) -> Any:
    """Set this thread's flush-to-zero bits and return the old ones. Only x86 is slow on denormals, so only it obeys."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _X86:
            return args[0]
        slot = cgutils.alloca_once(builder, _INT)
        _control_register(builder, "llvm.x86.sse.stmxcsr", slot)
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, _INT(~FLUSH)), args[0]), slot)
        _control_register(builder, "llvm.x86.sse.ldmxcsr", slot)
        return builder.and_(old, _INT(FLUSH))

    return types.int32(types.int32), emit


def _define(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, VectorType) and a == b else None)
    lower_builtin(function, VectorType, VectorType)(
        lambda c, builder, s, args: getattr(builder, instruction)(*args, flags=("contract",))
    )


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@inline
def times(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """``(a + ib)(c + id)``."""
    return a * c - b * d, a * d + b * c


@inline
def times_conj(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """``(a + ib)(c - id)``."""
    return a * c + b * d, b * c - a * d
