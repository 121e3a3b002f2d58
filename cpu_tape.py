"""Record one pass of the plain network as a list of kernel calls, to replay without Python.

The pass runs once with its operators intercepted: each notes a kernel and returns an empty tensor
for that kernel to fill. A replay reads new inputs and the current weights from the same memory.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .cpu_kernels import (
    add,
    attend,
    embed,
    linear,
    linear_int8,
    rms_norm,
    rotate,
    rotation_at,
    round_rows,
    scale,
    store,
    swiglu,
)
from .cpu_native import Call, Operand, Program, Unsupported
from .decoder_kv_buffer import store as store_operator
from .operators_int8 import int8_embedding, int8_linear
from .RotaryPositionalEmbedding import rotate as rotate_operator
from .RotaryPositionalEmbedding import rotation_at as rotation_operator
from .SwiGLU import swiglu as swiglu_operator

FAST_FORMS: dict[Any, Callable[..., Any]] = {}
VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "transpose", "permute", "expand", "narrow"),
    *("split", "chunk", "unbind", "squeeze", "unsqueeze", "__getitem__"),
}
FACTS = {"__get__", "__len__", "size", "dim", "numel", "is_floating_point"}
TASK_ITEMS = 4096  # below this, handing work to another core costs more than it saves
TASK_PRODUCTS = 2**17, 2**24  # the fewest worth a task; enough for its reads to reach full speed
TASKS_PER_THREAD = 4  # lets a fast core take over from a slow one
QUERY_BLOCK = 20


class Tape(TorchFunctionMode):
    def __init__(self, inputs: Iterable[Tensor], threads: int) -> None:
        """`inputs` are the tensors that change between replays; all others count as constants."""
        super().__init__()
        self.threads = threads
        self.calls: list[Call] = []
        self.calls_to_last_store = 0
        self._varying = {_memory(tensor) for tensor in inputs}
        self._free: dict[int, list[np.ndarray]] = defaultdict(list)
        self._constants: list[Tensor] = []

    def record(self, run: Callable[[], Tensor | None]) -> tuple[Program, Tensor | None]:
        """The program and the tensor that it fills. Both last only as long as this tape."""
        with self:
            result = run()
        # A pass with no result matters only for what it stores.
        return Program(self.calls[: self.calls_to_last_store if result is None else None]), result

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.dropout:
            return args[0]
        if function.__name__ in FACTS:
            return function(*args, **kwargs)
        tensors = list(_tensors([*args, *kwargs.values()]))
        if not any(map(self.varies, tensors)):
            return function(*args, **kwargs)
        if function in FAST_FORMS and args:  # the forms have other names for their operands
            return FAST_FORMS[function](self, *args, **kwargs)
        if function.__name__ in VIEWS and len(tensors) == 1:
            result = function(*args, **kwargs)
            if all(map(self.varies, _tensors([result]))):  # or it was a copy after all
                return result
        raise Unsupported(function.__name__)

    def varies(self, tensor: Tensor) -> bool:
        return _memory(tensor) in self._varying

    def emit(self, kernel: Any, tasks: int, *operands: Operand) -> None:
        self.calls.append(Call(kernel, tasks, operands))
        self._constants += [
            tensor.detach() for tensor in _tensors(operands) if not self.varies(tensor)
        ]

    def tasks(self, units: int, work: int, task_work: int = TASK_ITEMS) -> int:
        """Into how many tasks to cut `work`, which comes in `units` that cannot be cut."""
        tasks = min(units, work // task_work, self.threads * TASKS_PER_THREAD)
        return max(1, tasks - tasks % self.threads if tasks > self.threads else tasks)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A tensor whose memory serves a later operator once the pass lets go of it."""
        row_bytes = shape[-1] * dtype.itemsize
        row_bytes += 0 if row_bytes % 1024 else 64  # or all rows would compete for one cache set
        size = math.prod(shape[:-1]) * row_bytes
        free = self._free[size]
        block = free.pop() if free else torch.empty(size, dtype=torch.uint8).numpy()
        lease = block.reshape(*shape[:-1], row_bytes)
        weakref.finalize(lease, free.append, block)
        self._varying.add(lease.ctypes.data)
        return torch.from_numpy(lease).view(dtype)[..., : shape[-1]]

    def by_rows(self, kernel: Any, like: Tensor, *operands: Operand) -> Tensor:
        """Emit a kernel that works row by row and whose output has the shape of `like`."""
        out = self.empty(*like.shape)
        self.emit(kernel, self.tasks(len(rows(out)), out.numel()), *operands, rows(out))
        return out


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def rows(tensor: Tensor) -> Tensor:
    return view(tensor, -1, tensor.shape[-1])


