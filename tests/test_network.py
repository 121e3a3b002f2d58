import pytest
import torch
from models import tiny_model
from transformers import LlamaConfig, LlamaForCausalLM

import sai
from sai.TransformerModel import TransformerModel


def stock_llama(model):
    """Built here, rather than by the exporter, so that the two check each other."""
    config = model.config
    llama = LlamaForCausalLM(
        LlamaConfig(
            **{name: getattr(config, name) for name in ("vocab_size", *config.attribute_map)},
            rms_norm_eps=config.norm_eps,
            rope_parameters={"rope_type": "default", "rope_theta": config.rope_theta},
            tie_word_embeddings=True,
        )
    ).eval()
    with torch.no_grad():
        llama.model.embed_tokens.weight.copy_(model.embed.weight)
        llama.model.norm.weight.copy_(model.norm.weight)
        for layer, block in zip(llama.model.layers, model.blocks, strict=True):
            attention, mlp = layer.self_attn, layer.mlp
            for fused, parts in [
                (block.gqa.wqkv, [attention.q_proj, attention.k_proj, attention.v_proj]),
                (block.ffn.gate_up, [mlp.gate_proj, mlp.up_proj]),
                (block.gqa.wo, [attention.o_proj]),
                (block.ffn.down, [mlp.down_proj]),
                (block.norm1, [layer.input_layernorm]),
                (block.norm2, [layer.post_attention_layernorm]),
            ]:
                rows = fused.weight.split([len(part.weight) for part in parts])
                for part, weight in zip(parts, rows, strict=True):
                    part.weight.copy_(weight)
    return llama


@pytest.mark.parametrize(
    "shape",
    [
        {"num_kv_heads": 4},
        {"num_kv_heads": 2},
        {"num_kv_heads": 1, "rope_theta": 500.0, "norm_eps": 1e-3},
        {"d_model": 42, "num_heads": 3, "num_kv_heads": 3, "ff_dim": 37},
    ],
)
def test_logits_match_llama(shape):
    model = tiny_model(vocab_size=300, **shape)
    ids = torch.randint(300, (3, 70))
    real = torch.arange(70) >= torch.tensor([[0], [9], [69]])
    llama = stock_llama(model)
    torch.testing.assert_close(model(ids).logits, llama(ids).logits, atol=1e-4, rtol=0)
    ours, theirs = (each(ids, attention_mask=real.long()).logits for each in (model, llama))
    torch.testing.assert_close(ours[real], theirs[real], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "count"),
    [("35M", 38_683_136), ("100M", 113_867_520), ("375M", 375_194_624), ("500M", 513_623_040)],
)
def test_presets_have_the_published_sizes(name, count):
    with torch.device("meta"):
        assert sai.SAIForCausalLM(sai.SAIConfig.preset(name)).num_parameters() == count


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_heads": 7}, "num_heads"),
        ({"num_kv_heads": 3}, "num_kv_heads"),
        ({"rope_theta": 0.0}, "rope_theta"),
        ({"norm_eps": -1e-6}, "norm_eps"),
        ({"num_layers": 0}, "num_layers"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
    ],
)
def test_an_impossible_shape_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        sai.SAIConfig(**settings)


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(ValueError, match="35M, 100M"):
        sai.SAIConfig.preset("1B")


def test_a_left_padded_row_is_finite_and_equals_the_bare_one():
    model, ids = tiny_model(vocab_size=50), torch.tensor([[0, 0, 0, 7, 8, 9]])
    padded = model(ids, attention_mask=(ids != 0).long()).logits
    assert padded.isfinite().all()
    torch.testing.assert_close(padded[:, 3:], model(ids[:, 3:]).logits, atol=1e-5, rtol=0)


def test_packed_documents_do_not_see_each_other():
    model, ids = tiny_model(vocab_size=50), torch.randint(50, (1, 8))
    packed = model(ids, position_ids=torch.tensor([[0, 1, 2, 0, 0, 1, 2, 3]])).logits
    alone = torch.cat([model(part).logits for part in ids.split([3, 1, 4], dim=1)], dim=1)
    torch.testing.assert_close(packed, alone, atol=1e-5, rtol=0)


def test_the_network_runs_without_the_adapter():
    model = tiny_model(vocab_size=50)
    plain = TransformerModel(50, d_model=64, num_heads=4, num_kv_heads=2, num_layers=2, ff_dim=96)
    plain.load_state_dict(model.state_dict())
    ids = torch.randint(50, (2, 5))
    assert plain.eval()(ids).equal(model(ids).logits)


@pytest.mark.parametrize("positions", [None, torch.arange(9)[None] % 4], ids=["plain", "packed"])
def test_in_training_a_block_compiles_to_one_graph(positions):
    model, ids = tiny_model(vocab_size=50, dropout=0.0).train(), torch.randint(50, (1, 9))
    expected = model(ids, position_ids=positions).logits
    torch.compiler.reset()
    for block in model.blocks:
        block.compile(fullgraph=True, backend="eager")
    torch.testing.assert_close(model(ids, position_ids=positions).logits, expected)
