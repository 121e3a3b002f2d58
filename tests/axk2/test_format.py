"""Checkpoints pass between us and stock Transformers, in both directions."""

import json

import pytest
import torch
import transformers
from axk2_models import VARIANTS, native_twin, random_ids, tiny_axk2
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close

import sai
from sai import axk2

KINDS = ["Model", "ForCausalLM", "ForSequenceClassification", "ForTokenClassification"]
EXACT = {"atol": 0, "rtol": 0}


@pytest.mark.parametrize("kind", KINDS)
def test_we_write_and_read_what_transformers_does(kind, tmp_path):
    model = tiny_axk2(kind, **VARIANTS["yarn with mscale"])
    model.save_pretrained(tmp_path / "ours")
    native_twin(model).save_pretrained(tmp_path / "theirs")
    loaded = type(model).from_pretrained(tmp_path / "theirs")
    loaded.save_pretrained(tmp_path / "again")
    ours, theirs, again = (
        load_file(tmp_path / name / "model.safetensors") for name in ("ours", "theirs", "again")
    )
    assert_close((ours, again), (theirs, theirs), **EXACT)
    for released in ("experts.7.up_proj.weight", "q_b_proj.weight", "W_down.weight", "W_up.weight"):
        assert any(name.endswith(released) for name in ours)
    assert_close(loaded(random_ids(1, 12))[0], model(random_ids(1, 12))[0], **EXACT)

    stock = getattr(transformers, f"AutoModel{kind.removeprefix('Model')}")
    stock = stock.from_pretrained(tmp_path / "ours")
    assert stock.__module__.startswith("transformers.")
    assert_close(stock.state_dict(), model.state_dict(), **EXACT)
    assert not list(tmp_path.glob("ours/*.py"))


def test_stacked_sharded_and_tied_weights_in_bfloat16(tmp_path):
    model = tiny_axk2(tie_word_embeddings=True)
    native_twin(model).save_pretrained(tmp_path, save_original_format=False, max_shard_size="50KB")
    ours, theirs = (
        module.AXK2ForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
        for module in (axk2, transformers)
    )
    assert_close(ours.state_dict(), theirs.state_dict(), **EXACT)  # the router stays in float32
    ours.save_pretrained(tmp_path / "again")
    assert "model.layers.1.mlp.experts.down_proj" in load_file(tmp_path / "again/model.safetensors")
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    assert ours(random_ids(1, 12)).logits.dtype == torch.bfloat16


@pytest.fixture
def folder(tmp_path):
    tiny_axk2().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", ["Model", *KINDS[2:]])
def test_a_language_model_starts_the_other_classes(folder, kind, caplog):
    model = getattr(axk2, f"AXK2{kind}").from_pretrained(folder, num_labels=30)
    assert_close(model.base_model.state_dict(), tiny_axk2().model.state_dict(), **EXACT)
    if kind != "Model":
        assert "head is new" in caplog.text
        assert model.score.weight.std().item() == pytest.approx(0.15, rel=0.1)
        assert model.score.bias is None or not model.score.bias.any()


@pytest.mark.parametrize("kind", ["ForCausalLM", "ForSequenceClassification"])
@pytest.mark.parametrize(
    ("lost", "named"),
    [
        ("model.layers.1.mlp.experts.3.down_proj.weight", "experts.down_proj"),
        ("model.layers.1.mlp.experts.3.up_proj.weight", "experts.gate_up_proj: an expert's"),
        ("model.layers.2.mlp.gate.e_score_correction_bias", "e_score_correction_bias"),
    ],
)
def test_a_missing_tensor_is_named(folder, kind, lost, named):
    tensors = load_file(folder / "model.safetensors")
    del tensors[lost]
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors")
    with pytest.raises(ValueError, match=named):
        getattr(axk2, f"AXK2{kind}").from_pretrained(folder)


@pytest.mark.parametrize("number", ["8", "03"])
def test_a_renumbered_expert_is_refused(folder, number):
    tensors = load_file(folder / "model.safetensors")
    renamed = {name.replace("experts.3.", f"experts.{number}."): t for name, t in tensors.items()}
    save_file({name: t.clone() for name, t in renamed.items()}, folder / "model.safetensors")
    with pytest.raises(ValueError, match=rf"experts\.{number}\..* experts 0 to 7"):
        axk2.AXK2ForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("method", ["fp8", "awq", "a new one"])
def test_a_quantized_checkpoint_is_refused(folder, method):
    settings = json.loads((folder / "config.json").read_text())
    settings["quantization_config"] = {"quant_method": method}
    (folder / "config.json").write_text(json.dumps(settings))
    for options in ({}, {"config": axk2.AXK2Config.from_pretrained(folder)}):
        with pytest.raises(ValueError, match=rf"is quantized \({method}\)"):
            axk2.AXK2ForCausalLM.from_pretrained(folder, **options)


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_act": "tanh"},
        {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
        {"qk_rope_head_dim": 20},
        {"num_key_value_heads": 1},
        {"index_topk": 0},
        {"num_experts_per_tok": 9},
        {"n_group": 8, "topk_group": 4},
        {"mlp_layer_types": ["dense", "moe", "sparse"]},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_an_unusable_setting_is_named(setting):
    with pytest.raises(Exception, match=next(iter(setting))) as caught:
        tiny_axk2(**setting)
    assert isinstance(caught.value, ValueError) or isinstance(caught.value.__cause__, ValueError)


def test_another_tokenizer_brings_its_own_template_and_stop_ids(tmp_path):
    words = Tokenizer(models.WordLevel({f"W{i}": i for i in range(97)}, unk_token="W0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}W10 {{ m.content }} W11 {% endfor %}W12"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template
    ).save_pretrained(tmp_path)
    stock, prompt = native_twin(tiny_axk2(eos_token_id=None)), torch.tensor([[10, 40, 41, 11, 12]])
    ids = stock.generate(prompt, max_new_tokens=9, do_sample=False)[0, 5:].tolist()
    stock.generation_config.eos_token_id = [ids[5]]
    stock.save_pretrained(tmp_path)

    model, tokenizer = sai.load(tmp_path, "cpu")
    answer = model.generate("W40 W41", tokenizer, 9, 1, 1.0, 0, details=True)
    kept = ids[: ids.index(ids[5])]
    assert (answer.text, answer.finish_reason) == (" ".join(f"W{i}" for i in kept), "stop")
