"""`sai export --format hub`, its model card, and what a failed export of any format leaves."""

import json
import resource
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file

import sai
from sai.cli import main
from sai.export.llama import to_llama

OUTPUTS = {"hub": "out", "llama": "out", "gguf": "out.gguf"}


@pytest.fixture
def source(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "source")


def export(source, out, *options):
    assert main(["export", "--model", str(source), "--out", str(out), *options]) == 0
    return out


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_authors_checkpoint_is_repackaged_with_our_code(source, tmp_path):
    weights = load_file(source / "model.safetensors")
    prefixed = {f"model.{name}": weight.clone() for name, weight in weights.items()}
    (source / "model.safetensors").unlink()
    save_file(prefixed, source / "model.safetensors")
    for file in [*source.glob("*.py"), source / "theirs.py"]:
        file.write_text("raise SystemExit('the code of the checkpoint ran')")
    config = json.loads((source / "config.json").read_bytes())
    config["auto_map"] = {"AutoModel": "theirs.Model", "AutoModelForCausalLM": "theirs.Model"}
    (source / "config.json").write_text(json.dumps(config))
    card = "\ufeff---\r\nlicense: apache-2.0\r\ntags: [x]\r\n---\r\nMô hình của tác giả"
    (source / "README.md").write_bytes(card.encode())

    out = export(source, tmp_path / "out")
    torch.testing.assert_close(load_file(out / "model.safetensors"), weights, atol=0, rtol=0)
    assert (out / "modeling_sai.py").exists()
    for file in out.glob("*.py"):
        assert file.read_bytes() == (sai.STARTER / file.name).read_bytes()
    assert "theirs" not in (out / "config.json").read_text()
    card = ModelCard.load(out / "README.md")
    assert card.data.license == "apache-2.0"
    assert "tác giả" not in card.text


def test_card_has_front_matter_and_claims_no_licence(checkpoint, tmp_path):
    card = ModelCard.load(export(checkpoint, tmp_path / "mô hình") / "README.md")
    assert card.data.to_dict() == {
        "language": ["vi"],
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["sai", "causal-lm"],
    }
    assert 'model_id = "mô hình"' in card.text
    assert "| 701,760 | 2 | 64 |" in card.text


def test_an_edited_card_is_kept_under_its_new_name(checkpoint, tmp_path, refused):
    first = export(checkpoint, tmp_path / "first", "--license", "MIT")
    with (first / "README.md").open("a", encoding="utf-8") as file:
        file.write("\nLời cảm ơn của tôi.\n")
    card = ModelCard.load(export(first, tmp_path / "second") / "README.md")
    assert card.data.license == "mit"
    assert "Lời cảm ơn của tôi." in card.text
    assert 'model_id = "second"' in card.text

    again = ["export", "--model", checkpoint, "--overwrite", "--out", first]
    assert "README.md has been edited" in refused(*again)
    assert "Lời cảm ơn" in (first / "README.md").read_text(encoding="utf-8")
    export(first, tmp_path / "second", "--overwrite")


def test_card_has_the_training_and_evaluation_facts(source, tmp_path):
    stage = {"name": "chat", "tokens": 51_200, "steps": 25, "device": "cpu", "seconds": 90}
    stage |= {"sources": {"faq": {"kind": "chats", "examples": 1200}}, "validation_loss": None}
    record = {"stages": [stage], "credits": ["Tatoeba, CC BY 2.0"], "evaluation": {"a | b": 0.525}}
    (source / "training.json").write_text(json.dumps(record))
    out = export(source, tmp_path / "out")
    lines = ModelCard.load(out / "README.md").text.splitlines()
    assert "| chat | faq (1,200 chats) | 51,200 | 25 | cpu | 1.5 |  |" in lines
    assert "- Tatoeba, CC BY 2.0" in lines
    assert r"| a \| b | 0.525 |" in lines
    assert json.loads((out / "training.json").read_bytes()) == record


@pytest.mark.parametrize(
    ("name", "text"), [("README.md", "---\nlicense: [mit\n---\n"), ("training.json", "[1]")]
)
def test_a_damaged_source_of_facts_is_named(source, tmp_path, refused, name, text):
    (source / name).write_text(text)
    assert name in refused("export", "--model", source, "--out", tmp_path / "out")


@pytest.mark.parametrize("kind", OUTPUTS)
def test_overwriting_needs_consent_and_survives_a_full_disk(checkpoint, tmp_path, refused, kind):
    words = ["export", "--model", checkpoint, "--format", kind, "--out", tmp_path / OUTPUTS[kind]]
    export(checkpoint, tmp_path / OUTPUTS[kind], "--format", kind)
    before = contents(tmp_path)
    assert "--overwrite" in refused(*words)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))  # less than the weights
    try:
        error = refused(*words, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not write" in error
    assert contents(tmp_path) == before

    export(checkpoint, tmp_path / OUTPUTS[kind], "--format", kind, "--overwrite")
    assert contents(tmp_path) == before


def test_overwrite_spares_the_source_and_folders_of_other_things(source, tmp_path, refused):
    things = ["photos/cat.png", "run/config.json", "run/checkpoints/optimizer.pt"]
    things += ["app/config.json", "app/main.py", "data/config.json", "data/faq.csv", "keys/.env"]
    things += ["theirs.gguf", "mine.Modelfile", "annotated/notes.txt"]
    shutil.copytree(source, tmp_path / "trained")
    export(source, tmp_path / "annotated")
    to_llama(sai.load(source, "cpu")[0]).save_pretrained(tmp_path / "their-llama")
    for name in things:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    words = ["export", "--overwrite", "--model", source, "--out"]
    for out in [source, tmp_path]:
        assert "holds the model" in refused(*words, out)
    for out in ["photos", "run", "app", "data", "keys", "trained", "annotated", "their-llama"]:
        assert "not replaced" in refused(*words, tmp_path / out)
    for out in ["theirs.gguf", "mine.gguf"]:
        assert "not replaced" in refused(*words, tmp_path / out, "--format", "gguf")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "a.gguf"], "--format gguf"),
        (["--out", "a", "--precision", "q8_0"], "--format gguf"),
        (["--out", "a", "--format", "gguf"], "ends in .gguf"),
        (["--out", "a", "--format", "onnx"], "onnx"),
        (["--out", "a", "--format", "llama", "--license", "mit"], "--format hub"),
        (["--out", "a", "--model", "no such folder"], "no such folder"),
    ],
)
def test_mistakes_are_named_and_write_nothing(tmp_path, monkeypatch, refused, options, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in refused("export", *options)
    assert not list(tmp_path.iterdir())
