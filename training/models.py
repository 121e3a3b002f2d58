"""The model on its way into a stage and out of it."""

import inspect
import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.checkpoint import create_selective_checkpoint_contexts
from transformers import PreTrainedConfig, set_seed

from .. import STARTER, family, load
from ..faq import is_bot
from ..files.model_source import locate
from ..generate_prompt import is_sai
from ..operators_attention import LONGEST_BLOCKWISE_ROW
from ..tokenization_sai import SAITokenizer
from ..TransformerModel import TransformerModel
from .hardware import uses_cpu
from .recipe import Recipe, RunOptions, Stage

if TYPE_CHECKING:
    from peft import PeftModel

    from .. import LoadedModel

# The other operators are elementwise, and computing them again takes no longer than storing them.
WORTH_KEEPING_ON_CPU = [
    torch.ops.aten.mm.default,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
]


def new_config(recipe: Recipe, tokenizer: SAITokenizer) -> PreTrainedConfig:
    """The recipe's [model] table: `model_type`, `preset`, and any key of that family's config."""
    settings: dict[str, Any] = {"vocab_size": len(tokenizer)} | recipe.model
    config_class, model_class = family(settings.pop("model_type", "SAI"))
    settings = model_class.config_defaults(settings) | settings
    preset = settings.pop("preset", None)
    known = {*config_class().to_dict(), *config_class.attribute_map}
    for key in set(settings) - known - set(inspect.signature(config_class).parameters):
        raise ValueError(f"the recipe's [model] has the unknown key `{key}`")
    config = config_class.preset(preset, **settings) if preset else config_class(**settings)
    if config.vocab_size < len(tokenizer):
        raise ValueError(f"vocab_size is {config.vocab_size}; the tokenizer has {len(tokenizer)}")
    return config


def load_for_training(source: str | Path) -> tuple[LoadedModel, SAITokenizer]:
    model, tokenizer = load(source, "cpu")
    if is_bot(model):
        raise ValueError(
            f"{source} is a taught bot, which cannot be trained further; add rows to its FAQ and "
            "run `sai teach` again"
        )
    if not is_sai(tokenizer):
        raise ValueError(f"training needs a SAI tokenizer, and {source} has another")
    return model, tokenizer


def first_model(recipe: Recipe) -> tuple[LoadedModel, SAITokenizer]:
    """The model and tokenizer that the first stage begins with."""
    if recipe.start_from:
        return load_for_training(recipe.start_from)
    tokenizer = _load_tokenizer(recipe.tokenizer or STARTER)
    config = new_config(recipe, tokenizer)
    set_seed(recipe.seed)
    model = family(config.model_type)[1](config)
    model.init_for_pretraining()
    return model, tokenizer


def _load_tokenizer(source: str | Path) -> SAITokenizer:
    if (file := Path(source).expanduser()).is_file():
        return SAITokenizer(file)
    found = locate(source)
    return SAITokenizer.from_pretrained(found.name, **found.options)


def prepare_for_stage(
    model: LoadedModel, stage: Stage, options: RunOptions, seed: int
) -> LoadedModel | PeftModel:
    model.float()  # Updates are too small for 16 bits; mixed precision casts as it goes.
    if options.activation_checkpointing:
        # Transformers 5.17 knows only the second name.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)()
    elif uses_cpu(options) and stage.row_length > LONGEST_BLOCKWISE_ROW and not options.compile:
        _recompute_elementwise_steps(model)
    if options.compile:
        torch.compiler.reset()  # An earlier stage's shapes would count towards its limit.
        for module in model.modules():
            if type(module).__name__ in model._no_split_modules:
                module.compile(dynamic=False)  # The blocks are alike, so they share one graph.
    return _with_lora(model, stage.lora_rank, seed) if stage.lora_rank else model


def _recompute_elementwise_steps(model: torch.nn.Module) -> None:
    """Long rows then take less memory on a CPU, in the same time."""
    if isinstance(model, TransformerModel):
        model.gradient_checkpointing = True
        keep = partial(create_selective_checkpoint_contexts, WORTH_KEEPING_ON_CPU)
        model.checkpoint_context = keep


def _with_lora(model: LoadedModel, rank: int, seed: int) -> PeftModel:
    from peft import LoraConfig, PeftModelForCausalLM

    if Path(model.name_or_path or "").exists():  # PEFT would write this path into the adapter.
        model.name_or_path = model.config.name_or_path = ""
    set_seed(seed)
    base, _, revision = (model.name_or_path or "").partition("@")
    lora = LoraConfig(
        base_model_name_or_path=base or None,
        revision=revision or None,
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=rank,
        target_modules="all-linear",
    )
    return PeftModelForCausalLM(model, lora)


def save_and_merge_adapter(model: PeftModel, folder: Path) -> LoadedModel:
    model.save_pretrained(str(folder))
    # Safetensors lets only the owner read its file.
    shutil.copymode(folder / "adapter_config.json", folder / "adapter_model.safetensors")
    return model.merge_and_unload()


def save_model(model: LoadedModel, weights: dict[str, Tensor], folder: Path, dtype: str) -> int:
    """Save a whole model that computes in fp32 however it is stored; return its size."""
    tied = set(model.all_tied_weights_keys)
    parameters = dict(model.named_parameters())
    stored = {
        name: tensor.to(getattr(torch, dtype)) if name in parameters else tensor
        for name, tensor in weights.items()
        if name not in tied
    }
    model.save_pretrained(folder, state_dict=stored)
    return model.num_parameters()
