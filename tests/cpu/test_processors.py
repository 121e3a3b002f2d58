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

# For each processor: Numba's settings, and the tests that it gets unless SAI_SHAPES is set.
# Only the products and attention have code that depends on the width of a vector.
TILES = "(linear or attention) and not (axk2 or network or attention-float16)"
PROCESSORS = {
    "this one": ({}, "not (float16 or network) or (random_networks and float32)"),
    "AVX2": ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}, TILES),
    "baseline": ({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}, TILES),
}


@pytest.mark.parametrize("processor", PROCESSORS)
def test_random_shapes_without_bounds_checks(processor):
    if processor == "AVX2" and "+avx2" not in FEATURES:
        pytest.skip("this processor cannot run AVX2 code")
    settings, quick = PROCESSORS[processor]
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("operators", "networks")]
    chosen = (
        [*files] if "SAI_SHAPES" in os.environ else [*files[: 1 if settings else 2], "-k", quick]
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen],
        env=os.environ | settings | {"NUMBA_BOUNDSCHECK": "0"},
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
