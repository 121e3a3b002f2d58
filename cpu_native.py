"""Compile kernels for their operands, and run a list of calls on several threads, outside Python.

Threads claim tasks one by one, and none is ever waited for unless it holds a task. So a core
that another program has taken costs its share of the work and no more.
"""

import hashlib
import inspect
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from .cpu_simd import BFLOAT16, FLOAT16, HAS_FLOAT16, I64, Matrix, generated, intrinsic, ir, numba

Operand = torch.Tensor | int | float

ITEM_TYPES = {
    torch.float32: numba.float32,
    torch.bfloat16: BFLOAT16,
    torch.int64: numba.int64,
    torch.int16: numba.int16,
    torch.int8: numba.int8,
    torch.bool: numba.uint8,
} | ({torch.float16: FLOAT16} if HAS_FLOAT16 else {})
OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"nnan", "nsz", "arcp", "contract", "reassoc"},
    "_nrt": False,  # kernels allocate nothing
}
CLAIMED, FINISHED, RELEASED, FAILED = range(4)  # counts of tasks; each has its own cache line
# A turn takes a few nanoseconds. A helper must bridge the search between two steps; the caller
# waits only for a task, and should soon offer its core to the thread that holds it.
CALLER_TURNS, HELPER_TURNS = 100_000, 1_000_000
# As text, because Numba inlines no call with *operands, and only inlined loops vectorise.
ENTRY = """
def entry(task, tasks, address):
    {0} = unpack(address, kinds)
    body(task, tasks, {0})
    return 1
"""


class Unsupported(Exception):
    """No kernel can do this, so torch must."""


def kernel(function: Callable[..., Any]) -> Any:
    """Mark a kernel, or a piece of one. It is compiled when first used, and cached on disk."""
    return numba.njit(inline="always", **OPTIONS)(function)


class Call:
    """A kernel bound to its operands, which must outlive it. Their last axis is contiguous."""

    def __init__(self, function: Any, tasks: int, operands: Sequence[Operand]) -> None:
        kinds: list[Any] = []
        words: list[int] = []
        for operand in operands:
            if isinstance(operand, torch.Tensor):
                shape, strides = operand.shape, operand.stride()
                dense = strides[-1] == 1 or shape[-1] <= 1
                if not (operand.is_cpu and operand.dtype in ITEM_TYPES and dense):
                    raise Unsupported(f"a tensor of {operand.dtype} with strides {strides}")
                kinds.append((operand.dtype, len(shape)))
                size = operand.element_size()
                words += [operand.data_ptr(), *shape, *(size * step for step in strides[:-1])]
            else:
                kinds.append(type(operand))
                bits = struct.pack("d" if isinstance(operand, float) else "q", operand)
                words += struct.unpack("q", bits)
        self.tasks = tasks
        self.compiled = compile_kernel(function, tuple(kinds))
        self.words = np.array(words, np.int64)
        self.operands_address = self.words.ctypes.data


