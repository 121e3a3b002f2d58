import gc
import os
import sys
import warnings

import pytest
import torch

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # before Numba is imported

import sai

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
DEVICES = ["cpu", *([ACCELERATOR.type] if ACCELERATOR else [])]


def pytest_unconfigure():
    gc.unfreeze()  # The commands freeze their imports, which Triton would report as leaks at exit.


@pytest.fixture(scope="session")
def tokenizer():
    return sai.SAITokenizer.from_pretrained(sai.STARTER)


@pytest.fixture(scope="session")
def starter():
    """The bundled model, shared by all tests: copy it before changing it."""
    return sai.load(device="cpu")[0]


@pytest.fixture(params=DEVICES)
def device(request):
    """Run a test on the CPU, and again on the GPU if there is one."""
    return request.param


@pytest.fixture(params=["numba", "torch"])
def operators(request, monkeypatch):
    """Run a test on the CPU kernels, and again as if Numba were not installed."""
    action = "error" if request.param == "numba" else "ignore"
    warnings.filterwarnings(action, "SAI decodes with PyTorch")
    if request.param == "torch":
        monkeypatch.setitem(sys.modules, "sai.cpu_runner", None)
    return request.param
