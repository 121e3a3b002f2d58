"""Write LLVM code for what Numba cannot express, such as reading 16-bit floats.

Only LLVM's portable types appear in such code, and LLVM picks each processor's instructions.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

try:  # inside `try`, or Transformers would refuse to load the model without Numba
    import numba
    from llvmlite import binding, ir
    from numba.core import caching as caching
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError(f"the CPU kernels need Numba ({error})") from error

# Numba has no 16-bit floats, so their arrays hold one-field records that name the format.
FLOAT16, BFLOAT16 = (numba.from_dtype(np.dtype([(name, "u2")])) for name in ("half", "bfloat"))

TARGET = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
FEATURES = TARGET[2].split(",")
# Without the instruction, LLVM would call a conversion routine that Numba does not link.
HAS_FLOAT16 = "+f16c" in FEATURES or not binding.get_process_triple().startswith("x86")

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Matrix:
    """A two-dimensional array, as seen by the code being generated. Its rows are contiguous."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.rows, self.columns = cgutils.unpack_tuple(builder, self.array.shape)
        self.row_bytes = builder.extract_value(self.array.strides, 0)
        stored = {FLOAT16: ir.HalfType(), BFLOAT16: ir.IntType(16)}
        self.item = stored.get(kind.dtype) or context.get_data_type(kind.dtype)

    def at(self, row: Any, column: Any, count: Any = None) -> Any:
        """The address of `count` items in a row, checked if Numba's bounds checks are on."""
        context, builder = self.context, self.builder
        if context.enable_boundscheck:
            last = builder.add(column, builder.sub(count or I64(1), I64(1)))
            limits = (row, self.rows), (column, self.columns), (last, self.columns)
            outside = reduce(builder.or_, (builder.icmp_unsigned(">=", *pair) for pair in limits))
            with cgutils.if_unlikely(builder, outside):  # one branch for all, to compile quickly
                context.call_conv.return_user_exc(builder, IndexError, ("outside the matrix",))
        return builder.gep(self.row_start(row, self.item), [column])

    def row_start(self, row: Any, item: Any) -> Any:
        builder = self.builder
        data = builder.bitcast(self.array.data, I8.as_pointer())
        start = builder.gep(data, [builder.mul(row, self.row_bytes)])
        return builder.bitcast(start, item.as_pointer())

    def load(self, row: Any, column: Any, lanes: int) -> Any:
        """A vector of items, widened to float32 or int32."""
        builder = self.builder
        stored = ir.VectorType(self.item, lanes)
        address = builder.bitcast(self.at(row, column, I64(lanes)), stored.as_pointer())
        items = builder.load(address, align=1)
        floats, integers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
        if self.kind.dtype == BFLOAT16:  # it is the upper half of a float32
            upper = builder.shl(builder.zext(items, integers), integers([16] * lanes))
            return builder.bitcast(upper, floats)
        if self.kind.dtype == FLOAT16:
            return builder.fpext(items, floats)
        return items if self.item == F32 else builder.sext(items, integers)


def generated(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)`, which writes LLVM code, into a function for kernels.

    Kernels pass the arguments as one tuple. Arrays arrive as `Matrix`, and integers as int64.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
            arguments = [_convert(context, builder, kind, value) for kind, value in given]
            return emit(builder, *arguments) or context.get_dummy_value()

        return intrinsic(lambda _, arguments: (result(arguments), generate))

    return decorate


def _convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, numba.types.Array):
        return Matrix(context, builder, kind, value)
    wanted = numba.int64 if isinstance(kind, numba.types.Integer) else numba.float32
    return context.cast(builder, value, kind, wanted)


@generated(numba.float32)
def item(builder: Any, matrix: Matrix, row: Any, column: Any) -> Any:
    """One item of a matrix of any type, as float32."""
    return builder.extract_element(to_float(builder, matrix.load(row, column, 1)), I32(0))


@generated(numba.void)
def put(builder: Any, matrix: Matrix, row: Any, column: Any, value: Any) -> None:
    """Set one item of a float32 or float16 matrix."""
    builder.store(builder.fptrunc(value, matrix.item), matrix.at(row, column))


@generated(numba.float32)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """Like `max`, but free to overlook a NaN, which lets a loop's running maximum vectorise."""
    return builder.select(builder.fcmp_ordered(">", a, b, flags=["nnan"]), a, b, flags=["nnan"])


def to_float(builder: Any, vector: Any) -> Any:
    floats = ir.VectorType(F32, vector.type.count)
    return vector if vector.type == floats else builder.sitofp(vector, floats)