class Program:
    """Calls that run in order, the tasks of each one in parallel."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._table = torch.tensor(
            [
                (call.compiled.address, task, call.tasks, call.operands_address)
                for call in calls
                for task in range(call.tasks)
            ]
        )
        self._counts = np.zeros((4, 16), np.int64)
        self._work = Call(work, 1, [self._table, torch.from_numpy(self._counts)])
        self._helpers: list[Future[None]] = []

    def run(self, pool: Executor, helpers: int) -> None:
        self._counts[RELEASED, 0] = self._counts[FINISHED, 0] + len(self._table)
        self._helpers = [helper for helper in self._helpers if not helper.done()]
        with suppress(RuntimeError):  # no thread can start, as when Python exits: work alone
            while len(self._helpers) < helpers:
                self._helpers.append(pool.submit(self._join, 1))
        self._join(0)
        if self._counts[FAILED, 0]:
            raise RuntimeError("a CPU kernel failed")

    def dismiss(self) -> None:
        """Send the helpers away, and wait until none touches the operands."""
        self._counts[RELEASED, 0] = 0
        for helper in self._helpers:
            helper.result()

    def _join(self, thread: int) -> None:
        while True:
            self._work.compiled.ctypes(thread, 1, self._work.operands_address)  # frees the GIL
            if self._counts[FINISHED, 0] >= self._counts[RELEASED, 0]:
                return
            time.sleep(1e-5)  # the task that we wait for may need this core


@kernel
def work(thread: int, _: int, table: np.ndarray, counts: np.ndarray) -> None:
    """Run tasks until idle for long. Thread 0 returns as soon as all are done."""
    idle = 0
    while idle < (HELPER_TURNS if thread else CALLER_TURNS):
        ticket, finished = read((counts, CLAIMED)), read((counts, FINISHED))
        released = read((counts, RELEASED))
        if finished >= released and (thread == 0 or released == 0):
            return
        row = ticket % len(table)
        earlier_calls_done = finished >= ticket - table[row, 1]
        if ticket < released and earlier_calls_done and claim((counts, ticket)):
            if not call((table[row, 0], table[row, 1], table[row, 2], table[row, 3])):
                counts[FAILED, 0] = 1
            finish((counts,))
            idle = 0
        else:
            rest((counts,))
            idle += 1


@generated(numba.int64)
def read(builder: Any, counts: Matrix, which: Any) -> Any:
    return builder.load_atomic(counts.at(which, I64(0)), "acquire", align=8)


@generated(numba.boolean)
def claim(builder: Any, counts: Matrix, ticket: Any) -> Any:
    claimed = counts.at(I64(CLAIMED), I64(0))
    outcome = builder.cmpxchg(claimed, ticket, builder.add(ticket, I64(1)), "seq_cst")
    return builder.extract_value(outcome, 1)


@generated(numba.int64)
def finish(builder: Any, counts: Matrix) -> Any:
    return builder.atomic_rmw("add", counts.at(I64(FINISHED), I64(0)), I64(1), "seq_cst")


@generated(numba.void)
def rest(builder: Any, _: Matrix) -> None:
    builder.fence("seq_cst")  # a portable brake, which leaves the core to its other hyperthread


@generated(numba.int64)
def call(builder: Any, address: Any, *arguments: Any) -> Any:
    function = builder.inttoptr(address, ir.FunctionType(I64, [I64] * 3).as_pointer())
    return builder.call(function, arguments)


@intrinsic
def unpack(_: Any, address: Any, kinds: Any) -> Any:
    """The operands that `Call` wrote at `address`, as a tuple of Numba values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[0], I64.as_pointer())
        words = (builder.load(builder.gep(start, [I64(i)])) for i in range(1000))
        values = []
        for kind in signature.return_type:
            if isinstance(kind, numba.types.Array):
                array = context.make_array(kind)(context, builder)
                size = I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
                data = builder.inttoptr(next(words), array.data.type)
                shape = [next(words) for _ in range(kind.ndim)]
                strides = [*(next(words) for _ in range(kind.ndim - 1)), size]
                context.populate_array(
                    array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
                )
                values.append(array._getvalue())
            elif kind == numba.float32:
                number = builder.bitcast(next(words), ir.DoubleType())
                values.append(builder.fptrunc(number, ir.FloatType()))
            else:
                values.append(next(words))
        return context.make_tuple(builder, signature.return_type, values)

    return kinds.instance_type(address, kinds), generate


@cache
def compile_kernel(function: Any, kinds: tuple[Any, ...]) -> Any:
    """A C function (task, tasks, address of the operands) that returns 0 if the kernel raised."""
    scalars = {int: numba.int64, float: numba.float32}
    types = [scalars.get(k) or numba.types.Array(ITEM_TYPES[k[0]], k[1], "A") for k in kinds]
    scope: dict[str, Any] = {"body": function, "unpack": unpack, "kinds": numba.types.Tuple(types)}
    scope["__name__"] = "builtins"  # loading from the cache imports this; ours has many names
    names = "".join(f"operand{index}, " for index in range(len(kinds)))
    exec(compile(ENTRY.format(names), _cache_anchor(), "exec"), scope)

    # Numba caches by name, and sees neither globals nor other files; so the name tells of both.
    entry, sources = scope["entry"], _source_digest(Path(inspect.getfile(function.py_func)).parent)
    checked = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    identity = hashlib.sha256(repr((kinds, checked, sources)).encode())
    entry.__qualname__ = f"{function.__name__}_{identity.hexdigest()[:16]}"
    signature = "int64(int64, int64, int64)"
    try:
        return numba.cfunc(signature, cache=True, **OPTIONS)(entry)
    except (RuntimeError, OSError):  # no folder can take the cache
        return numba.cfunc(signature, **OPTIONS)(entry)


@cache
def _cache_anchor() -> str:
    """Numba caches beside a source file. This empty one lets all model folders share kernels."""
    try:
        anchor = cached_assets_path("sai", "kernels") / "entries.py"
        anchor.open("a").close()
    except (OSError, ValueError):
        return __file__
    return str(anchor)


@cache
def _source_digest(folder: Path) -> str:
    kernel_files = ("cpu_simd.py", "cpu_native.py", "cpu_kernels.py")
    files = [Path(__file__).with_name(name) for name in kernel_files]
    files += [] if folder == Path(__file__).parent else sorted(folder.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
