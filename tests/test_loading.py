"""`sai.load` from the Hub, from its cache, and from Llama folders."""

import json
import shutil
import threading
from pathlib import Path

import hub_stand_in
import pytest
import torch
from hub_stand_in import Handler, Refusal, Repository
from hub_stand_in import hub as hub
from models import tiny_model
from safetensors.torch import load_file, save_file

import sai
from sai.export.formats import export_llama
from sai.files import model_source

IDS = torch.tensor([[1, 700, 23, 9000, 4]])


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tokenizer):
    """Two models with different weights, by revision."""
    found = {revision: tmp_path_factory.mktemp(revision) for revision in ("main", "v1")}
    for seed, folder in enumerate(found.values()):
        model = tiny_model(seed)
        model.generation_config.penalty = 1.0
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return found


@pytest.fixture
def requests(hub, folders, monkeypatch):
    """Publish both as lan/model. Returns the list of the requests that the Hub receives."""
    revisions = {
        revision: Repository(False, {file.name: file.read_bytes() for file in folder.iterdir()}, n)
        for n, (revision, folder) in enumerate(folders.items())
    }
    revisions |= {each.sha: each for each in revisions.values()}
    seen = []

    def answer(handler):
        seen.append(handler.path)
        asked = [each for name, each in revisions.items() if f"/{name}" in handler.path]
        handler.repository = asked[0] if asked else None
        Handler.answer(handler)

    def readable(handler, name):
        if name != "lan/model" or not handler.repository:
            raise Refusal(404, "RevisionNotFound" if name == "lan/model" else "RepoNotFound")
        return handler.repository

    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(hub_stand_in.Handler, method, answer)
    monkeypatch.setattr(hub_stand_in.Handler, "readable", readable)
    return seen


def is_model(loaded, seed):
    return torch.equal(loaded[0](IDS).logits, tiny_model(seed)(IDS).logits)


def test_a_revision_is_an_argument_or_follows_the_id(requests, folders):
    assert is_model(sai.load("lan/model", "cpu"), 0)
    assert is_model(sai.load("lan/model", "cpu", revision="v1"), 1)
    assert is_model(loaded := sai.load("lan/model@v1", "cpu"), 1)
    assert loaded[0].name_or_path == "lan/model@v1"
    with pytest.raises(FileNotFoundError, match="has no revision 'v2'"):
        sai.load("lan/model@v2")
    with pytest.raises(ValueError, match="given twice"):
        sai.load("lan/model@v1", revision="main")
    with pytest.raises(ValueError, match="is a folder"):
        sai.load(folders["main"], revision="v1")


@pytest.mark.parametrize("trouble", ["hangs up", "is silent", "is down"])
def test_a_cached_model_loads_after_one_failed_request(requests, monkeypatch, tmp_path, trouble):
    sai.load("lan/model@v1", "cpu")
    for markers in tmp_path.glob("cache/*/.no_exist"):  # another program's download has none
        shutil.rmtree(markers)
    requests.clear()
    test_is_over = threading.Event()

    def fail(handler):
        requests.append(handler.path)
        handler.reply_headers = {}
        if trouble == "is silent":
            test_is_over.wait(60)
        elif trouble == "is down":
            handler.reply(503, {})

    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(hub_stand_in.Handler, method, fail)
    monkeypatch.setattr(model_source, "SECONDS_IF_CACHED", 0.2)
    monkeypatch.setattr(model_source, "SECONDS_OTHERWISE", 0.2)
    try:
        assert is_model(loaded := sai.load("lan/model@v1", "cpu"), 1)
        assert loaded[0].generation_config.penalty == 1
        assert len(requests) <= 1
        assert loaded[0].name_or_path == "lan/model@v1"
        assert Path(loaded[1].name_or_path).is_relative_to(tmp_path)  # It was read as a folder.
        with pytest.raises(ConnectionError, match="no folder lan/other, and the Hub cannot be"):
            sai.load("lan/other")
    finally:
        test_is_over.set()


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(requests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lan").mkdir()
    with pytest.raises(FileNotFoundError, match="there is no folder lan/model"):
        sai.load("lan/model")
    assert not requests
    assert is_model(sai.load("lan/model@main", "cpu"), 0)


@pytest.fixture
def llama(folders, tmp_path):
    export_llama(folders["main"], tmp_path / "llama")
    return tmp_path / "llama"


def test_our_llama_export_answers_as_its_source_does(llama, folders):
    ours, theirs = sai.load(folders["main"], "cpu"), sai.load(llama, "cpu")
    assert isinstance(theirs[0], sai.SAIForCausalLM)
    assert is_model(theirs, 0)
    answers = [model.generate("Xin chào", tokenizer, 8) for model, tokenizer in (ours, theirs)]
    assert answers[0] == answers[1]
    assert theirs[0].generation_config.penalty == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tie_word_embeddings": False}, "head is not its embedding"),
        ({"attention_bias": True}, "biases"),
        ({"quantization_config": {"quant_method": "awq"}}, "is quantized"),
    ],
)
def test_another_kind_of_llama_is_refused_before_its_weights_are_read(llama, change, cause):
    (llama / "model.safetensors").unlink()
    settings = json.loads((llama / "config.json").read_text())
    (llama / "config.json").write_text(json.dumps(settings | change))
    with pytest.raises(ValueError, match=cause):
        sai.load(llama)


def test_a_llama_that_lacks_a_weight_is_refused(llama):
    weights = {name: t.clone() for name, t in load_file(llama / "model.safetensors").items()}
    del weights["model.norm.weight"]
    save_file(weights, llama / "model.safetensors")
    with pytest.raises(ValueError, match=r"missing model\.norm\.weight"):
        sai.load(llama)
