"""Loading is strict, reads the author's layouts, and runs nothing from the folder."""

import json
import os
import shutil

import pytest
import torch
from models import TINY, tiny_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

import sai

pytestmark = pytest.mark.remote_code

IDS = torch.tensor([[1, 700, 23, 9000, 4]])
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
AUTHORS_CONFIG = {
    **TINY,
    "model_type": "SAI",
    "vocab_size": 10_000,
    "max_seq_len": 10_240,
    "dropout": 0.05,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": True,
    "hidden_size": TINY["d_model"],
    "num_attention_heads": TINY["num_heads"],
    "num_key_value_heads": TINY["num_kv_heads"],
    "num_hidden_layers": TINY["num_layers"],
    "intermediate_size": TINY["ff_dim"],
    "max_position_embeddings": 10_240,
    "auto_map": {
        "AutoConfig": "theirs.Config",
        "AutoModel": "theirs.Model",
        "AutoModelForCausalLM": "theirs.Model",
    },
}


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture
def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def publish(folder, weights, **config):
    """A folder in the author's format, whose own code must never run."""
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(AUTHORS_CONFIG | config))
    (folder / "theirs.py").write_text("raise SystemExit('the checkpoint ran its code')")
    theirs = {"tokenizer_class": "Theirs", "auto_map": {"AutoTokenizer": ["theirs.Theirs", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(theirs))
    shutil.copy(sai.STARTER / "tokenizer.model", folder)
    return folder


def same_logits(first, second):
    return torch.equal(first(IDS).logits, second(IDS).logits)


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize("absent", [None, "embed.weight", "lm_head.weight"])
def test_the_authors_layouts_load_and_are_saved_as_ours(tmp_path, model, weights, prefix, absent):
    publish(tmp_path, {prefix + name: value for name, value in weights.items() if name != absent})
    loaded, tokenizer = sai.load(tmp_path, "cpu")
    assert same_logits(loaded, model)
    assert loaded.lm_head.weight is loaded.embed.weight
    assert loaded.config.max_seq_len == 10_240
    assert not list(loaded.buffers())
    assert isinstance(tokenizer, sai.SAITokenizer)

    loaded.save_pretrained(tmp_path / "ours")
    assert load_file(tmp_path / "ours/model.safetensors").keys() == weights.keys() - {
        "lm_head.weight"
    }
    assert json.loads((tmp_path / "ours/config.json").read_text())["auto_map"] == {
        "AutoConfig": "configuration_sai.SAIConfig",
        "AutoModelForCausalLM": "modeling_sai.SAIForCausalLM",
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"blocks.1.gqa.wo.weight": None}, r"missing blocks\.1\.gqa\.wo\.weight$"),
        ({"embed.weight": None, "lm_head.weight": None}, r"missing embed\.weight$"),
        ({"blocks.2.norm1.weight": torch.ones(64)}, r"unexpected blocks\.2\.norm1\.weight$"),
        ({"norm.weight": torch.ones(65)}, r"norm\.weight is \[65\] instead of \[64\]$"),
        ({"embed.weight": torch.ones(9, 64)}, r"embed\.weight is \[9, 64\] instead of"),
        ({"embed.weight": torch.ones(9, 64), "lm_head.weight": None}, r"is \[9, 64\] instead"),
        ({"lm_head.weight": torch.ones(10_000, 64)}, r"lm_head\.weight differs from embed"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, weights, changes, cause):
    changed = {name: value for name, value in (weights | changes).items() if value is not None}
    with pytest.raises(ValueError, match=cause):
        sai.SAIForCausalLM.from_pretrained(publish(tmp_path, changed))


def test_a_tokenizer_larger_than_the_embedding_is_named(tmp_path, tokenizer):
    tiny_model(vocab_size=500).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"tokenizer has 10,000 tokens.* only 500 rows"):
        sai.load(tmp_path)


@pytest.mark.parametrize("size", [0, 100, -1])
def test_truncated_weights_are_named(tmp_path, weights, size):
    path = publish(tmp_path, weights) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match="damaged or cut short"):
        sai.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", LFS_POINTER, "is a Git LFS pointer"),
        ("tokenizer.model", LFS_POINTER, "is a Git LFS pointer"),
        ("tokenizer_config.json", '{"pad_', "is not a valid JSON object"),
        ("generation_config.json", "[]", "is not a valid JSON object"),
        ("config.json", "\ufeff{}", "is not a valid JSON object .*BOM"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, weights, name, damage, cause):
    (tmp_path / "a-file-of-the-user.json").write_text("[")
    (publish(tmp_path, weights) / name).write_text(damage, encoding="utf-8")
    with pytest.raises(ValueError, match=f"/{name} {cause}"):
        sai.load(tmp_path)


