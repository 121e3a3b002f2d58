"""The instructions with which the pool's threads share numbers and call kernels.

`read`, `write`, `replace` and `increment` act on the first number in a row. A thread that reads
what another has written also sees all of that thread's earlier writes. A plain store would not
promise that on Arm.
"""

from typing import Any

from .cpu_codegen import I64, Matrix, generated, ir, numba


@generated(numba.int64)
def read(builder: Any, numbers: Matrix, row: Any) -> Any:
    return builder.load_atomic(numbers.at(row, I64(0)), "acquire", align=8)


@generated(numba.void)
def write(builder: Any, numbers: Matrix, row: Any, value: Any) -> None:
    builder.store_atomic(value, numbers.at(row, I64(0)), "release", align=8)


@generated(numba.boolean)
def replace(builder: Any, numbers: Matrix, row: Any, old: Any, new: Any) -> Any:
    """Write `new` if the number is `old`, and tell whether it was."""
    return builder.extract_value(builder.cmpxchg(numbers.at(row, I64(0)), old, new, "seq_cst"), 1)


@generated(numba.int64)
def increment(builder: Any, numbers: Matrix, row: Any) -> Any:
    """Add 1, and return the new value."""
    return builder.add(
        builder.atomic_rmw("add", numbers.at(row, I64(0)), I64(1), "seq_cst"), I64(1)
    )


@generated(numba.void)
def pause(builder: Any, _: Matrix) -> None:
    builder.fence("seq_cst")  # a portable way to leave the core to its other hyperthread


@generated(numba.int64)
def address_of(builder: Any, matrix: Matrix) -> Any:
    return builder.ptrtoint(matrix.array.data, I64)


@generated(numba.int64)
def word(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(address, I64.as_pointer()), [index]))


@generated(numba.int64)
def call_address(builder: Any, address: Any, *arguments: Any) -> Any:
    function = builder.inttoptr(address, ir.FunctionType(I64, [I64] * 3).as_pointer())
    return builder.call(function, arguments)
