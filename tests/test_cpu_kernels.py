"""Each kernel against its torch form, on random shapes. conftest turns bounds checks on."""

import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from llvmlite import binding
from torch.nn import functional as F

from sai import cpu_kernels, cpu_native, cpu_simd
from sai.cpu_tape import Tape
from sai.decoder_kv_buffer import store
from sai.operators_int8 import int8_embedding, int8_linear, quantize_rows
from sai.RotaryPositionalEmbedding import rotate, rotation_at
from sai.SwiGLU import swiglu

SIZES = [1, 2, 5, 7, 16, 33, 64, 100, 256, 515, 1100]
STORED = [torch.float32, torch.bfloat16] + [torch.float16] * cpu_simd.HAS_FLOAT16


@pytest.fixture(params=range(8))
def pick(request):
    torch.manual_seed(request.param)
    return random.Random(request.param).choice


def run(program, threads):
    with ThreadPoolExecutor(threads) as pool:
        try:
            program.run(pool, threads - 1)
        finally:
            program.dismiss()


def replayed(operator, varying, *arguments, threads=3, **options):
    tape = Tape([varying], threads)
    program, result = tape.record(lambda: operator(varying, *arguments, **options))
    run(program, threads)
    return result.clone() if isinstance(result, torch.Tensor) else [r.clone() for r in result]


def check(operator, *arguments, tolerance=1e-5, **options):
    floats = [a.float() if getattr(a, "dtype", None) in STORED else a for a in arguments]
    found = replayed(operator, *arguments, **options)
    torch.testing.assert_close(found, operator(*floats, **options), atol=tolerance, rtol=1e-5)


@pytest.mark.parametrize("dtype", STORED)
def test_linear(pick, dtype):
    depth, width = pick(SIZES), pick(SIZES)
    weight = (torch.randn(width, depth) / depth**0.5).to(dtype)
    check(F.linear, torch.randn(pick([1, 2]), pick(SIZES[:8]), depth), weight)
    check(F.linear, torch.randn(3, depth), weight, torch.randn(width))


def test_a_deep_product_of_many_rows_adds_each_column_once():
    for columns in range(1, 36):
        x, weight = torch.randn(6, 1100), torch.randn(columns, 1100) / 33
        check(F.linear, x, weight)
        check(int8_linear, x, *quantize_rows(weight), tolerance=1e-3)


def test_int8_linear(pick):
    depth = pick(SIZES)
    weight = quantize_rows(torch.randn(pick(SIZES), depth) / depth**0.5)
    check(int8_linear, torch.randn(pick(SIZES[:8]), depth), *weight, tolerance=1e-3)


def test_the_largest_int8_sums_do_not_overflow():
    check(int8_linear, torch.ones(2, 9000), *quantize_rows(torch.ones(3, 9000)))


def test_embeddings(pick):
    table, ids = torch.randn(9, pick(SIZES)), torch.randint(9, (2, pick(SIZES[:8])))
    check(F.embedding, ids, table.to(pick(STORED)))
    check(int8_embedding, ids, *quantize_rows(table))


def test_operators_on_rows(pick):
    x, y = torch.randn(2, 3, pick(SIZES[:8]), pick(SIZES))
    check(F.rms_norm, x, x.shape[-1:], y[0, 0], 1e-6)
    check(swiglu, x * pick([1, 100]), y)
    check(torch.Tensor.add, x, y)
    check(torch.Tensor.mul, x, 0.3)


def test_rotation(pick):
    positions, half = torch.randint(10_000, (2, pick(SIZES[:7]))), pick(SIZES[:7])
    check(rotation_at, positions, torch.rand(half), pick([1.0, 1.3]))
    x = torch.randn(2, positions.shape[1], 3, 2 * half).transpose(1, 2)
    check(rotate, x, rotation_at(positions, torch.rand(half)))


def test_store(pick):
    dtype = pick([dtype for dtype in STORED if dtype != torch.bfloat16])
    part = torch.randn(2, 3, 20, pick(SIZES[:8])).to(dtype)
    slots, new = torch.randperm(20)[:8].view(2, 4), torch.randn_like(part[:, :, :4]).float() / 3
    assert replayed(store, part.clone(), slots, new).equal(store(part, slots, new).to(dtype))


def test_attention(pick):
    kv_heads, tokens, slots = pick([1, 2]), pick(SIZES[:6]), pick(SIZES)
    width, dtype = pick(SIZES[:8]), pick([dtype for dtype in STORED if dtype != torch.bfloat16])
    query = torch.randn(2, kv_heads * pick([1, 3]), tokens, width)
    key, value = (torch.randn(2, kv_heads, slots, n).to(dtype) for n in (width, pick(SIZES[:8])))
    mask = torch.rand(2, 1, tokens, slots) < pick([0.05, 0.9])
    mask[..., pick(range(slots))] = True
    check(F.scaled_dot_product_attention, query, key, value, attn_mask=mask, enable_gqa=True)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_bounds_checks_reach_into_the_tiles():
    x, too_narrow = torch.ones(5, 64), torch.ones(5, 7)
    call = cpu_native.Call(cpu_kernels.linear, 1, [x, torch.ones(8, 64), too_narrow])
    with pytest.raises(RuntimeError, match="kernel failed"):
        run(cpu_native.Program([call]), threads=1)


def test_kernels_run_when_no_cache_folder_is_writable(monkeypatch):
    def read_only(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", read_only)
    monkeypatch.setattr(cpu_native, "compile_kernel", cpu_native.compile_kernel.__wrapped__)
    check(torch.Tensor.add, torch.ones(2, 3), torch.ones(2, 3))


PORTABLE = """
import pickle, sys, numba, pytest
compiled, cfunc = [], numba.cfunc
def uncached(signature, cache=False, **options):
    return lambda entry: compiled.append(cfunc(signature, **options)(entry)) or compiled[-1]
numba.cfunc = uncached
status = pytest.main(["-q", "-p", "no:cacheprovider", sys.argv[1], "-k", sys.argv[2]])
pickle.dump([each.inspect_llvm() for each in compiled], open(sys.argv[3], "wb"))
sys.exit(status)
"""


def test_the_narrow_tiles_are_right_and_compile_for_aarch64(tmp_path):
    """A processor with no extensions gets the tiles of AVX2 and NEON, so its code is retargeted."""
    tests = "not (aarch64 or writable or dtype1)"
    command = [sys.executable, "-c", PORTABLE, __file__, tests, tmp_path / "code"]
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    assembly = ""
    for code in pickle.loads((tmp_path / "code").read_bytes()):
        assert "llvm.x86" not in code
        module = binding.parse_assembly(code)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        assembly += machine.emit_assembly(module)
    assert "fmla" in assembly
