import pytest
from hub_stand_in import hub  # noqa: F401
from models import tiny_model

from sai.cli import main


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, tokenizer):
    """A saved random model, shared by all tests: copy it before changing it."""
    folder = tmp_path_factory.mktemp("checkpoint")
    tiny_model(rope_theta=500.0, norm_eps=1e-4, max_seq_len=512).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def refused(capsys):
    """Run a command that must fail, and return its one line of error."""

    def run(*words):
        capsys.readouterr()
        assert main([str(word) for word in words]) != 0
        out, err = capsys.readouterr()
        assert out == ""
        (line,) = err.splitlines()
        return line

    return run
