"""Bind a kernel to its operands, and compile it for their types into a C function.

All these functions have one signature: (task, tasks, address). The address is that of a list of
64-bit words that describes the operands. `Call` writes the list, and `unpack` reads it.
"""

import hashlib
import inspect
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from .cpu_cache import anchor_file, compile_cached, source_digest
from .cpu_codegen import BFLOAT16, FLOAT16, HAS_FLOAT16, I64, TARGET, intrinsic, ir, numba
from .decoder_safety import uninterrupted
from .operators import PLAIN_TENSORS

type Kernel = Any  # a function marked with `kernel`
type Operand = Tensor | int | float
# A tensor's type and number of axes, or else `int` or `float`.
type Kind = tuple[torch.dtype, int] | type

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
    # Sums may be reordered, but a NaN must reach the logits, where the search reports it.
    "fastmath": {"nsz", "arcp", "contract", "reassoc"},
    "_nrt": False,  # kernels allocate nothing
}
# This is text because Numba inlines no call with *operands, and only inlined loops vectorise.
ENTRY = """
def entry(task, tasks, address):
    {0} = unpack(address, kinds)
    body(task, tasks, {0})
    return 1
"""


class Unsupported(Exception):
    """No kernel can do this, so PyTorch must."""


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a kernel, or a piece of one. It is compiled when first used, and cached on disk."""
    marked: Any = numba.njit(inline="always", **OPTIONS)(function)
    # Taken now, because the files may be replaced while this process still runs the old code.
    marked.source_digest = source_digest(Path(inspect.getfile(function)).parent)
    return marked


class Call:
    """A kernel, its number of tasks and its operands, whose memory it keeps alive."""

    def __init__(
        self,
        kernel: Kernel,
        tasks: int,
        operands: Sequence[Operand],
        storage_of: Callable[[Tensor], UntypedStorage] = Tensor.untyped_storage,
    ) -> None:
        self.kernel, self.tasks = kernel, tasks
        self.storages: list[UntypedStorage] = []
        self.shapes: list[torch.Size] = []
        kinds: list[Kind] = []
        words: list[int] = []
        for operand in operands:
            if isinstance(operand, Tensor):
                words += _describe(operand)
                kinds.append((operand.dtype, operand.ndim))
                self.storages.append(storage_of(operand))
                self.shapes.append(operand.shape)
            else:
                bits = struct.pack("d" if isinstance(operand, float) else "q", operand)
                words += struct.unpack("q", bits)
                kinds.append(type(operand))
        self._kinds, self._words = tuple(kinds), np.array(words, np.int64)
        self.address = self._words.ctypes.data

    def compile(self) -> Any:
        """The C function. It returns 1, or 0 if the kernel raised an exception."""
        compiled = _compile(self.kernel, self._kinds)
        if isinstance(compiled, str):
            raise Unsupported(f"Numba cannot compile {self.kernel.__name__}: {compiled}")
        return compiled

    def __str__(self) -> str:
        shapes = " ".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.kernel.__name__:<18}{self.tasks:>2}  {shapes}"


def _describe(tensor: Tensor) -> list[int]:
    """Its address, its shape, and the bytes between steps along each axis but the last."""
    shape, strides, address = tensor.shape, tensor.stride(), tensor.data_ptr()
    readable = type(tensor) in PLAIN_TENSORS and tensor.is_cpu and (address or 0 in shape)
    if not (readable and tensor.dtype in ITEM_TYPES and (strides[-1] == 1 or shape[-1] <= 1)):
        raise Unsupported(f"a tensor of {tensor.dtype} with strides {strides}")
    size = tensor.element_size()
    return [address, *shape, *(size * stride for stride in strides[:-1])]


@intrinsic
def unpack(_: Any, address: Any, kinds: Any) -> Any:
    """The operands that `Call` wrote at `address`, as a tuple of Numba values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[0], I64.as_pointer())
        words = (builder.load(builder.gep(start, [I64(i)])) for i in range(sys.maxsize))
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
@uninterrupted
def _compile(kernel: Kernel, kinds: tuple[Any, ...]) -> Any:
    """The C function, or else the error's text, so that a slow failure is not repeated."""
    scalars = {int: numba.int64, float: numba.float32}
    types = [scalars.get(k) or numba.types.Array(ITEM_TYPES[k[0]], k[1], "A") for k in kinds]
    scope: dict[str, Any] = {"body": kernel, "unpack": unpack, "kinds": numba.types.Tuple(types)}
    # Loading from the cache imports this module. Ours has another name in each model folder.
    scope["__name__"] = "builtins"
    names = "".join(f"operand{index}, " for index in range(len(kinds)))
    exec(compile(ENTRY.format(names), anchor_file(), "exec"), scope)

    # The cache knows a function by its name, so the name covers all that the machine code needs.
    settings = numba.config.BOUNDSCHECK, numba.config.OPT  # type: ignore[attr-defined]
    identity = repr((kinds, kernel.source_digest, settings, TARGET, numba.__version__, sys.version))
    entry, digest = scope["entry"], hashlib.sha256(identity.encode()).hexdigest()
    entry.__qualname__ = f"{kernel.__name__}_{digest[:16]}"
    try:
        return compile_cached(entry, "int64(int64, int64, int64)", OPTIONS)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
