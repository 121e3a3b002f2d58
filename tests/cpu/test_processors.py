"""The kernels as they ship, without bounds checks, and compiled for other processors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cpu_checks import record
from llvmlite import binding
from torch.nn import functional as F

from sai import cpu_compile
from sai.cpu_codegen import FEATURES, numba
from sai.cpu_pool import Program
from sai.cpu_simd import LANES

AVX2 = "+avx2,+fma,+f16c"
# Numba's name and features for each processor, and the floats in one of its vectors.
PROCESSORS = {"this one": (None, None, LANES), "baseline": ("generic", "", 8)}
if "+avx512f" in FEATURES:
    PROCESSORS["AVX2"] = "haswell", AVX2, 8
elif "+avx2" in FEATURES:
    # The kernels see the feature and choose its tile. LLVM obeys the last word, and splits vectors.
    PROCESSORS["the tile of AVX-512"] = "haswell", f"{AVX2},+avx512f,-avx512f", 16

# Without SAI_SHAPES, compiling takes most of the time, so only these tests run.
QUICK = "not (float16 or network) or (random_networks and float32)"
# Only the products and attention have code that depends on the width of a vector.
QUICK_TILES = "(linear or attention) and not (axk2 or network or attention-float16)"
UNCHECKED = {"NUMBA_BOUNDSCHECK": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # plugins load slowly
RUN = """
import sys, pytest
from sai.cpu_simd import LANES
assert LANES == {}
sys.exit(pytest.main())
"""


@pytest.mark.parametrize("processor", PROCESSORS)
def test_random_shapes_without_bounds_checks(processor):
    name, features, lanes = PROCESSORS[processor]
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features} if name else {}
    chosen = [Path(__file__).with_name(f"test_{part}.py") for part in ("operators", "networks")]
    if "SAI_SHAPES" not in os.environ:
        chosen = [chosen[0], "-k", QUICK_TILES] if name else [*chosen, "-k", QUICK]
    done = subprocess.run(
        [sys.executable, "-P", "-c", RUN.format(lanes), "-q", "-p", "no:cacheprovider", *chosen],
        env=os.environ | settings | UNCHECKED,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_code_for_arm_uses_its_vectors_and_publishes_work_in_order(monkeypatch):
    compiled = []

    def uncached(function, signature, options):
        compiled.append(numba.cfunc(signature, **options)(function))
        return compiled[-1]

    monkeypatch.setattr(cpu_compile, "compile_cached", uncached)
    monkeypatch.setattr(cpu_compile, "_compile", cpu_compile._compile.__wrapped__)
    Program(record(F.linear, torch.ones(1, 1), torch.ones(1, 1))[0], threads=1)

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    product, pool = (binding.parse_assembly(each.inspect_llvm()) for each in compiled)
    for module in (product, pool):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
    assert "fmla" in machine.emit_assembly(product)
    assert {"stlr", "ldar"} <= set(machine.emit_assembly(pool).split())  # release, and acquire
