"""SAI: small Vietnamese language models with a fast beam search."""

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedTokenizerFast

    from .axk2 import AXK2ForCausalLM
    from .configuration_sai import SAIConfig as SAIConfig
    from .decoder_prompt_cache import PromptCache as PromptCache
    from .modeling_sai import SAIForCausalLM as SAIForCausalLM
    from .tokenization_sai import SAITokenizer as SAITokenizer

    # Wherever these are passed on, mypy checks our classes against `protocols`.
    LoadedModel = SAIForCausalLM | AXK2ForCausalLM
    LoadedTokenizer = SAITokenizer | PreTrainedTokenizerFast

STARTER = Path(__file__).resolve().parent

# Imported on first use: torch takes seconds, and `sai --help` needs none of it.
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
        raise ValueError(f"model_type is {model_type!r}, and SAI runs only {known}")
    module, name = _FAMILIES[model_type]
    model_class = getattr(import_module(module, __name__), name)
    return model_class.config_class, model_class


def load(
    model: str | Path | None = None, device: str | None = None
) -> "tuple[LoadedModel, LoadedTokenizer]":
    """Load a model and its tokenizer from a folder or a Hub id; by default, the starter.

    The checkpoint's own code never runs. `device` defaults to a GPU if there is one, except on a
    Mac, where only the CPU has our kernels.
    """
    from .checkpoint import check_tokenizer, explain_load_errors

    source = _locate(STARTER if model is None else model)
    settings = _read_config(source)
    _, model_class = family(str(settings.get("model_type")))
    target = _choose_device(device)
    with explain_load_errors(source):
        tokenizer = _load_tokenizer(source)
    # Given no dtype, Transformers would open the weights to find one, even if they are a pickle.
    dtype = settings.get("dtype") or settings.get("torch_dtype") or "float32"
    network = model_class.from_pretrained(source, dtype=dtype)
    check_tokenizer(tokenizer, network.config.vocab_size)
    return network.to(target), tokenizer


def _locate(model: str | Path) -> str:
    path = Path(model).expanduser()
    if path.is_file():
        raise NotADirectoryError(f"{model} is a file; name the folder that holds the model")
    if path.is_dir() and model != "":
        return str(path)
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII):
        return model
    raise FileNotFoundError(f"'{model}' is neither a folder nor a Hub id of the form owner/name")


def _read_config(source: str) -> dict[str, Any]:
    from .checkpoint import find_file, read_settings

    try:
        path = find_file(source, "config.json")
    except OSError as error:
        raise OSError(f"{source} is not a folder, and the Hub did not supply it: {error}") from None
    # Transformers would apply it only where PEFT is installed, and then save nothing else.
    if find_file(source, "adapter_config.json"):
        raise ValueError(
            f"{source} holds a PEFT adapter (adapter_config.json); merge it into its model with "
            "merge_and_unload(), and save that and the tokenizer in a new folder"
        )
    if path is None and Path(source).is_dir():
        raise FileNotFoundError(f"{source} is not a model: it has no config.json")
    if path is None:
        raise FileNotFoundError(
            f"{source} is not a folder, and the Hub did not supply its config.json; "
            "check the name and the network"
        )
    return read_settings(path)


def _choose_device(name: str | None) -> "torch.device":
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


def _load_tokenizer(source: str) -> "LoadedTokenizer":
    from transformers import PreTrainedTokenizerFast

    from .checkpoint import find_file
    from .tokenization_sai import SAITokenizer

    if not find_file(source, "tokenizer.model") and find_file(source, "tokenizer.json"):
        return PreTrainedTokenizerFast.from_pretrained(source)
    return SAITokenizer.from_pretrained(source)
