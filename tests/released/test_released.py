"""What SAI 0.1.0 stored still opens. The expected values are that release's own."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import sai
from sai.cli import main


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpack the release's files into the working directory."""
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_a_model_folder_gives_the_same_ids_logits_and_answer(expected):
    model, tokenizer = sai.load("run/finished", "cpu")
    assert tokenizer.encode(expected["prompt"]) == expected["ids"]
    logits = model(torch.tensor([expected["ids"]])).logits[0, -1]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    assert model.generate(expected["prompt"], tokenizer, max_new_tokens=8) == expected["answer"]


def test_a_model_folder_can_be_fine_tuned_and_keeps_its_history(expected):
    command = ["finetune", "chats.jsonl", "--model", "run/finished", "--out", "tuned"]
    assert main([*command, "--max-steps", "1", "--device", "cpu"]) == 0
    stages = json.loads(Path("tuned/training.json").read_text())["stages"]
    assert [stage["name"] for stage in stages] == ["finished", "finetune"]


def test_an_interrupted_run_ends_as_it_would_have_in_its_own_release(expected, capsys):
    command = ["train", "recipe.toml", "--out", "run"]
    assert main([*command, "--stage", "interrupted"]) == 0
    assert "checkpoint-2" in capsys.readouterr().err
    assert main(command) == 0  # By now, the state has been written again in today's format.
    stages = json.loads(Path("run/unbegun/training.json").read_text())["stages"]
    for stage, curve in zip(stages, expected["curves"], strict=True):
        found = torch.tensor(stage["training_curve"] + stage["validation_curve"])
        torch.testing.assert_close(found, torch.tensor(curve), atol=1e-3, rtol=0)
    weights = load_file("run/unbegun/model.safetensors")
    torch.testing.assert_close(weights, load_file("expected.safetensors"), atol=1e-3, rtol=0)
