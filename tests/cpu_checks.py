"""Run one operator on the CPU kernels, and choose random shapes for it."""

import os
import random

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from sai.cpu_codegen import HAS_FLOAT16
from sai.cpu_forms import FORMS
from sai.cpu_pool import POOL, Program
from sai.cpu_tape import Tape

# How many random shapes the operators get in all. Whole networks get a tenth as many.
SHAPES = int(os.environ.get("SAI_SHAPES", 200))
HALVES = [torch.bfloat16] + [torch.float16] * HAS_FLOAT16
# The sizes at which a kernel starts another vector, tile, cache line or block.
EDGES = [1, 2, 4, 5, 8, 10, 16, 20, 32, 40, 64, 80, 128, 155, 256, 512, 1024, 1536, 2048]


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))

    def size(self, most, least=1):
        """Half of the sizes lie at an edge or beside one, and the others anywhere."""
        near_edge = self.choice([e for e in EDGES if e <= most]) + self.choice([-1, 0, 1])
        return min(max(self.choice([near_edge, self.randint(1, most)]), least), most)

    def threads(self):
        return self.choice([1, 2, 3, 8])

    def values(self, *shape, scale=1.0, dtype=torch.float32):
        """Normal values, in rows that may lie between NaNs, which a read out of bounds spreads."""
        before, after = self.choice([0, 0, 3]), self.choice([0, 0, 17])
        padded = torch.full((*shape[:-1], before + shape[-1] + after), torch.nan, dtype=dtype)
        return padded[..., before : before + shape[-1]].copy_(torch.randn(shape) * scale)


def record(operator, *arguments, forms=FORMS, threads=3, **options):
    """The calls and the result. The first argument is the tape's input."""
    tape = Tape(forms, tree_leaves(arguments[0]), threads)
    return tape.record(lambda: operator(*arguments, **options))


def on_kernels(operator, *arguments, threads=3, **options):
    calls, result = record(operator, *arguments, threads=threads, **options)
    Program(calls, threads).run()
    POOL.rest()
    return result


def check(operator, *arguments, tolerance=1e-5, forms=FORMS, threads=3, **options):
    """Compare with PyTorch, which gets 16-bit operands as float32."""
    floats = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in HALVES else x, arguments)
    expected = operator(*floats, **options)
    found = on_kernels(operator, *arguments, forms=forms, threads=threads, **options)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=1e-5)
