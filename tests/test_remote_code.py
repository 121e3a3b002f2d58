"""Folders as the Auto classes see them: each carries all the code that it needs."""

import importlib
import json
import os
import pickle
import subprocess
import sys

import pytest
import torch
from hub_stand_in import Repository
from hub_stand_in import hub as hub
from models import tiny_model
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationMixin, pipeline

import sai

pytestmark = pytest.mark.remote_code

IDS = torch.tensor([[1, 700, 23, 9000, 4]])
QUESTION = "hướng dẫn tôi cách nấu cháo gà"
CARD_OPTIONS = {
    "max_new_tokens": 200,
    "beam_size": 5,
    "penalty": 1.2,
    "no_repeat_ngram": 3,
    "early_stop": False,
    "patience": 30,
}
BARE_PROCESS = f"""
import json, sys

for name in "sai numba llvmlite typer accelerate datasets peft kernels scipy sklearn".split():
    sys.modules[name] = None  # as if not installed

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

clone, *folders = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(clone, trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained(clone, trust_remote_code=True).to("cpu").eval()
report = {{"answer": model.generate({QUESTION!a}, tokenizer, **{CARD_OPTIONS})}}
for folder in folders:
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    report[folder] = {{
        "dtype": str(model.dtype),
        "tied": model.lm_head.weight is model.embed.weight,
        "logits": model(torch.tensor({IDS.tolist()})).logits[0, -1].tolist(),
        "ids": tokenizer.encode({QUESTION!a}),
    }}
print(json.dumps(report))
"""


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def load(folder):
    return (
        AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True),
        AutoTokenizer.from_pretrained(folder, trust_remote_code=True),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    return save(tmp_path_factory.mktemp("models") / "SAI_35M.v1", tiny_model(), tokenizer)


@pytest.fixture(scope="module")
def saved(folder):
    """A folder saved by the installed package, and one saved by that folder's code."""
    model, tokenizer = load(folder)
    again = save(folder.with_name("again"), model.to(torch.bfloat16), tokenizer)
    return {torch.float32: folder, torch.bfloat16: again}


@pytest.fixture(scope="module")
def bare_report(saved, tmp_path_factory):
    """What a new process finds with an empty modules cache and none of the optional packages."""
    scratch = tmp_path_factory.mktemp("bare")
    process = subprocess.run(
        [sys.executable, "-c", BARE_PROCESS, sai.STARTER, *saved.values()],
        env=os.environ | {"HF_MODULES_CACHE": str(scratch), "HF_HUB_OFFLINE": "1"},
        cwd=scratch,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_the_model_cards_example_answers_in_vietnamese(bare_report, starter, tokenizer):
    answer = bare_report["answer"]
    assert set(answer) & set("àáảãạăâđèéêìíòóôơùúưấầậếềệốồộớờợứừự")
    assert answer == starter.generate(QUESTION, tokenizer, **CARD_OPTIONS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_saved_folder_loads_in_a_new_process(bare_report, saved, tokenizer, dtype):
    assert bare_report[str(saved[dtype])] == {
        "dtype": str(dtype),
        "tied": True,
        "logits": tiny_model().to(dtype)(IDS).logits[0, -1].tolist(),
        "ids": tokenizer.encode(QUESTION),
    }
    assert "lm_head.weight" not in load_file(saved[dtype] / "model.safetensors")


def test_a_folder_loads_twice_then_pickles_and_runs_a_pipeline(folder):
    texts = []
    for model, tokenizer in (load(folder), load(folder)):
        assert type(model).__module__.startswith("transformers_modules.")
        assert not isinstance(model, GenerationMixin)
        for each in ((model, tokenizer), pickle.loads(pickle.dumps((model, tokenizer)))):
            generator = pipeline("text-generation", model=each[0], tokenizer=each[1])
            texts.append(generator("xin", max_new_tokens=3)[0]["generated_text"])
    assert len(set(texts)) == 1
    assert len(texts[0]) > len("xin")


def test_two_folders_of_one_name_each_run_their_own_code(tmp_path, tokenizer):
    for age in ("old", "new"):
        code = save(tmp_path / age / "sft2", tiny_model(), tokenizer) / "TransformerModel.py"
        code.write_text(f"{code.read_text()}\nTransformerModel.age = {age!r}\n")
    assert [load(tmp_path / age / "sft2")[0].age for age in ("old", "new")] == ["old", "new"]


def test_the_installed_class_is_known_to_pipeline():
    assert type(AutoModelForCausalLM.from_config(tiny_model().config)) is sai.SAIForCausalLM


@pytest.mark.parametrize("while_saving", [False, True])
def test_what_is_pushed_loads_by_its_id(hub, tokenizer, tmp_path, monkeypatch, while_saving):
    model = tiny_model()
    for name, part in {"lan/model": model, "lan/tokenizer": tokenizer}.items():
        if while_saving:
            part.save_pretrained(tmp_path / name, push_to_hub=True, repo_id=name)
        else:
            part.push_to_hub(name)
        assert not any("draft" in file for file in hub.repositories[name].files)
    pushed_model = AutoModelForCausalLM.from_pretrained("lan/model", trust_remote_code=True)
    pushed_tokenizer = AutoTokenizer.from_pretrained("lan/tokenizer", trust_remote_code=True)
    assert torch.equal(pushed_model(IDS).logits, model(IDS).logits)
    assert pushed_tokenizer(QUESTION) == tokenizer(QUESTION)

    hub.repositories["lan/both"] = both = Repository(private=False)
    both.files |= hub.repositories["lan/model"].files | hub.repositories["lan/tokenizer"].files
    assert torch.equal(sai.load("lan/both", "cpu")[0](IDS).logits, model(IDS).logits)
    with pytest.raises(OSError, match="no folder lan/other, and no model of that name"):
        sai.load("lan/other")


def test_spawned_workers_get_the_same_ids(folder, tokenizer):
    texts = ["Xin chào", "Việt Nam [EOS]", "😀"]
    remote = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    loader = DataLoader(texts, collate_fn=remote, num_workers=2, multiprocessing_context="spawn")
    assert [batch["input_ids"][0] for batch in loader] == tokenizer(texts).input_ids


def test_saving_into_the_folder_that_the_code_came_from(tmp_path, tokenizer, monkeypatch):
    clone = save(tmp_path / "a_clone", tiny_model(), tokenizer)
    code = {file: file.read_bytes() for file in clone.glob("*.py")}
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("a_clone.modeling_sai").SAIForCausalLM.from_pretrained(clone)
    own = importlib.import_module("a_clone.tokenization_sai").SAITokenizer.from_pretrained(clone)
    model.load_state_dict(tiny_model(seed=1).state_dict())
    save(clone, model, model.config, own)
    assert {file: file.read_bytes() for file in clone.glob("*.py")} == code
    assert torch.equal(load(clone)[0](IDS).logits, tiny_model(seed=1)(IDS).logits)
