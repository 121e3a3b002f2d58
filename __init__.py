"""SAI: small Vietnamese language models with a fast beam search."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .configuration_sai import SAIConfig as SAIConfig
    from .decoder import PromptCache as PromptCache
    from .modeling_sai import SAIForCausalLM as SAIForCausalLM
    from .tokenization_sai import SAITokenizer as SAITokenizer

STARTER = Path(__file__).resolve().parent

# Imported on first use: torch takes seconds, and `sai --help` needs none of it.
_MODULE_OF = {
    "PromptCache": ".decoder",
    "SAIConfig": ".configuration_sai",
    "SAIForCausalLM": ".modeling_sai",
    "SAITokenizer": ".tokenization_sai",
}
_FAMILIES = {
    "SAI": (".modeling_sai", "SAIForCausalLM"),
    "axk2": (".axk2", "AXK2ForCausalLM"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def family(model_type: str) -> tuple[Any, Any]:
    """The configuration class and the language model class for a `model_type`."""
    if model_type not in _FAMILIES:
        known = " and ".join(map(repr, _FAMILIES))
        raise ValueError(f"model_type is {model_type!r}, and SAI runs only {known}")
    module, name = _FAMILIES[model_type]
    model_class = getattr(import_module(module, __name__), name)
    return model_class.config_class, model_class


def load(model: str | Path | None = None, device: str | None = None) -> tuple[Any, Any]:
    """Load a model and its tokenizer from a folder or a Hub id; by default, the starter.

    The checkpoint's own code never runs. `device` defaults to a GPU if there is one.
    """
    import torch
    from transformers import PreTrainedConfig

    from .tokenization_sai import SAITokenizer

    source = str(STARTER if model is None else model)
    settings, _ = PreTrainedConfig.get_config_dict(source)
    _, model_class = family(settings.get("model_type", ""))
    target = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return model_class.from_pretrained(source).to(target), SAITokenizer.from_pretrained(source)
