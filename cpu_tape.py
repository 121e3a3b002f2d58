"""Record one pass of the plain network as a list of kernel calls, to replay without Python.

The pass runs once with its operators intercepted. For each operator, its *form* checks the
arguments, notes a kernel call, and returns an empty tensor for that kernel to fill. A replay reads
new inputs and the current weights from the same memory.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .cpu_compile import Call, Kernel, Operand, Unsupported
from .decoder_safety import inference

type Forms = Mapping[Any, Callable[..., Any]]  # for each operator, `form(tape, *its arguments)`

FLOATS = torch.float32, torch.float16, torch.bfloat16  # for weights; activations are float32
# These operators read no values, so they run as usual.
FACTS = {"__get__", "__len__", "size", "dim", "numel", "is_floating_point"}
VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "transpose", "permute", "expand", "narrow"),
    *("split", "chunk", "unbind", "squeeze", "unsqueeze", "__getitem__"),
}
TASK_ITEMS = 4096  # below this, handing work to another core costs more than it saves
# Multiplications in a product's task: the fewest that pay, and enough to read at full speed.
FEWEST_PRODUCTS, AMPLE_PRODUCTS = 2**17, 2**24
TASKS_PER_THREAD = 4  # lets a fast core take over from a slow one


class Tape(TorchFunctionMode):
    """`inputs` are the tensors that change between replays, and so does all that is made of them.

    Everything else is a constant, and operators on constants alone run at once, on PyTorch.
    """

    def __init__(self, forms: Forms, inputs: Iterable[Tensor], threads: int) -> None:
        super().__init__()
        self.forms, self.threads = forms, threads
        self._calls: list[Call] = []
        self._calls_to_last_store = 0
        self._varying = {_address(tensor): tensor.untyped_storage() for tensor in inputs}
        self._blocks: dict[int, list[Block]] = defaultdict(list)  # by size

    @inference
    def record(self, run: Callable[[], Any]) -> tuple[list[Call], Any]:
        """The calls, and the result that they fill. With no result, only the stores matter."""
        with self:
            result = run()
        return self._calls[: self._calls_to_last_store if result is None else None], result

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.dropout:  # decoding never drops anything, even in training mode
            return args[0]
        if function.__name__ in FACTS:
            return function(*args, **kwargs)
        tensors = list(_tensors([*args, *kwargs.values()]))
        if not any(map(self.varies, tensors)):
            return function(*args, **kwargs)
        if function in self.forms:
            try:
                return self.forms[function](self, *args, **kwargs)
            except (Unsupported, TypeError) as error:  # the latter for an unknown argument
                cause = error if isinstance(error, Unsupported) else "these arguments"
                raise Unsupported(f"no kernel for {function.__name__} with {cause}") from error
        if function.__name__ in VIEWS and len(tensors) == 1:
            result = function(*args, **kwargs)
            if all(map(self.varies, _tensors([result]))):  # otherwise it made a copy
                return result
        raise Unsupported(f"no kernel for {function.__name__}")

    def varies(self, tensor: Tensor) -> bool:
        return _address(tensor) in self._varying

    def emit(self, kernel: Kernel, tasks: int, *operands: Operand) -> None:
        self._calls.append(Call(kernel, tasks, operands, self._storage_of))

    def emit_store(self, kernel: Kernel, tasks: int, target: Tensor, *operands: Operand) -> None:
        """Emit a kernel that changes `target`, which is one of the tape's inputs, in place."""
        require(self.varies(target), "a constant as its target")
        self.emit(kernel, tasks, target, *operands)
        self._calls_to_last_store = len(self._calls)

    def tasks(self, units: int, work: int, task_work: int = TASK_ITEMS) -> int:
        """Into how many tasks to cut `work`, which comes in `units` that cannot be cut."""
        tasks = min(units, work // task_work, self.threads * TASKS_PER_THREAD)
        return max(1, tasks - tasks % self.threads if tasks > self.threads else tasks)

    def product_tasks(self, units: int, weights: int, rows: int) -> int:
        """The same, for a product that uses each of its `weights` on this many rows."""
        work = weights * max(8, rows)  # reading a weight costs as much as using it eight times
        task_work = min(max(work // self.threads, FEWEST_PRODUCTS), AMPLE_PRODUCTS)
        return self.tasks(units, work, task_work)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A tensor for a kernel to fill. Its memory is used again once the pass lets go of it."""
        require(0 not in shape, "an empty tensor")
        row_bytes = shape[-1] * dtype.itemsize
        # Such rows would all compete for one cache set. Heads get no gaps, so that views join them.
        if row_bytes % 1024 == 0 and len(shape) < 4:
            row_bytes += 64
        size = math.prod(shape[:-1]) * row_bytes
        block = next((block for block in self._blocks[size] if block.is_free()), None)
        if block is None:
            self._blocks[size].append(block := Block(size))
            self._varying[block.storage.data_ptr()] = block.storage
        return block.lend(*shape[:-1], row_bytes).view(dtype)[..., : shape[-1]]

    def float32(self, tensor: Tensor) -> Tensor:
        """A constant, such as a norm's weight, converted now if need be."""
        if tensor.dtype != torch.float32:
            require(tensor.dtype in FLOATS and not self.varies(tensor), f"{tensor.dtype} values")
        return tensor.float()

    def _storage_of(self, tensor: Tensor) -> UntypedStorage:
        """Of lent memory, a call holds the block's own storage, so that the loan can end."""
        storage = tensor.untyped_storage()
        return self._varying.get(storage.data_ptr(), storage)


class Block:
    """Memory for activations. It is on loan for as long as any view of the lent tensor lives."""

    def __init__(self, size: int) -> None:
        memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        self.storage, self._array = memory.untyped_storage(), memory.numpy()
        self._loan: Callable[[], np.ndarray | None] = lambda: None

    def is_free(self) -> bool:
        return self._loan() is None

    def lend(self, *shape: int) -> Tensor:
        loan = self._array.reshape(shape)
        self._loan = weakref.ref(loan)
        return torch.from_numpy(loan)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def expect(tensor: Tensor, shape: Sequence[int | None], *dtypes: torch.dtype) -> torch.Size:
    """Refuse any other shape or type, and return the shape. None stands for any size.

    The type is float32 unless others are named. Kernels trust their operands, so forms must check.
    """
    found = tensor.shape
    fits = len(found) == len(shape) and all(
        n in (None, m) for n, m in zip(shape, found, strict=True)
    )
    if not fits or tensor.dtype not in (dtypes or (torch.float32,)):
        raise Unsupported(f"a tensor of {tensor.dtype} and shape {list(found)}")
    return found


def broadcast(tensor: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    require(tensor.dtype == dtype, f"{tensor.dtype} values")
    try:
        return tensor if tensor.shape == shape else tensor.expand(shape)
    except RuntimeError as error:
        raise Unsupported(f"shapes {list(tensor.shape)} and {list(shape)}") from error


def view(tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError as error:
        raise Unsupported(f"a tensor that has no view of shape {list(shape)}") from error


def rows(tensor: Tensor) -> Tensor:
    """A float32 tensor as a matrix, with all its leading axes joined."""
    require(tensor.dtype == torch.float32 and tensor.ndim > 0, "values that are not float32 rows")
    return view(tensor, -1, tensor.shape[-1])
