import pytest
import torch
from training_data import write_run

import sai
from sai.cli import main
from sai.training.models import new_config
from sai.training.recipe import read_recipe


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("35M", 38_683_136), ("100m", 113_867_520), ("500M", 513_623_040)],
)
def test_shipped_recipes(name, parameters, tokenizer):
    recipe = read_recipe(name)
    assert [stage.name for stage in recipe.stages] == ["pretrain", "continued", "sft1", "sft2"]
    assert recipe.stages[-1].row_length == 2048
    with torch.device("meta"):
        assert sai.SAIForCausalLM(new_config(recipe, tokenizer)).num_parameters() == parameters


def test_the_starters_recipe_makes_the_bundled_shape(starter, tokenizer):
    model = sai.SAIForCausalLM(new_config(read_recipe("starter"), tokenizer))
    assert model.num_parameters() == starter.num_parameters()


def test_data_locations_come_from_the_command_line(tmp_path):
    file = write_run(tmp_path, ('"chats.jsonl"', '"someone/chats"'))[1]
    in_folder = {"text": str(tmp_path / "text.jsonl"), "chats": "someone/chats"}
    assert read_recipe(file, [str(tmp_path)]).data == in_folder
    assert read_recipe(file, ["text=a=1/b.txt"]).data["text"] == "a=1/b.txt"
    # Also what the folder lacks, or a namesake in the working directory would be used.
    (tmp_path / "empty").mkdir()
    located = read_recipe(file, [str(tmp_path / "empty")]).data
    assert located["text"] == str(tmp_path / "empty" / "text.jsonl")
    with pytest.raises(ValueError, match="no source `txet`"):
        read_recipe(file, ["txet=a.txt"])


def test_data_given_as_the_recipe_is_not_read(tmp_path):
    (tmp_path / "a.jsonl").write_text("{}\n" * 400_000)
    with pytest.raises(ValueError, match="too large for a recipe"):
        read_recipe(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learning_rate = 0.02", "learning_rat = 0.02", "stages.0.learning_rat: unknown key"),
        ("learning_rate = 0.02", "learning_rate = nan", "stages.0.learning_rate"),
        ("steps = 5", "steps = 0", "stages.0.steps"),
        ("steps = 5", "", "give `steps` or `epochs`"),
        ("steps = 5", "steps 5", "not valid TOML"),
        ("batch_tokens = 64", "batch_tokens = 60", "multiple of `row_length`"),
        ("chats = 3", "chats = -3", "chats: Input should be greater than 0"),
        ('["text"]', '["txet"]', "mixes `txet`"),
        ('"sft"', '"pretrain"', "different names"),
        ('"sft"', '"../sft"', "stages.1.name"),
        ("ff_dim", "ff_size", "unknown key `ff_size`"),
        ("ff_dim = 32", 'model_type = "gpt2"', "gpt2"),
        ("ff_dim = 32", "vocab_size = 100", "the tokenizer has 10000"),
        ("row_length = 64", "row_length = 128", "context is 64"),
        ('"chats.jsonl"', '"missing.jsonl"', "--data chats=LOCATION"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, capsys, old, new, message):
    assert main(write_run(tmp_path, (old, new))) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["--data", "data/poem"],
        ["--data", "text=data/poem.txt"],
        ["--data", "poem.txt", "--tokenizer", "my-tokenizer"],
    ],
)
def test_a_missing_path_is_not_looked_for_on_the_hub(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "poem.txt").write_text("xin chao")
    assert main(["train", "small", "--out", "run", *words]) == 1
    error = capsys.readouterr().err
    assert words[-1].removeprefix("text=") in error
    assert "huggingface" not in error
