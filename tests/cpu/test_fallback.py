"""When the kernels cannot run, PyTorch gives the same answer, and the model says so."""

import sys
import warnings

import pytest
import torch
from cpu_checks import check
from models import largest_error, tiny_model
from torch.nn.modules.module import register_module_forward_hook
from torch.testing._internal.two_tensor import TwoTensor

from sai import cpu_cache, cpu_compile
from sai.cpu_codegen import caching, numba
from sai.cpu_rows import scale


def fail(*_, **__):
    raise AttributeError("a later Numba has no such thing")


@pytest.fixture
def new_process(monkeypatch):
    """Forget the kernels that this process has loaded."""
    monkeypatch.setattr(cpu_compile, "_compile", cpu_compile._compile.__wrapped__)


def assert_falls_back(model, cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert largest_error(model, model, [[1, 2, 3], [4]], 2, back_end="torch") < 1e-4
        assert model.describe_operators() == "PyTorch"
    assert [cause in str(warning.message) for warning in caught] == [True]


def test_without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "sai.cpu_codegen")
    assert_falls_back(tiny_model(vocab_size=50), "need Numba")


def test_when_importing_the_kernels_fails(monkeypatch):
    monkeypatch.setattr(numba, "from_dtype", fail)
    monkeypatch.delitem(sys.modules, "sai.cpu_codegen")
    assert_falls_back(tiny_model(vocab_size=50), "a later Numba")


def test_when_compiling_fails(monkeypatch, new_process):
    monkeypatch.setattr(numba, "cfunc", fail)
    assert_falls_back(tiny_model(vocab_size=50), "cannot compile embed")


def test_when_an_operator_has_no_kernel():
    model = tiny_model(vocab_size=50)
    model.norm.forward = torch.tanh
    assert_falls_back(model, "no kernel for tanh")
    del model.norm.forward
    assert model.describe_operators().startswith("Numba")


def test_when_only_the_step_cannot_be_recorded():
    model = tiny_model(vocab_size=50)
    head = model.lm_head.forward
    model.lm_head.forward = lambda x: head(x) * bool(x.sum() < 1e9)
    assert_falls_back(model, "no kernel for sum")


@pytest.mark.filterwarnings("error")
def test_what_the_user_chose_needs_no_warning(monkeypatch):
    model = tiny_model(vocab_size=50)
    with register_module_forward_hook(lambda *_: None):
        assert model.describe_operators() == "PyTorch"
    assert model.describe_operators().startswith("Numba")
    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "DISABLE_JIT", 1)
        assert model.describe_operators() == "PyTorch"
    model.norm.weight = torch.nn.Parameter(TwoTensor(*[model.norm.weight.data] * 2))
    assert model.describe_operators() == "PyTorch"


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    def load():
        """Whether the kernel came from the cache."""
        x, out = torch.rand(2, 3), torch.empty(2, 3)
        call = cpu_compile.Call(scale, 1, [x, 2.0, out])
        function = cpu_compile._compile.__wrapped__(scale, call._kinds)
        assert function.ctypes(0, 1, call.address) and out.equal(x * 2)
        return bool(function.cache_hits)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [load(), load()] == [False, True]
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert len(files) == 3
    for file in files:
        whole = file.read_bytes()
        zeroed = whole[: len(whole) // 8] + bytes(32) + whole[len(whole) // 8 + 32 :]
        for damaged in (whole[: len(whole) // 2], zeroed):
            file.write_bytes(damaged)
            assert [load(), load()] == [False, True]


def test_kernels_run_when_no_cache_folder_is_writable(monkeypatch, new_process):
    def read_only(*_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    monkeypatch.setattr(cpu_cache, "cached_assets_path", read_only)
    monkeypatch.setattr(cpu_compile, "anchor_file", cpu_cache.anchor_file.__wrapped__)
    check(torch.Tensor.add, torch.ones(2, 3), torch.ones(2, 3), threads=1)
