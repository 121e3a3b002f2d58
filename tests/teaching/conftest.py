import csv

import pytest
from models import tiny_model

import sai

EXAMPLE = sai.STARTER / "docs" / "faq.csv"


@pytest.fixture(scope="session")
def example():
    """The manual's FAQ, as a dictionary from each question to its answer."""
    with EXAMPLE.open(encoding="utf-8") as file:
        return {row["question"]: row["answer"] for row in csv.DictReader(file)}


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_model().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def bot_folder(tmp_path_factory, tiny_folder):
    """A tiny random network, taught the manual's FAQ. No test depends on the starter's weights."""
    folder = tmp_path_factory.mktemp("taught") / "bot"
    sai.teach(EXAMPLE, folder, model=tiny_folder, steps=60, device="cpu")
    return folder


@pytest.fixture(scope="session")
def bot(bot_folder):
    return sai.load(bot_folder, "cpu")[0]