def test_an_adapter_is_neither_ignored_nor_taken_for_the_model(tmp_path, weights):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="merge_and_unload"):
        sai.load(tmp_path)
    with pytest.raises(ValueError, match="merge_and_unload"):
        sai.load(publish(tmp_path, weights))


@pytest.mark.parametrize("named_by", ["convention", "index", "config"])
def test_pickled_weights_are_never_opened(tmp_path, weights, monkeypatch, named_by):
    config = {"transformers_weights": "adapter_model.bin"} if named_by == "config" else {}
    publish(tmp_path, weights, **config).joinpath("model.safetensors").unlink()
    torch.save(weights, tmp_path / config.get("transformers_weights", "pytorch_model.bin"))
    if named_by == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "pytorch_model.bin")}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was opened"))
    with pytest.raises((OSError, ValueError), match="safetensors"):
        sai.load(tmp_path)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_kernel_named_in_the_config_is_not_fetched(tmp_path, model, weights, monkeypatch, key):
    monkeypatch.setattr(
        "transformers.modeling_utils.lazy_import_flash_attention",
        lambda *_, **__: pytest.fail("a kernel was fetched"),
    )
    loaded, _ = sai.load(publish(tmp_path, weights, **{key: "someone/kernel"}), "cpu")
    assert same_logits(loaded, model)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, r"has no config\.json"),
        ('{"model_type": "SA', "not a valid JSON"),
        ("[1]", "not a valid JSON object"),
        ('{"model_type": "gpt2"}', "model_type is 'gpt2'"),
        ('{"model_type": "SAI"}', r"has no tokenizer\.model"),
    ],
)
def test_a_folder_that_is_no_model_is_named(tmp_path, config, cause):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises((OSError, ValueError), match=cause):
        sai.load(tmp_path)


def test_a_wrong_place_or_device_is_named(tmp_path, weights):
    for place in ("", "./nowhere", "nowhere", tmp_path / "nowhere"):
        with pytest.raises(FileNotFoundError, match="neither a folder nor a Hub id"):
            sai.load(place)
    with pytest.raises(NotADirectoryError, match="name the folder"):
        sai.load(publish(tmp_path, weights) / "model.safetensors")
    for device in ("gpu", "cuda:99"):
        with pytest.raises(ValueError, match=f"no device '{device}' here; choose from cpu"):
            sai.load(tmp_path, device)


def test_a_checkpoint_may_bring_another_kind_of_tokenizer(tmp_path, model):
    model.save_pretrained(tmp_path)
    backend = Tokenizer(models.WordLevel({"?": 0, "Xin": 1}, "?"))
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    assert sai.load(tmp_path)[1].encode("Xin") == [1]


@pytest.mark.parametrize("sizes", [("50GB", "1MB"), ("1MB", "50GB"), ("50GB", "50GB")])
def test_saving_replaces_the_weights_of_a_model_in_use(tmp_path, model, sizes):
    model.save_pretrained(tmp_path, max_shard_size=sizes[0])
    in_use = sai.SAIForCausalLM.from_pretrained(tmp_path)
    other = tiny_model(seed=1)
    other.save_pretrained(tmp_path, max_shard_size=sizes[1])
    assert same_logits(sai.SAIForCausalLM.from_pretrained(tmp_path), other)
    assert same_logits(in_use, model)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_saved_files_follow_the_umask(tmp_path, model, umask, mode):
    before = os.umask(umask)
    try:
        model.save_pretrained(tmp_path, max_shard_size="1MB")
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {mode}


def test_a_mac_decodes_on_the_cpu_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    assert [sai._choose_device(name).type for name in (None, "mps")] == ["cpu", "mps"]


def test_a_failed_save_leaves_the_folder_as_it_was(tmp_path, model, monkeypatch):
    def disk_full(*_, **__):
        raise OSError("No space left on device")

    model.save_pretrained(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", disk_full)
    with pytest.raises(OSError, match="No space"):
        tiny_model(num_layers=1).save_pretrained(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
