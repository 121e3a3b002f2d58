"""Ways to speed up the network's operators from outside, so that the network stays plain."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, wrap_torch_function

FEW_ROWS = 64
ALIGNMENT = 64
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)  # a subclass may keep its values elsewhere


def operator[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` a single operator, which a CPU kernel may stand in for while decoding."""
    return cast(Function, wrap_torch_function(lambda first, *_, **__: (first,))(function))


class PlainDecoding(TorchFunctionMode):
    """Decode on PyTorch's own operators, with no dropout and with `few_row_linear`."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.dropout:
            return args[0]
        if function is F.scaled_dot_product_attention:
            kwargs = kwargs | {"dropout_p": 0.0}
        if function is F.linear and not kwargs and type(args[1]) in PLAIN_TENSORS:
            return few_row_linear(*args)
        return function(*args, **kwargs)


def few_row_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`F.linear`, arranged so that a CPU's BLAS is quick with only a few rows."""
    rows = x.reshape(-1, x.shape[-1])
    if bias is not None or not x.is_cpu or not 0 < len(rows) <= FEW_ROWS:
        return F.linear(x, weight, bias)
    # BLAS may keep a single thin product on one thread, so the weight goes in as a batch of slices.
    if len(rows) > 1 and len(weight) < rows.shape[1] and len(weight) % 16 == 0:
        slices = weight.unflatten(0, (-1, 16))  # small enough to stay in cache as it is repacked
        products = rows.expand(len(slices), -1, -1).bmm(slices.mT)
        return products.transpose(0, 1).reshape(*x.shape[:-1], -1)
    # BLAS repacks its right operand on every call, so the small one goes there.
    slices = weight.unflatten(0, (math.gcd(len(weight), 16), -1))
    columns = slices.bmm(rows.T.expand(len(slices), -1, -1)).flatten(0, 1)
    return columns.T.contiguous().view(*x.shape[:-1], -1)


def gather_weights(model: torch.nn.Module) -> None:
    """Move a model's CPU weights into one NumPy block, which Linux backs with huge pages.

    Decoding reads every weight at every step, and reads them up to a third faster there.
    """
    places: dict[tuple[Any, ...], list[torch.Tensor]] = {}  # tied weights share one
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu and tensor.numel() and type(tensor) in PLAIN_TENSORS:
            key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            places.setdefault(key, []).append(tensor)
    block = np.empty(sum(first.nbytes + ALIGNMENT for first, *_ in places.values()), np.uint8)
    for first, *others in places.values():
        block = block[-block.ctypes.data % ALIGNMENT :]
        place, block = block[: first.nbytes], block[first.nbytes :]
        # NumPy copies on one thread. PyTorch's threads can hang in a forked process.
        place[:] = first.data.contiguous().view(-1).view(torch.uint8).numpy()
        first.data = torch.from_numpy(place).view(first.dtype).view(first.shape)
        for tied in others:
            tied.data = first.data
