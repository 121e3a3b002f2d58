"""A Llama folder or Hub model as a SAI model, for `sai.load`."""

from transformers import LlamaConfig, LlamaForCausalLM

from ..checkpoint import StrictCheckpoint
from ..files.model_source import ModelSource
from ..modeling_sai import SAIForCausalLM
from .llama import from_llama, require_plain_llama


class _StrictLlama(StrictCheckpoint, LlamaForCausalLM):
    """It reads no pickle, and makes up no missing weight."""


def load_llama(source: ModelSource, dtype: str) -> SAIForCausalLM:
    """What SAI cannot represent is refused before any weights are downloaded."""
    config = LlamaConfig.from_pretrained(source.name, **source.options)
    require_plain_llama(config)
    if not config.tie_word_embeddings:
        raise ValueError(f"SAI cannot represent {source}, whose output head is not its embedding")
    if getattr(config, "quantization_config", None):
        raise ValueError(f"{source} is quantized, and SAI reads only floating-point weights")
    llama = _StrictLlama.from_pretrained(source.name, config=config, dtype=dtype, **source.options)
    return from_llama(llama)
