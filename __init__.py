"""SAI: small Vietnamese language models with a fast beam search."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedTokenizerFast

    from .axk2 import AXK2ForCausalLM
    from .configuration_sai import SAIConfig as SAIConfig
    from .decoder_prompt_cache import PromptCache as PromptCache
    from .files.model_source import ModelSource
    from .modeling_sai import SAIForCausalLM as SAIForCausalLM
    from .teaching import teach as teach
    from .tokenization_sai import SAITokenizer as SAITokenizer

    # Wherever these are passed on, mypy checks our classes against `protocols`.
    type LoadedModel = SAIForCausalLM | AXK2ForCausalLM
    type LoadedTokenizer = SAITokenizer | PreTrainedTokenizerFast

STARTER = Path(__file__).resolve().parent

# Imported on first use, since torch takes seconds and `sai --help` needs none of it. `lazy import`
# would not do: `datasets.map` may pickle this module's names, and a lazy one cannot be pickled.
_MODULE_OF = {
    "PromptCache": ".decoder_prompt_cache",
    "SAIConfig": ".configuration_sai",
    "SAIForCausalLM": ".modeling_sai",
    "SAITokenizer": ".tokenization_sai",
    "teach": ".teaching",
}
_FAMILIES = {
    "SAI": (".modeling_sai", "SAIForCausalLM"),
    "SAI-faq": (".modeling_faq", "SAIForFAQ"),
    "axk2": (".axk2", "AXK2ForCausalLM"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def family(model_type: str) -> tuple[Any, Any]:
    """The configuration class and the language model class for a `model_type`."""
    if model_type not in _FAMILIES:
        known = ", ".join(map(repr, _FAMILIES))
        raise ValueError(f"model_type is {model_type!r}, and SAI's families are {known}")
    module, name = _FAMILIES[model_type]
    model_class = getattr(import_module(module, __name__), name)
    return model_class.config_class, model_class


def load(
    model: str | Path | None = None, device: str | None = None, revision: str | None = None
) -> tuple[LoadedModel, LoadedTokenizer]:
    """Load a model and its tokenizer from a folder or a Hub id; by default, the starter.

    The checkpoint's own code never runs, and a Llama is converted to a SAI model. `device` defaults
    to a GPU if there is one, except on a Mac, where only the CPU has our kernels. `revision` is a
    branch, tag or commit on the Hub, and may also be written as `owner/name@revision`.
    """
    from .checkpoint import check_tokenizer, explain_load_errors
    from .files.model_source import locate

    source = locate(STARTER if model is None else model, revision)
    settings = _read_config(source)
    model_type = str(settings.get("model_type"))
    model_class = None if model_type == "llama" else family(model_type)[1]
    target = _choose_device(device)
    with explain_load_errors(source.name):
        tokenizer = _load_tokenizer(source, model_type)
    # Given no dtype, Transformers would open the weights to find one, even if they are a pickle.
    dtype = settings.get("dtype") or settings.get("torch_dtype") or "float32"
    if model_class:
        network = model_class.from_pretrained(source.name, dtype=dtype, **source.options)
    else:
        from .export.llama_loading import load_llama

        network = load_llama(source, dtype)
    network.name_or_path = str(source)
    check_tokenizer(tokenizer, network.config.vocab_size)
    return network.to(target), tokenizer


def _read_config(source: ModelSource) -> dict[str, Any]:
    from .checkpoint import read_settings

    # Transformers would apply an adapter only where PEFT is installed, and then save nothing else.
    if source.file("adapter_config.json"):
        raise ValueError(
            f"{source} holds a PEFT adapter (adapter_config.json); merge it into its model with "
            "merge_and_unload(), and save that and the tokenizer in a new folder"
        )
    if (path := source.file("config.json")) is None:
        raise FileNotFoundError(f"{source} is not a model: it has no config.json")
    return read_settings(path)


def _choose_device(name: str | None) -> torch.device:
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = ["cpu"]
    if accelerator is not None:
        numbers = range(torch.accelerator.device_count())
        present += [accelerator.type, *(f"{accelerator.type}:{number}" for number in numbers)]
    if name is not None and str(name) not in present:
        raise ValueError(f"there is no device '{name}' here; choose from {', '.join(present)}")
    default = "cpu" if accelerator is None or accelerator.type == "mps" else accelerator
    return torch.device(name or default)


def _load_tokenizer(source: ModelSource, model_type: str) -> LoadedTokenizer:
    from transformers import PreTrainedTokenizerFast

    from .tokenization_sai import SAITokenizer

    # A Llama may have a tokenizer.model too, which is not in SAI's format.
    may_be_another = model_type == "llama" or not source.file("tokenizer.model")
    if may_be_another and source.file("tokenizer.json"):
        return PreTrainedTokenizerFast.from_pretrained(source.name, **source.options)
    return SAITokenizer.from_pretrained(source.name, **source.options)