def view(tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError as error:
        raise Unsupported(f"a view of shape {shape}") from error


def require(condition: bool, what: str) -> None:
    if not condition:
        raise Unsupported(what)


def fast_form(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `form(tape, *arguments)` to stand in for these operators while recording."""

    def register(form: Callable[..., Any]) -> Callable[..., Any]:
        FAST_FORMS.update(dict.fromkeys(operators, form))
        return form

    return register


@fast_form(Tensor.contiguous, Tensor.float, Tensor.to, Tensor.type_as, Tensor.requires_grad_)
def _unchanged(tape: Tape, x: Tensor, *_: Any, **__: Any) -> Tensor:
    """Activations are float32 throughout."""
    require(x.dtype == torch.float32, "a change of type")
    return x


@fast_form(F.embedding)
def _embedding(tape: Tape, ids: Tensor, weight: Tensor, *_: Any, **__: Any) -> Tensor:
    return _scaled_embedding(tape, ids, weight, torch.empty(0, dtype=torch.float32))


@fast_form(int8_embedding)
def _scaled_embedding(tape: Tape, ids: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    like = ids[..., None].expand(*ids.shape, weight.shape[1])
    return tape.by_rows(embed, like, view(ids, -1), weight, scales.float())


def _product_tasks(tape: Tape, x: Tensor, weight: Tensor) -> int:
    require(weight.shape[1:] == x.shape[-1:], "a product of these shapes")
    # Reading a weight costs about as much as using it on eight rows.
    work = weight.numel() * max(8, len(rows(x)))
    fewest, enough = TASK_PRODUCTS
    size = min(max(work // tape.threads, fewest), enough)
    return tape.tasks(math.ceil(len(weight) / 16), work, size)


@fast_form(F.linear)
def _linear(tape: Tape, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = tape.empty(*x.shape[:-1], len(weight))
    tape.emit(linear, _product_tasks(tape, x, weight), rows(x), weight, rows(out))
    return out if bias is None else _add(tape, out, bias.float())


@fast_form(int8_linear)
def _int8_linear(tape: Tape, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    count, width = rows(x).shape
    rounded, x_scales = tape.empty(count, width, dtype=torch.int16), tape.empty(count)
    tape.emit(round_rows, tape.tasks(count, x.numel()), rows(x), rounded, x_scales)
    out = tape.empty(*x.shape[:-1], len(weight))
    tasks = _product_tasks(tape, x, weight)
    tape.emit(linear_int8, tasks, rounded, x_scales, weight, scales.float(), rows(out))
    return out


@fast_form(F.rms_norm)
def _rms_norm(tape: Tape, x: Tensor, shape: Any, weight: Tensor, eps: float) -> Tensor:
    require(weight is not None and eps is not None and len(shape) == 1, "this kind of norm")
    return tape.by_rows(rms_norm, x, rows(x), weight.float(), float(eps))


@fast_form(Tensor.add)
def _add(tape: Tape, a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    floats = isinstance(b, Tensor) and a.dtype == b.dtype == torch.float32
    require(floats and alpha == 1, "this kind of sum")
    a, b = torch.broadcast_tensors(a, b)
    return tape.by_rows(add, a, rows(a), rows(b))


@fast_form(Tensor.mul)
def _scale(tape: Tape, x: Tensor, factor: float) -> Tensor:
    require(isinstance(factor, int | float) and x.dtype == torch.float32, "this kind of product")
    return tape.by_rows(scale, x, rows(x), float(factor))


@fast_form(swiglu_operator)
def _swiglu(tape: Tape, gate: Tensor, up: Tensor) -> Tensor:
    return tape.by_rows(swiglu, gate, rows(gate), rows(up))


@fast_form(rotation_operator)
def _rotation_at(
    tape: Tape, positions: Tensor, frequencies: Tensor, magnitude: float = 1.0
) -> tuple[Tensor, Tensor]:
    cos, sin = (tape.empty(*positions.shape, len(frequencies)) for _ in range(2))
    tasks = tape.tasks(positions.numel(), cos.numel() * 64)
    operands = view(positions, -1), frequencies, float(magnitude), rows(cos), rows(sin)
    tape.emit(rotation_at, tasks, *operands)
    return cos[:, None], sin[:, None]


@fast_form(rotate_operator)
def _rotate(tape: Tape, x: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
    out, (cos, sin) = tape.empty(*x.shape), rotation
    tape.emit(rotate, tape.tasks(len(x) * x.shape[1], x.numel()), x, cos[:, 0], sin[:, 0], out)
    return out


@fast_form(store_operator)
def _store(tape: Tape, part: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    tape.emit(store, tape.tasks(len(new) * new.shape[1], new.numel()), part, slots, new)
    tape.calls_to_last_store = len(tape.calls)
    return part


@fast_form(F.scaled_dot_product_attention)
def _attention(
    tape: Tape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor,
    scale: float | None = None,
    **_: Any,
) -> Tensor:
    require(attn_mask.dtype == torch.bool and attn_mask.shape[1] == 1, "this kind of mask")
    prompts, heads, tokens, width = query.shape
    kv_heads, slots, value_width = value.shape[1:]
    grouped = view(query, prompts, kv_heads, -1, width)
    block = min(QUERY_BLOCK, grouped.shape[2])
    units = prompts * kv_heads * math.ceil(grouped.shape[2] / block)
    tasks = tape.tasks(units, query.numel() * slots)
    scratch = tape.empty(tasks, block, slots), tape.empty(tasks, block, value_width)
    out = tape.empty(prompts, tokens, heads * value_width).unflatten(2, (heads, value_width))
    factor = float(scale or width**-0.5)
    tape.emit(attend, tasks, grouped, key, value, attn_mask[:, 0], factor, *scratch, out)
    return out.transpose(1, 2)
