import os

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
