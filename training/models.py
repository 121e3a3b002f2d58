"""The model on its way into a stage and out of it."""

import inspect
from pathlib import Path
from typing import Any

import torch
from transformers import set_seed

from .. import STARTER, family, load
from ..generate_prompt import is_sai
from ..tokenization_sai import BOS, EOS, IM_END, SAITokenizer
from .cpu_blocks import suit_to_cpu
from .hardware import uses_cpu
from .recipe import Recipe, RunOptions, Stage


def new_config(recipe: Recipe, tokenizer: Any) -> Any:
    """The recipe's [model] table: `model_type`, `preset`, and any key of that family's config."""
    settings: dict[str, Any] = {"vocab_size": len(tokenizer)} | recipe.model
    config_class, _ = family(settings.pop("model_type", "SAI"))
    if config_class.model_type == "axk2":
        # Its own ids are another tokenizer's, and an indexer that is never trained must not choose.
        context = settings.get("max_position_embeddings", config_class().max_position_embeddings)
        ours = {"bos_token_id": BOS, "eos_token_id": [EOS, IM_END], "index_topk": context}
        settings = ours | settings
    preset = settings.pop("preset", None)
    known = {*config_class().to_dict(), *config_class.attribute_map}
    for key in set(settings) - known - set(inspect.signature(config_class).parameters):
        raise ValueError(f"the recipe's [model] has the unknown key `{key}`")
    config = config_class.preset(preset, **settings) if preset else config_class(**settings)
    if config.vocab_size < len(tokenizer):
        raise ValueError(f"vocab_size is {config.vocab_size}; the tokenizer has {len(tokenizer)}")
    return config


def load_for_training(source: str | Path) -> tuple[Any, Any]:
    model, tokenizer = load(source, "cpu")
    if not is_sai(tokenizer):
        raise ValueError(f"training needs a SAI tokenizer, and {source} has another")
    return model, tokenizer


def first_model(recipe: Recipe) -> tuple[Any, Any]:
    """The model and tokenizer that the first stage begins with."""
    if recipe.start_from:
        return load_for_training(recipe.start_from)
    source = Path(recipe.tokenizer or STARTER).expanduser()
    tokenizer = SAITokenizer(source) if source.is_file() else SAITokenizer.from_pretrained(source)
    config = new_config(recipe, tokenizer)
    set_seed(recipe.seed)
    model = family(config.model_type)[1](config)
    if config.model_type == "SAI":
        _start_small(model)
    return model, tokenizer


@torch.no_grad()
def _start_small(model: Any) -> None:
    """Blocks that begin near the identity, and a head that begins unsure, learn sooner."""
    model.embed.weight *= 0.35
    for block in model.blocks:
        block.gqa.wo.weight *= 0.2
        block.ffn.down.weight *= 0.2


def prepare_for_stage(model: Any, stage: Stage, options: RunOptions, seed: int) -> Any:
    model = model.float()  # updates are too small for 16 bits; mixed precision casts as it goes
    if uses_cpu(options):
        suit_to_cpu(model, stage.row_length, options)
    if options.activation_checkpointing:
        # Transformers renamed this within the versions that SAI supports.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)()
    if options.compile:
        torch.compiler.reset()  # an earlier stage's shapes would count towards the limit
        for module in model.modules():
            if type(module).__name__ in model._no_split_modules:
                module.compile(dynamic=False)  # the blocks are alike, so they share one graph
    if not stage.lora_rank:
        return model
    from peft import LoraConfig, get_peft_model

    set_seed(seed)
    rank = stage.lora_rank
    lora = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear")
    return get_peft_model(model, lora)


def save_model(model: Any, weights: dict[str, Any], folder: Path, dtype: str) -> int:
    """Save a whole model that computes in fp32 however it is stored; return its size."""
    if hasattr(model, "merge_and_unload"):
        model.save_pretrained(folder / "adapter")
        model = model.merge_and_unload()
        weights = model.state_dict()
    tied = set(model.all_tied_weights_keys)
    parameters = dict(model.named_parameters())
    stored = {
        name: tensor.to(getattr(torch, dtype)) if name in parameters else tensor
        for name, tensor in weights.items()
        if name not in tied
    }
    model.save_pretrained(folder, state_dict=stored)
    return model.num_parameters()
