import os
import sys

import pytest

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # before Numba is imported

import sai


@pytest.fixture(scope="session")
def tokenizer():
    return sai.SAITokenizer.from_pretrained(sai.STARTER)


@pytest.fixture(scope="session")
def starter():
    """The bundled model, shared by all tests: copy it before changing it."""
    return sai.load(device="cpu")[0]


@pytest.fixture(params=["numba", "torch"])
def operators(request, monkeypatch):
    """Run a test on the CPU kernels, and again as if Numba were not installed."""
    if request.param == "torch":
        monkeypatch.setitem(sys.modules, "sai.cpu_runner", None)
    return request.param
